"""Item-item tables: sparse matrices that keep only the strongest entries of each row."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from pmfkit.data.sparse import Sparse, offsets_of
from pmfkit.kernels import item_item
from pmfkit.kernels.item_item import Matrix, Windows
from pmfkit.threads import blocks, run

WIDTH = 100
"""The most entries in a row of a table."""

_MOST_ENTRIES = 20_000_000  # Of a table. A huge catalogue gets narrower rows.
_LONGEST = 256  # A longer history is sampled. It would cost the most, and say the least about any one pair.
_ROWS_PER_TASK = 512


def product(
    left: Sparse,
    right: Sparse | Windows,
    scales: np.ndarray,
    rows: np.ndarray,
    width: int,
    threads: int,
    support: int = 1,
) -> Sparse:
    """Return these `rows` of left · right · diag(scales), each with only its `width` largest entries off the diagonal.

    An entry that is the sum of fewer than `support` terms is left out.
    """
    if isinstance(right, Sparse):
        right = Windows(right.offsets[:-1], right.offsets[1:], right.offsets[:-1], right.indexes, right.values)
    count = len(scales)
    scales = scales.astype(np.float32)
    matrix = arrays(left)
    width = max(1, min(width, count - 1, max(10, _MOST_ENTRIES // count)))

    def part(block: slice) -> Sparse:
        size = block.stop - block.start
        out = np.zeros(size + 1, np.int64), np.empty(size * width, np.int32), np.empty(size * width, np.float32)
        work = item_item.workspace(count)
        item_item.strongest(rows[block], matrix, right, _LONGEST, scales, width, support, work, out)
        return Sparse(*out, None, count).between(slice(0, size))

    return stacked(run(part, blocks(len(rows), _ROWS_PER_TASK) or [slice(0, 0)], threads))


def empty(columns: int) -> Sparse:
    """Return a matrix with so many columns and no rows."""
    return Sparse(np.zeros(1, np.int64), np.empty(0, np.int32), np.empty(0, np.float32), None, columns)


def in_columns(matrix: Sparse, columns: np.ndarray) -> Sparse:
    """Return the matrix with only its entries in these `columns`. Its shape stays the same."""
    wanted = np.zeros(matrix.columns, bool)
    wanted[columns] = True
    return matrix if wanted.all() else matrix.only(np.flatnonzero(wanted[matrix.indexes]))


def scaled(table: Sparse, factors: np.ndarray) -> Sparse:
    """Return the table with each row multiplied by its factor."""
    return dataclasses.replace(
        table, values=table.values * np.repeat(factors.astype(np.float32), np.diff(table.offsets))
    )


def arrays(table: Sparse) -> Matrix:
    """Return the table's arrays as read-only views, so that a kernel sees one type wherever a table came from."""
    offsets, indexes, values = table.offsets.view(), table.indexes.view(), table.values.view()
    offsets.flags.writeable = indexes.flags.writeable = values.flags.writeable = False
    return offsets, indexes, values


def sums(table: Sparse) -> np.ndarray:
    """Return the sum of each row's values."""
    out = np.zeros(table.rows, np.float32)
    filled = np.diff(table.offsets) > 0
    out[filled] = np.add.reduceat(table.values, table.offsets[:-1][filled])
    return out


def stacked(tables: Sequence[Sparse]) -> Sparse:
    """Return one matrix with the rows of all the `tables`, in order."""
    offsets = offsets_of(np.concatenate([np.diff(table.offsets) for table in tables]))
    indexes, values = np.concatenate([t.indexes for t in tables]), np.concatenate([t.values for t in tables])
    return Sparse(offsets, indexes, values, None, tables[0].columns)


def with_rows(table: Sparse | None, rows: np.ndarray, fresh: Sparse) -> Sparse:
    """Return `table` with the rows of `fresh` in place of its ascending `rows`.

    If there is no table yet, the result is square, and its other rows are empty.
    """
    if table is None or len(rows) == table.rows:
        return dataclasses.replace(fresh, offsets=fresh.offsets[rows.searchsorted(np.arange(fresh.columns + 1))])
    counts = np.diff(table.offsets)
    others = np.delete(np.arange(table.rows), rows)
    counts[rows] = np.diff(fresh.offsets)
    out = offsets_of(counts), np.empty(counts.sum(), np.int32), np.empty(counts.sum(), np.float32)
    item_item.copy_rows(arrays(table), others, out, others)
    item_item.copy_rows(arrays(fresh), np.arange(len(rows)), out, rows)
    return Sparse(*out, None, table.columns)


def reindexed(table: Sparse, sources: np.ndarray) -> Sparse:
    """Return the table over other items. `sources` has each one's old index, or one past the last if it is new."""
    if np.array_equal(sources, np.arange(table.rows)):
        return table
    targets = np.full(table.rows + 1, -1, np.int32)
    targets[sources] = np.arange(len(sources))
    moved = dataclasses.replace(table, offsets=np.append(table.offsets, table.offsets[-1])).take(sources)
    moved = dataclasses.replace(moved, indexes=targets[moved.indexes], columns=len(sources))
    moved = moved.only(np.flatnonzero(moved.indexes >= 0))
    # Ids that turn into text sort in a new order, and transposing sorts.
    return moved.transposed().transposed() if (np.diff(sources[sources < table.rows]) < 0).any() else moved
