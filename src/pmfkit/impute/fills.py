"""What a model says of one column's blanks, and the choice of a possible value for each."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from pmfkit.impute.columns import AmountColumn, CategoryColumn, ColumnLikelihood, OrdinalColumn


@dataclass(frozen=True, eq=False)
class Fills:
    """The predictions for one column's blanks. Each array has an entry for each blank, from the top down."""

    values: np.ndarray
    """The posterior mean, or a category's likeliest level."""
    stds: np.ndarray
    """The posterior standard deviation. For a category it is √(p(1 − p)), where p is the chosen level's chance."""
    low: np.ndarray
    high: np.ndarray
    """The ends of the prediction interval. They are NaN for a category, whose levels have no order."""
    chances: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    """For a category, the probability of each level, as (blanks, levels)."""

    @classmethod
    def of(cls, points: np.ndarray, level: float) -> Self:
        """Summarise equally likely values, given as (points, blanks), with an interval of probability `level`."""
        points = np.sort(points, axis=0)
        tail = int(len(points) * (1 - level) / 2)
        middle = points[len(points) // 2]
        sizes = np.where(points[-1] > points[0], points[-1] - points[0], 1)  # Or squares might overflow.
        offsets = (points - middle) / sizes
        low, high = points[[tail, -1 - tail]]
        return cls(middle + sizes * offsets.mean(axis=0), sizes * offsets.std(axis=0), low, high)

    @classmethod
    def of_labels(cls, points: np.ndarray, levels: np.ndarray) -> Self:
        """Summarise draws of a category, given as (points, blanks), by each blank's likeliest level."""
        chances = np.column_stack([(points == level).mean(axis=0) for level in levels])
        return cls.of_places(chances.argmax(axis=1), chances, levels)

    @classmethod
    def of_places(cls, places: np.ndarray, chances: np.ndarray, levels: np.ndarray) -> Self:
        """Return the fills that give blank i the category levels[places[i]]."""
        own = chances[np.arange(len(places)), places]
        nothing = np.full(len(places), np.nan)
        return cls(levels[places], np.sqrt(own * (1 - own)), nothing, nothing, chances)

    @classmethod
    def joined(cls, parts: Sequence[Fills]) -> Self:
        return cls(*(np.concatenate([getattr(part, each.name) for part in parts]) for each in dataclasses.fields(cls)))

    def rounded(self, likelihood: ColumnLikelihood | None) -> Fills:
        """Return the fills as values that the column can hold, each used about as often as it is expected.

        Rounding each fill to the nearest value would never set a rare flag.
        """
        match likelihood:
            case CategoryColumn(levels=levels):
                return self.of_places(_assigned_levels(self.chances), self.chances, levels)
            case OrdinalColumn(levels=levels):
                places = _apportioned(np.interp(self.values, levels, np.arange(len(levels))))
                return dataclasses.replace(self, values=levels[places.astype(int)])
            case AmountColumn(is_count=True):
                return dataclasses.replace(self, values=_apportioned(self.values))
        return self


def _apportioned(values: np.ndarray) -> np.ndarray:
    """Round values to whole numbers that have the same total, by the method of largest remainders."""
    whole = np.floor(values)
    rounded_up = round((values - whole).sum())
    whole[np.argsort(whole - values, kind="stable")[:rounded_up]] += 1
    return whole


def _assigned_levels(chances: np.ndarray) -> np.ndarray:
    """Return the index of a level for each blank, given the levels' probabilities as (blanks, levels).

    Each level in turn takes its expected number of the blanks that are left: those where it is likeliest.
    """
    places = np.full(len(chances), -1)
    for place, count in enumerate(_apportioned(chances.sum(axis=0)).astype(int)):
        left = np.flatnonzero(places < 0)
        shares = chances[left, place] / chances[left, place:].sum(axis=1).clip(1e-9)
        places[left[np.argsort(-shares, kind="stable")[:count]]] = place
    return places
