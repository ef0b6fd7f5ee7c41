"""The rows behind the pairs that came more than once, and the one rule for making a rating of them."""

from dataclasses import dataclass

import numpy as np

from pmfkit.data.clock import blanks_first
from pmfkit.data.column import Column, Columns, compact, take_rows
from pmfkit.data.declarations import DECLARATIONS, Combine, mean, total


@dataclass(frozen=True, eq=False)
class Repeats:
    """Events, which are rows of the source. They are grouped by pair, and otherwise in the source's order."""

    places: np.ndarray
    """For each event, its pair's place among the ratings. Ascending."""
    table: Columns
    """The events' "rating" and their optional columns."""
    rule: str
    """How a pair's ratings become one: the "last" by time and then by order, their "mean" or their "sum"."""

    def take(self, events: np.ndarray) -> Repeats:
        """Return the events that a mask or an array of positions picks out."""
        return Repeats(self.places[events], take_rows(self.table, events), self.rule)

    def moved(self, places: np.ndarray) -> Repeats:
        """Return the same events, each at its new place, and grouped by pair again."""
        return Repeats(places, self.table, self.rule).take(places.argsort(kind="stable"))

    def settle_into(self, table: Columns) -> None:
        """Make one row of each pair's events, and write it at the pair's place in every column of `table`."""
        if not len(self.places):
            return
        starts = _starts(self.places)
        settled = self._last(starts) if self.rule == "last" else self._combined(starts)
        dtype = np.result_type(table["rating"].values, settled["rating"].values)  # A mean may need float64.
        table["rating"] = Column(table["rating"].values.astype(dtype, copy=False))
        for name, column in settled.items():
            table[name] = table[name].overwrite(self.places[starts], column)

    def _last(self, starts: np.ndarray) -> Columns:
        """Return each pair's latest event. Of several with one time, or with none, that is the last in order."""
        lasts = np.append(starts[1:], len(self.places)) - 1
        if "time" in self.table:
            by_time = np.lexsort((blanks_first(self.table["time"]), self.places))
            lasts = by_time[lasts]
        return take_rows(self.table, lasts)

    def _combined(self, starts: np.ndarray) -> Columns:
        """Return each pair's mean or summed rating, and its other columns combined as they are declared to be."""
        if "replicates" in self.table:
            combined = self._pooled(starts)
        else:
            combine_counts = total if self.rule == "sum" else mean
            combined = {"rating": Column(compact(combine_counts(self.table["rating"].values, starts)))}
        for name, declared in DECLARATIONS.items():
            if name in self.table and declared.combine is not None:
                combined[name] = self._combined_column(self.table[name], declared.combine, starts)
        return combined

    def _pooled(self, starts: np.ndarray) -> Columns:
        """Return the mean, the number and the sample standard deviation of each pair's measurements.

        An event may itself be the mean of several, so squares within events are added to those between them.
        """
        values, counts, spreads = (self.table[name].values for name in ("rating", "replicates", "spread"))
        replicates = np.add.reduceat(counts, starts)
        means = total(values * counts, starts) / replicates
        deviations = values - np.repeat(means, np.diff(starts, append=len(values)))
        with np.errstate(over="ignore"):  # `fit` refuses ratings so large.
            squares = total((counts - 1) * spreads**2 + counts * deviations**2, starts)
        spread = np.sqrt(squares / (replicates - 1).clip(1))
        return {"rating": Column(compact(means)), "replicates": Column(replicates), "spread": Column(spread)}

    def _combined_column(self, column: Column, combine: Combine, starts: np.ndarray) -> Column:
        """Combine the values that each pair has in `column`. A pair with nothing but blanks gets a blank."""
        is_blank = np.logical_and.reduceat(column.is_blank(), starts)
        values = np.zeros(len(starts), column.values.dtype)
        values[~is_blank] = combine(column.known(), _starts(self.places[~column.is_blank()]))
        return Column(values, is_blank)


def _starts(places: np.ndarray) -> np.ndarray:
    """Return the position at which each run of equal places starts."""
    return np.flatnonzero(np.diff(places, prepend=-1))
