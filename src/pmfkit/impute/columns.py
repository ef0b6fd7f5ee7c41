"""A likelihood for each kind of column: a cell says between which bounds its latent Gaussians lie."""

import dataclasses
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from scipy.special import ndtri

from pmfkit.likelihoods.levels import plain_edges
from pmfkit.likelihoods.warp import unwarped, warped

_POINT_MASS_SHARE, _POINT_MASS_CELLS = 0.05, 3  # Fewer ties at an extreme come from rounding.


@dataclass(frozen=True, eq=False)
class AmountColumn:
    """A continuous value or a count: its latent is its power warp, standardised.

    The warp goes on straight beyond the values that were seen, so that a log cannot turn a wide draw into a huge one.
    """

    width: ClassVar[int] = 1

    is_count: bool
    """Whether a cell is a whole number, and so says only that its value lies within ½ of it."""
    power: float
    unit: float
    """A power of two that keeps squares from overflowing."""
    curved: np.ndarray
    """The least and the greatest value between which the warp is a curve, in units of `unit`."""
    floor: float
    ceiling: float
    """A cell at either is censored: its latent lies anywhere beyond."""
    center: float = 0.0
    spread: float = 1.0

    @classmethod
    def of(cls, values: np.ndarray, is_count: bool, power: float) -> Self:
        """Return the likelihood of a column with these observed values, at this power of the warp."""
        distinct, counts = np.unique(values, return_counts=True)
        has_point_mass = counts[[0, -1]] >= max(_POINT_MASS_CELLS, _POINT_MASS_SHARE * len(values))
        natural_floor = 0.0 if distinct[0] >= 0 else -np.inf
        floor = distinct[0] if has_point_mass[0] else natural_floor
        ceiling = distinct[-1] if has_point_mass[1] else np.inf
        unit = float(np.ldexp(1.0, np.frexp(np.abs(distinct).max())[1]))
        lowest = np.quantile(values[values > 0], _POINT_MASS_SHARE) if distinct[0] == 0 and power != 1 else distinct[0]
        column = cls(is_count, power, unit, np.array([lowest, distinct[-1]]) / unit, floor, ceiling)
        if len(distinct) < 3:  # Their size is all that says how far another might lie.
            return dataclasses.replace(column, center=column.latents(values).mean())
        # The line through the normal Q-Q plot, which unlike the moments is right for a censored Gaussian too.
        uncensored = (floor < distinct) & (distinct < ceiling)
        uncensored |= uncensored.sum() < 2
        normal_scores = ndtri((counts.cumsum() - counts / 2) / len(values))
        latents = column.latents(distinct[uncensored])
        spread, center = np.polyfit(normal_scores[uncensored], latents, 1, w=np.sqrt(counts[uncensored]))
        return dataclasses.replace(column, center=center, spread=spread)

    @property
    def kind(self) -> str:
        return "count" if self.is_count else "continuous"

    def latents(self, cells: np.ndarray) -> np.ndarray:
        """Return the cells warped and standardised."""
        near = (cells / self.unit).clip(*self.curved)
        straight_part = self._slopes(near) * (cells / self.unit - near)
        return (warped(near, self.power) + straight_part - self.center) / self.spread

    def log_jacobian(self, cells: np.ndarray) -> float:
        """Return the sum of the log slopes of `latents` at the cells, which makes two warps' likelihoods comparable."""
        return np.log(self._slopes((cells / self.unit).clip(*self.curved)) / self.spread).sum()

    def bounds(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the least and the greatest latent that each cell allows, each as (cells, 1)."""
        low, high = (self.latents(cells + step * self.is_count) for step in (-0.5, 0.5))
        low[cells == self.floor], high[cells == self.ceiling] = -np.inf, np.inf
        return low[:, None], high[:, None]

    def cells(self, latents: np.ndarray) -> np.ndarray:
        """Return the cell that each latent stands for. `latents` has the shape (..., 1)."""
        far = latents[..., 0] * self.spread + self.center
        near = far.clip(*warped(self.curved, self.power))
        values = unwarped(near, self.power)
        straight_part = (far - near) / self._slopes(values)
        values = (self.unit * (values + straight_part)).clip(self.floor, self.ceiling)
        return values.round() if self.is_count else values

    def _slopes(self, values: np.ndarray) -> np.ndarray:
        """Return the derivative of the warp at `values`."""
        return (self.power or 1) * values ** (self.power - 1)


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
