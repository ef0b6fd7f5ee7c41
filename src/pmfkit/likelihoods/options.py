"""What a method asks of its likelihood."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class LikelihoodOptions:
    """None leaves the choice to the data."""

    name: str | None = None
    centered: bool = True
    power: float | None = None
    censoring: bool | None = None
    heavy_tails: bool | None = None
    outliers: bool = True
