"""A likelihood for each kind of column: a cell says between which bounds its latent Gaussians lie."""

import dataclasses
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from scipy.special import ndtri

from pmfkit.likelihoods.levels import plain_edges
from pmfkit.likelihoods.point_masses import natural_bounds, point_masses_of
from pmfkit.likelihoods.warp import Warp

_POINT_MASS_SHARE = 0.05  # Fewer ties at an extreme come from rounding.


@dataclass(frozen=True, eq=False)
class AmountColumn:
    """A continuous value or a count: its latent is its warp, standardised."""

    width: ClassVar[int] = 1

    is_count: bool
    """Whether a cell is a whole number, and so says only that its value lies within ½ of it."""
    unit: float
    """The warp takes cells in units of this power of two, which keeps squares from overflowing."""
    floor: float
    ceiling: float
    """A cell at either is censored: its latent lies anywhere beyond."""
    warp: Warp = dataclasses.field(default_factory=Warp)
    center: float = 0.0
    spread: float = 1.0

    @classmethod
    def of(cls, values: np.ndarray, bounds: np.ndarray, is_count: bool) -> Self:
        """Return the likelihood, with no warp, of a column with these observed values and their `bounds`."""
        least, greatest = float(values.min()), float(values.max())
        point_masses = point_masses_of(values, bounds, _POINT_MASS_SHARE).values
        floor, ceiling = natural_bounds((least, greatest), point_masses, values, bounds)
        if least == greatest and not bounds.any():
            floor = least
        unit = float(np.ldexp(1.0, np.frexp(max(abs(least), abs(greatest)))[1]))
        return cls(is_count, unit, floor, ceiling).with_warp(Warp(), values)

    def with_warp(self, warp: Warp, values: np.ndarray) -> Self:
        """Return the likelihood with this warp, standardised on the column's observed values."""
        distinct, counts = np.unique(values, return_counts=True)
        warped = warp(distinct / self.unit)
        if len(distinct) < 3:  # Their size is all that says how far another might lie.
            return dataclasses.replace(self, warp=warp, center=np.average(warped, weights=counts), spread=1.0)
        # The line through the normal Q-Q plot, which unlike the moments is right for a censored Gaussian too.
        uncensored = self.sides(distinct) == 0
        uncensored |= uncensored.sum() < 2
        normal_scores = ndtri((counts.cumsum() - counts / 2) / len(values))
        spread, center = np.polyfit(normal_scores[uncensored], warped[uncensored], 1, w=np.sqrt(counts[uncensored]))
        return dataclasses.replace(self, warp=warp, center=center, spread=spread)

    @property
    def kind(self) -> str:
        return "count" if self.is_count else "continuous"

    @property
    def power(self) -> float:
        return self.warp.power

    def sides(self, cells: np.ndarray) -> np.ndarray:
        """Return −1 for each cell that is censored at the floor, 1 at the ceiling, and otherwise 0."""
        return np.asarray((cells == self.ceiling).astype(np.int8) - (cells == self.floor))

    def latents(self, cells: np.ndarray) -> np.ndarray:
        """Return the cells warped and standardised."""
        return (self.warp(cells / self.unit) - self.center) / self.spread

    def bounds(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the least and the greatest latent that each cell allows, each as (cells, 1)."""
        low, high = (self.latents(cells + step * self.is_count) for step in (-0.5, 0.5))
        low[cells == self.floor], high[cells == self.ceiling] = -np.inf, np.inf
        return low[:, None], high[:, None]

    def cells(self, latents: np.ndarray) -> np.ndarray:
        """Return the cell that each latent stands for. `latents` has the shape (..., 1)."""
        values = self.unit * self.warp.inverse(latents[..., 0] * self.spread + self.center)
        values = values.clip(self.floor, self.ceiling)
        return values.round() if self.is_count else values


@dataclass(frozen=True, eq=False)
class OrdinalColumn:
    """An ordered probit: the cell is levels[k], where k of the cuts lie under its latent."""

    width: ClassVar[int] = 1

    levels: np.ndarray
    cuts: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        """Return the likelihood whose cuts divide a standard normal into the observed share of each level."""
        levels, counts = np.unique(values, return_counts=True)
        return cls(levels, ndtri(counts.cumsum()[:-1] / len(values)))

    @property
    def kind(self) -> str:
        return {1: "constant", 2: "binary"}.get(len(self.levels), "ordinal")

    def bounds(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the cuts under and over each cell's latent, each as (cells, 1).

        A new value takes the nearest level.
        """
        places = plain_edges(self.levels)[1:-1].searchsorted(cells)[:, None]
        edges = np.array([-np.inf, *self.cuts, np.inf])
        return edges[places], edges[places + 1]

    def cells(self, latents: np.ndarray) -> np.ndarray:
        return self.levels[self.cuts.searchsorted(latents[..., 0])]


@dataclass(frozen=True, eq=False)
class CategoryColumn:
    """A sequential probit: the cell is the first level whose own latent is over its cut, or else the last level."""

    kind: ClassVar[str] = "categorical"

    levels: np.ndarray
    """The categories, rarest first, so that every latent is seen in many rows."""
    cuts: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        """Return the likelihood whose cuts give independent standard normals the observed share of each level."""
        levels, counts = np.unique(values, return_counts=True)
        order = counts.argsort(kind="stable")
        left = counts[order][::-1].cumsum()[::-1]
        return cls(levels[order], ndtri(left[1:] / left[:-1]))

    @property
    def width(self) -> int:
        """The number of latents in a cell: one for each level but the last."""
        return len(self.cuts)

    def bounds(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and the upper bounds on each cell's latents, each as (cells, width).

        The latent of the cell's level is over its cut, and those of earlier levels are under theirs. A value that was
        never seen sets no bound.
        """
        is_level = cells[:, None] == self.levels
        is_later = is_level[:, ::-1].cumsum(axis=1)[:, -2::-1] > 0
        return np.where(is_level[:, :-1], self.cuts, -np.inf), np.where(is_later, self.cuts, np.inf)

    def cells(self, latents: np.ndarray) -> np.ndarray:
        return self.levels[np.logical_and.accumulate(latents <= self.cuts, axis=-1).sum(axis=-1)]


ColumnLikelihood = AmountColumn | OrdinalColumn | CategoryColumn
