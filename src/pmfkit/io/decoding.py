"""Bytes into UTF-8 text whose lines end in LF or CRLF. Text that is so already is not copied."""

import codecs
import io
import itertools
import re

import numpy as np

from pmfkit.errors import PmfkitError, warn
from pmfkit.io.options import option
from pmfkit.io.terminal import listed
from pmfkit.io.unpacking import Data
from pmfkit.threads import run, thread_count

JUDGED_BYTES = 16 << 20

_SCAN_BYTES = 1 << 20
# What spreadsheets and editors save. The detector knows many more, and each one is another way to be wrong.
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "mac-roman"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257"),
    *("cp874", "cp932", "cp949", "gb18030", "big5"),
)
_CELL = re.compile(rb"[^\r\n,;\t]+")  # None of these bytes is ever part of a longer character in a code page.
_FIRST_CELLS = 3
_CELLS_SEARCHED = 10_000  # The detector scores only the start of a long sample.
_WORD_BEYOND_ASCII = re.compile(r"(?<![A-Za-z])[A-Za-z]*+([^\x00-\x7f])\w*")
_WORDS_SEARCHED = 1000


def as_utf8(name: str, data: Data, given: str | None) -> tuple[Data, str]:
    """Return the text as UTF-8, and the encoding that it had: the `given` one, or else the one detected."""
    encoding = given or ("utf-8" if _starts_as_utf8(data) else _detected(name, data))
    if codecs.lookup(encoding).name not in ("utf-8", "utf-8-sig"):
        try:
            text = str(data, encoding)
        except UnicodeError, LookupError:
            raise PmfkitError(f"{name} is not {encoding} text: set {option('encoding')}") from None
        if not (given or encoding.startswith("utf")):
            warn(
                f"{name} is not UTF-8 and does not say what it is, so it was taken for {encoding}, "
                f"which gives {listed(_examples(text))}: "
                f"{option('encoding')} chooses another, such as cp1252 for Western Europe, or confirms this one"
            )
        data = text.encode()
    if any(run(lambda at: _has_bare_cr(data, at), range(0, len(data), _SCAN_BYTES), thread_count(None))):
        data = data[:].replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return data, encoding


def _starts_as_utf8(data: Data) -> bool:
    """Whether the judged bytes are valid UTF-8, as ASCII is. They must have no NUL, or UTF-16 would pass too."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    parts = (data[at : min(at + _SCAN_BYTES, JUDGED_BYTES)] for at in range(0, JUDGED_BYTES, _SCAN_BYTES))
    try:
        return not any("\0" in decoder.decode(part) for part in parts)
    except UnicodeDecodeError:
        return False


def _detected(name: str, data: Data) -> str:
    """Return the encoding that chardet finds among `_ENCODINGS`."""
    import chardet

    sample = _sample(data[:JUDGED_BYTES])
    found = chardet.detect(sample, max_bytes=JUDGED_BYTES, include_encodings=_ENCODINGS)["encoding"]
    if found is None:
        raise PmfkitError(
            f"{name} is neither text nor a format that pmfkit reads: if it is text, set {option('encoding')}"
        )
    return codecs.lookup(found).name


def _sample(text: bytes) -> bytes:
    """Return what the detector is to judge: the first cells, and each different cell that is not ASCII.

    The detector expects prose, and a table's ids and numbers would drown its few accented words. The first cells have
    any byte order mark or signature. Bytes with a NUL are UTF-16, UTF-32 or no text, and cannot be cut into cells.
    """
    if b"\0" in text:
        return text
    first = (cell[0] for cell in itertools.islice(_CELL.finditer(text), _FIRST_CELLS))
    lines = itertools.filterfalse(bytes.isascii, io.BytesIO(text))
    cells = (cell[0] for line in lines for cell in _CELL.finditer(line) if not cell[0].isascii())
    return b"\n".join(dict.fromkeys([*first, *itertools.islice(cells, _CELLS_SEARCHED)]))


def _examples(text: str) -> list[str]:
    """Return words that would show a wrong code page: one for each character beyond ASCII, as pages share many."""
    words = itertools.islice(_WORD_BEYOND_ASCII.finditer(text), _WORDS_SEARCHED)
    return list({word[1]: word[0] for word in words}.values())


def _has_bare_cr(data: Data, start: int) -> bool:
    """Tell whether the block of bytes at `start` has a carriage return with no line feed after it."""
    part = np.frombuffer(data, np.uint8)[start : start + _SCAN_BYTES + 1]
    returns = part[:-1] == ord("\r")
    return bool(returns.any() and (returns & (part[1:] != ord("\n"))).any())
