"""The options of a method that bear on the choice of its likelihood."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class LikelihoodOptions:
    """What the user has fixed about the likelihood. A field that is None is chosen from the data."""

    name: str | None = None
    centered: bool = True
    """Whether the mean is taken out of the ratings before they are fitted."""
    power: float | None = None
    """The power of the warp: 1 is none, and 0 the log."""
    censoring: bool | None = None
    heavy_tails: bool | None = None
    outliers: bool = True
    """Whether outliers may be set aside."""
