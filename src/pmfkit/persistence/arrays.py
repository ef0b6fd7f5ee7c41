"""What the schema can ask of an array: its type, its shape and a rule for its values."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Sizes = dict[str, int]
"""The length of each named dimension. The first array that has a dimension sets it, and the others must agree."""


class Rule(NamedTuple):
    """A condition on a whole array, with the words that complete "Expected ..." if it fails."""

    expected: str
    holds: Callable[[np.ndarray], object]


def _is_finite(array: np.ndarray) -> bool:
    if array.dtype == np.float16:  # NumPy tests these one at a time, and their bits many at a time.
        return bool(array.view(np.int16).max(initial=0) < 0x7C00 and array.view(np.uint16).max(initial=0) < 0xFC00)
    return array.dtype.kind != "f" or bool(np.isfinite([array.min(initial=0), array.max(initial=0)]).all())


FINITE = Rule("finite numbers", _is_finite)
NOT_EMPTY = Rule("at least one number", np.size)
POSITIVE = Rule("positive numbers", lambda array: array.min(initial=1) > 0)
NOT_NEGATIVE = Rule("no negative number", lambda array: array.min(initial=0) >= 0)
POSITIVE_DEFINITE = Rule("a positive definite matrix", lambda matrix: POSITIVE.holds(np.linalg.eigvalsh(matrix)))


class Array:
    """The description of an array of finite numbers, for use as `Annotated[ndarray, Array(...)]`.

    Args:
        dtypes: The types that it may have, with spaces between them.
        shape: For each axis, a fixed length, a named dimension such as "rank", or a longer one such as "rank + 1".
        rule: A further condition on its values.
    """

    def __init__(self, dtypes: str, *shape: int | str, rule: Rule | None = None) -> None:
        self._dtypes = list(map(np.dtype, dtypes.split()))
        self._shape = shape
        self._rules = [FINITE, rule] if rule else [FINITE]

    def problem(self, array: np.ndarray, sizes: Sizes, placeholders: dict[str, str]) -> str | None:
        """Return what is wrong with `array`, if anything, and add the dimensions that it sets to `sizes`.

        `placeholders` gives the text for each name in braces within a dimension, such as "{side} + 1".
        """
        if array.dtype not in self._dtypes:
            return f"Expected {' or '.join(map(str, self._dtypes))}, got {array.dtype}"
        if array.ndim != len(self._shape):
            return f"Expected {len(self._shape)} axes, got {array.ndim}"
        for axis, (dimension, length) in enumerate(zip(self._shape, array.shape, strict=True)):
            if isinstance(dimension, int):
                expected = dimension
            else:
                name, _, added = dimension.format_map(placeholders).partition(" + ")
                extra = int(added or 0)
                expected = sizes.setdefault(name, max(length - extra, 0)) + extra
            if length != expected:
                return f"Expected length {expected} on axis {axis}, got {length}"
        return next((f"Expected {rule.expected}" for rule in self._rules if not rule.holds(array)), None)


def require(holds: object, problem: str) -> None:
    """Refuse a file, with `problem` as the reason, unless a condition holds."""
    if not holds:
        raise ValueError(problem)


def require_sparse_rows(offsets: np.ndarray, indexes: np.ndarray, columns: int, name: str) -> None:
    """Refuse a table in compressed sparse rows that would lead a kernel outside its arrays."""
    covers_entries = offsets[0] == 0 and offsets[-1] == len(indexes)
    ascends = (offsets[1:] >= offsets[:-1]).all()
    require(covers_entries and ascends, f"the offsets of {name} do not ascend from 0 to the number of entries")
    require(indexes.min(initial=0) >= 0 and indexes.max(initial=0) < columns, f"an index of {name} is out of range")
