"""Other people's text, made safe and short enough to show."""

import re
from collections.abc import Iterable

# C0 and C1 controls, line separators, the marks that reorder text, and lone surrogates.
_ACTIVE = re.compile(r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    r"""Return `text` on one line, with whatever would act on a terminal spelled out, as in `\x1b`."""
    return _ACTIVE.sub(lambda match: match[0].encode("unicode_escape").decode(), str(text))


def quoted(value: object, limit: int = 60) -> str:
    """Quote a cell or a name for a message, made printable and cut to `limit` characters."""
    text = str(value)
    return f"'{printable(text[:limit])}{'...' if len(text) > limit else ''}'"


def listed(values: Iterable[object], limit: int = 12) -> str:
    """Quote up to `limit` cells or names for a message, and say how many more there are."""
    texts = [quoted(value) for value in values]
    return ", ".join(texts[:limit]) + (f" and {len(texts) - limit:,} more" if len(texts) > limit else "")


def counted(count: int, noun: str) -> str:
    """Write a count with its noun, as in "1 row" and "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def first_line(error: BaseException) -> str:
    """Return the first line of another library's error, made printable and short."""
    return printable(str(error).strip().partition("\n")[0][:200])
