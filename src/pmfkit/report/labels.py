"""Names for items, which tell them apart however alike their titles are."""

import os
import re
from collections import Counter

import polars as pl

from pmfkit.io.terminal import printable

_LONGEST = 30  # The characters in a label.
_HEAD = 12  # The characters kept from the start of a name whose middle is cut out.


def distinct(titles: pl.Series, ids: pl.Series) -> list[str]:
    """Return a printable name for each item: its title, with its id added if another item has the same title."""
    counts = Counter(titles)
    names = (f"{title} [{id_}]" if counts[title] > 1 else title for title, id_ in zip(titles, ids, strict=True))
    return [printable(name).translate({0xFFFE: "�", 0xFFFF: "�"}) for name in names]  # XML has no such characters.


def shortened(names: list[str]) -> list[str]:
    """Shorten names for the map, keeping them distinct.

    Each takes the first of these forms that no other name has: cut short without its year, cut short, or its start and
    the part that sets it apart. Failing those, it stays whole.
    """
    forms = [
        [_cut(re.sub(r"(?<=\S) \(\d{4}\)$", "", name), _LONGEST) for name in names],
        [_cut(name, _LONGEST) for name in names],
        [_from_difference(name, names) for name in names],
    ]
    labels = list(names)
    for form in reversed(forms):
        counts = Counter(form)
        labels = [short if counts[short] == 1 else label for short, label in zip(form, labels, strict=True)]
    counts = Counter(labels)
    return [label if counts[label] == 1 else name for label, name in zip(labels, names, strict=True)]


def _from_difference(name: str, names: list[str]) -> str:
    """Shorten a name to its start, and then the word at which it first differs from the name most like it."""
    rivals = (other for other in names if other != name and other.startswith(name[:_HEAD]))
    shared = max((len(os.path.commonprefix([name, other])) for other in rivals), default=0)  # noqa: RUF071
    start = max(name.rfind(" ", 0, shared) + 1, shared - _HEAD // 2)
    return f"{name[:_HEAD]}…{_cut(name[start:], _LONGEST - _HEAD)}" if start > _HEAD else _cut(name, _LONGEST)


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1].rstrip() + "…"
