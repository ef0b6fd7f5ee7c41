"""Put entries in the canonical order, and settle the pairs that come more than once."""

from collections.abc import Callable

import numpy as np

from pmfkit.data.collecting import Entries
from pmfkit.data.repeats import Repeats
from pmfkit.threads import blocks, run

BLOCK = 1 << 16
KEY_BITS = 64


class Ordered:
    """Entries by user, then by item, then in their source's order. Making one uses up the `entries`.

    An entry's user, item and position are packed into one integer where its codes were. Sorting those in
    place is several times faster than an argsort, and needs no more memory.
    """

    def __init__(self, entries: Entries, threads: int) -> None:
        self._threads, self._size = threads, len(entries.codes)
        item_bits, shift = (len(entries.items) - 1).bit_length(), (self._size - 1).bit_length()
        packed = (len(entries.users) - 1).bit_length() + item_bits + shift < KEY_BITS
        shift *= packed
        codes, (users, items) = entries.codes, entries.indexes
        keys = codes.view(np.int64)[:, 0]

        def pack(rows: slice) -> None:
            key = users.take(codes[rows, 0]).astype(np.int64) << item_bits | items.take(codes[rows, 1])
            keys[rows] = key << shift | np.arange(rows.start, rows.stop) if packed else key

        self._each(pack)
        in_order = all(_ascends(keys[rows.start : rows.stop + 1]) for rows in blocks(self._size, BLOCK))
        order = None if packed else np.argsort(keys, kind="stable")
        if not in_order:
            self._sort(keys)

        def positions(rows: slice | np.ndarray) -> np.ndarray:
            return keys[rows] & ((1 << shift) - 1) if order is None else order[rows]

        def repeats(rows: slice) -> np.ndarray:
            pairs = keys[rows.start : rows.stop + 1] >> shift
            return rows.start + 1 + np.flatnonzero(pairs[1:] == pairs[:-1])

        self.repeats = np.concatenate(self._each(repeats))
        """The entries that have the same pair as the one before."""
        self.first_repeat = positions(np.concatenate([self.repeats[:1] - 1, self.repeats[:1]])).tolist()
        firsts = np.array_split(np.arange(len(entries.users)) << (item_bits + shift), threads)
        self.offsets = np.concatenate([*run(keys.searchsorted, firsts, threads), [self._size]])

        def item_of(rows: slice) -> np.ndarray:
            return keys[rows] >> shift & ((1 << item_bits) - 1)

        def reorder(role: str, out: np.ndarray) -> np.ndarray:
            """Returns the array that was copied, whose memory is free for another use."""
            source = self.arrays[role]
            self._fill(role, out, lambda rows: source.take(positions(rows)))
            return source

        # Fresh memory is slow to touch, and scarce with many ratings. So the items go where the ratings
        # were, and the times, which come last, overwrite the keys.
        self.arrays, spare = entries.arrays, None
        for role in ("weight", "rating"):
            if role in self.arrays and not in_order:
                spare = reorder(role, np.empty_like(self.arrays[role]))
        if spare is None or spare.itemsize != 4:
            spare = np.empty(self._size, np.int32)
        self._fill("item", spare.view(np.int32), item_of)
        if "time" in self.arrays and not in_order:
            reorder("time", keys.view(self.arrays["time"].dtype))
        entries.codes = codes[:0].copy()

    def _each[T](self, function: Callable[[slice], T]) -> list[T]:
        return run(function, blocks(self._size, BLOCK), self._threads)

    def _fill(self, role: str, out: np.ndarray, values: Callable[[slice], np.ndarray]) -> None:
        self._each(lambda rows: out.__setitem__(rows, values(rows)))
        self.arrays[role] = out

    def _sort(self, keys: np.ndarray) -> None:
        pieces = [keys]
        while 2 * len(pieces) <= self._threads and len(pieces[0]) > 16 * BLOCK:
            run(lambda piece: piece.partition(len(piece) // 2), pieces, self._threads)
            pieces = [half for piece in pieces for half in np.split(piece, [len(piece) // 2])]
        run(np.ndarray.sort, pieces, self._threads)

    def repeats_differ(self) -> bool:
        return bool((self.arrays["rating"][self.repeats] != self.arrays["rating"][self.repeats - 1]).any())

    def settle(self, rule: str) -> Repeats:
        """Leave one entry for each pair, by `rule`. Returns the entries of the pairs that had more."""
        arrays, repeats = self.arrays, self.repeats
        keep = np.ones(self._size, bool)
        keep[repeats] = False
        members = np.sort(np.concatenate([repeats[keep[repeats - 1]] - 1, repeats]))
        places = (members - repeats.searchsorted(members, "right")).astype(np.int32 if self._size < 2**31 else np.int64)
        events = Repeats(places, {role: arrays[role][members] for role in arrays if role != "item"}, rule)
        for role in arrays:
            arrays[role] = arrays[role][keep]
        events.settle_into(arrays)
        self.offsets -= np.searchsorted(repeats, self.offsets)
        return events


def _ascends(keys: np.ndarray) -> bool:
    return bool((keys[1:] >= keys[:-1]).all())
