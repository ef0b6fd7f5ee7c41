"""The one exception and the one warning that pmfkit raises at its users."""

import inspect
import warnings


class PmfkitError(ValueError):
    """Something the caller can put right. The message says what was wrong, where, and what to do."""


class PmfkitWarning(UserWarning):
    """A result was returned, but it may not be what the caller meant."""


def warn(message: str) -> None:
    """Warn at the first line outside pmfkit that led here."""
    level, frame = 1, inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] == "pmfkit":
        level, frame = level + 1, frame.f_back
    warnings.warn(message, PmfkitWarning, stacklevel=level)
