"""The rows behind the pairs that came more than once, and the one rule for making a rating of them."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Repeats:
    """Events, grouped by pair and otherwise in their source's order."""

    places: np.ndarray
    """For each event, its pair's place among the ratings. Ascending."""
    arrays: dict[str, np.ndarray]
    """The rating, and the weight and the time if there are any."""
    rule: str
    """"last" by time and then by order, "mean" or "sum". The last two average the weights."""

    def take(self, events: np.ndarray) -> "Repeats":
        return Repeats(self.places[events], {role: array[events] for role, array in self.arrays.items()}, self.rule)

    def moved(self, places: np.ndarray) -> "Repeats":
        """The same events, each at a new place."""
        return Repeats(places, self.arrays, self.rule).take(places.argsort(kind="stable"))

    def settle_into(self, arrays: dict[str, np.ndarray]) -> None:
        """Put each pair's one rating, weight and time at its place in `arrays`."""
        if not len(self.places):
            return
        starts = np.flatnonzero(np.diff(self.places, prepend=-1))
        sizes = np.diff(starts, append=len(self.places))
        latest = starts + sizes - 1
        if "time" in self.arrays and self.rule == "last":
            latest = np.lexsort((self.arrays["time"], self.places))[latest]
        for role, values in self.arrays.items():
            if self.rule == "last":
                settled = values[latest]
            elif role == "time":
                settled = np.maximum.reduceat(values, starts)
            else:
                ordered = values[np.lexsort((values, self.places))]  # So that rounding does not depend on row order.
                settled = np.add.reduceat(ordered, starts, dtype=np.float64)
                settled = compact(settled if self.rule == "sum" and role == "rating" else settled / sizes)
            if role == "rating":
                arrays[role] = arrays[role].astype(np.result_type(arrays[role], settled), copy=False)
            arrays[role][self.places[starts]] = settled


def compact(values: np.ndarray) -> np.ndarray:
    """`values` as float32 if that loses nothing, and otherwise as float64."""
    if values.dtype == np.float32:
        return values
    with np.errstate(over="ignore"):
        narrow = values.astype(np.float32)
    return narrow if np.array_equal(narrow, values) else values.astype(np.float64, copy=False)
