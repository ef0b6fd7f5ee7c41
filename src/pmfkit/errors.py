"""The one exception and the one warning that pmfkit raises at its users."""


class PmfkitError(ValueError):
    """Something the caller can put right. The message says what was wrong, where, and what to do."""


class PmfkitWarning(UserWarning):
    """A result was returned, but it may not be what the caller meant."""
