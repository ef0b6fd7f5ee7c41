"""Put entries in the canonical order, and settle the pairs that come more than once."""

from collections.abc import Callable

import numpy as np

from pmfkit.data.collecting import Entries
from pmfkit.data.column import Column, take_rows
from pmfkit.data.repeats import Repeats
from pmfkit.threads import blocks, run

BLOCK = 1 << 16
KEY_BITS = 64


class Ordered:
    """Entries by user, then by item, then in their source's order. Making one uses up the `entries`."""

    def __init__(self, entries: Entries, threads: int) -> None:
        self._threads = threads
        self._size = len(entries.codes)
        keys = _Keys(entries, threads)
        self.offsets = keys.offsets(len(entries.users))
        """Where each user's entries start."""
        self.repeats = np.concatenate(_each_block(keys.repeats, self._size, threads))
        """The entries that have the same pair as the one before."""
        first = self.repeats[:1]
        self.first_repeat = keys.positions(np.concatenate([first - 1, first])).tolist()
        """The positions in the source of the first two entries that have one pair, if there are any."""
        self.table = entries.table
        if keys.were_in_order:
            self.item_index = self._fill(np.empty(self._size, np.int32), keys.items)
        else:
            self.item_index = self._reorder_table(keys)
        entries.codes = entries.codes[:0].copy()

    def _reorder_table(self, keys: _Keys) -> np.ndarray:
        """Put every column in the order of the keys, which this uses up. Return the index of each entry's item.

        Fresh memory is slow to touch, and scarce with many ratings. So the items go where a column of their width was,
        and a column as wide as the keys comes last and overwrites them.
        """
        table = self.table

        def reordered(array: np.ndarray, out: np.ndarray) -> np.ndarray:
            return self._fill(out, lambda rows: array.take(keys.positions(rows)))

        for name in table:
            if (mask := table[name].mask) is not None:
                mask[:] = reordered(mask, np.empty_like(mask))
        last = next((name for name in table if table[name].values.itemsize == keys.array.itemsize), None)
        spare = None
        for name in table:
            if name != last:
                spare = table[name].values
                table[name] = Column(reordered(spare, np.empty_like(spare)), table[name].mask)
        if spare is None or spare.itemsize != 4:
            spare = np.empty(self._size, np.int32)
        item_index = self._fill(spare.view(np.int32), keys.items)
        if last is not None:
            values = table[last].values
            table[last] = Column(reordered(values, keys.array.view(values.dtype)), table[last].mask)
        return item_index

    def _fill(self, out: np.ndarray, values: Callable[[slice], np.ndarray]) -> np.ndarray:
        """Fill `out` a block at a time with what `values` gives for that block, and return it."""

        def fill(rows: slice) -> None:
            out[rows] = values(rows)

        _each_block(fill, self._size, self._threads)
        return out

    def repeats_differ(self) -> bool:
        """Return whether any pair has two different ratings."""
        columns = (self.table[name].values for name in ("rating", "bound") if name in self.table)
        return any((values[self.repeats] != values[self.repeats - 1]).any() for values in columns)

    def settle(self, rule: str) -> Repeats:
        """Leave one entry for each pair, by `rule`. Return the entries of the pairs that had more."""
        table, repeats = self.table, self.repeats
        is_first = np.ones(self._size, bool)
        is_first[repeats] = False
        firsts = repeats[is_first[repeats - 1]] - 1
        members = np.sort(np.concatenate([firsts, repeats]))
        places = members - repeats.searchsorted(members, "right")
        events = Repeats(places.astype(np.int32 if self._size < 2**31 else np.int64), take_rows(table, members), rule)
        for name in table:  # One at a time, so that each is freed before the next is copied.
            table[name] = table[name][is_first]
        self.item_index = self.item_index[is_first]
        events.settle_into(table)
        self.offsets -= np.searchsorted(repeats, self.offsets)
        return events


class _Keys:
    """A sorted integer for each entry, whose bits hold its user, its item and then its position in the source.

    The keys overwrite the entries' codes. Sorting them in place is several times faster than an argsort, and needs no
    more memory. Only if the positions do not fit in the keys does an argsort give them.
    """

    def __init__(self, entries: Entries, threads: int) -> None:
        self._threads = threads
        codes = entries.codes
        users, items = entries.indexes
        size = len(codes)
        user_bits = (len(entries.users) - 1).bit_length()
        self._item_bits = (len(entries.items) - 1).bit_length()
        position_bits = (size - 1).bit_length()
        has_positions = user_bits + self._item_bits + position_bits < KEY_BITS
        self._position_bits = position_bits if has_positions else 0
        self.array = keys = codes.view(np.int64)[:, 0]

        def pack(rows: slice) -> None:
            pairs = users.take(codes[rows, 0]).astype(np.int64) << self._item_bits | items.take(codes[rows, 1])
            keys[rows] = pairs << position_bits | np.arange(rows.start, rows.stop) if has_positions else pairs

        _each_block(pack, size, threads)
        self.were_in_order = all(_ascends(keys[rows.start : rows.stop + 1]) for rows in blocks(size, BLOCK))
        self._order = None if has_positions else np.argsort(keys, kind="stable")
        if not self.were_in_order:
            _sort(keys, threads)

    def positions(self, rows: slice | np.ndarray) -> np.ndarray:
        """Return the position in the source of each of these sorted entries."""
        if self._order is not None:
            return self._order[rows]
        return self.array[rows] & ((1 << self._position_bits) - 1)

    def items(self, rows: slice) -> np.ndarray:
        """Return the index of each of these entries' item."""
        return self.array[rows] >> self._position_bits & ((1 << self._item_bits) - 1)

    def repeats(self, rows: slice) -> np.ndarray:
        """Return the entries that follow one of `rows` and have the same pair as it."""
        pairs = self.array[rows.start : rows.stop + 1] >> self._position_bits
        return rows.start + 1 + np.flatnonzero(pairs[1:] == pairs[:-1])

    def offsets(self, users: int) -> np.ndarray:
        """Return where each user's entries start, and where the last user's end."""
        lowest_keys = np.arange(users) << (self._item_bits + self._position_bits)
        starts = run(self.array.searchsorted, np.array_split(lowest_keys, self._threads), self._threads)
        return np.concatenate([*starts, [len(self.array)]])


def _each_block[T](function: Callable[[slice], T], size: int, threads: int) -> list[T]:
    return run(function, blocks(size, BLOCK), threads)


def _sort(keys: np.ndarray, threads: int) -> None:
    """Sort in place: partition at medians until each thread has a piece, and then sort the pieces."""
    pieces = [keys]
    while 2 * len(pieces) <= threads and len(pieces[0]) > 16 * BLOCK:
        run(lambda piece: piece.partition(len(piece) // 2), pieces, threads)
        pieces = [half for piece in pieces for half in np.split(piece, [len(piece) // 2])]
    run(np.ndarray.sort, pieces, threads)


def _ascends(keys: np.ndarray) -> bool:
    return bool((keys[1:] >= keys[:-1]).all())
