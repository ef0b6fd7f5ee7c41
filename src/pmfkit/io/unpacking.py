"""Get at the bytes of a path, a stream, a compressed file or a member of an archive."""

import contextlib
import importlib
import io
import lzma
import mmap
import os
import re
import sys
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import IO, Any

from pmfkit.errors import PmfkitError
from pmfkit.io.options import option
from pmfkit.io.terminal import listed, printable, quoted

Data = bytes | mmap.mmap

MAX_UNPACKED = 16 << 30
MAX_EXPANSION = 200  # Ratings pack 3 to 10 times. Only a mostly empty wide table comes near this.
ALWAYS_UNPACKED = 256 << 20

_CODECS = {rb"\x1f\x8b": "gzip", rb"BZh\d1AY&SY": "bz2", rb"\xfd7zXZ\x00": "lzma"}
_USUAL_NAMES = {
    "ratings": [r"ratings?\.\w+(\.gz)?|u\.data|ratings?", r".*(rating|interaction).*"],
    "items": [
        r"(movie|item|title)s\.\w+(\.gz)?|u\.item",
        r".*(movie|item|title|product|book).*",
        r"(?!.*rating).*",
    ],
}


@contextlib.contextmanager
def reading(name: str) -> Iterator[None]:
    """Report a failure to read or unpack `name` as the user's error that it is."""
    try:
        yield
    except OSError as error:
        raise PmfkitError(f"cannot read {name}: {printable(error.strerror or error)}") from None
    except (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, RuntimeError) as error:
        raise PmfkitError(f"cannot unpack {name}: {printable(error)}") from None


def contents(source: Any) -> tuple[str, Data]:
    """Return a name for messages, and the bytes of a path, of an open file, or of standard input for "-"."""
    if source == "-":
        if sys.stdin is None or sys.stdin.isatty():
            raise PmfkitError("'-' means standard input, but nothing is piped into it")
        return "standard input", sys.stdin.buffer.read()
    name = printable(getattr(source, "name", "the stream") if hasattr(source, "read") else os.fspath(source))
    with reading(name):
        if hasattr(source, "read"):
            data = getattr(source, "buffer", source).read()
            return name, data.encode() if isinstance(data, str) else data
        if "://" in name or "\0" in os.fspath(source):
            raise PmfkitError(f"{name} is not a local file: download it first")
        with open(os.path.expanduser(source), "rb") as file:
            large = os.fstat(file.fileno()).st_size > 1 << 24
            return name, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if large else file.read()


def unpacked(name: str, data: Data, member: str | None, wanted: str) -> tuple[str, Data]:
    """Decompress `data`, and return its name and its bytes. From a zip, take `member` or the file with `wanted`."""
    limit = min(MAX_UNPACKED, max(ALWAYS_UNPACKED, MAX_EXPANSION * len(data)))
    with reading(name):
        if data[:4] in (b"PK\x03\x04", b"PK\x05\x06"):
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                files = [entry.filename for entry in archive.infolist() if not entry.is_dir()]
                if any("_delta_log/" in file for file in files):
                    raise PmfkitError(f"{name} is a Delta Lake table, whose files also hold deleted rows")
                if is_workbook(files):
                    _check_size(name, sum(entry.file_size for entry in archive.infolist()), limit)
                    return name, data
                member = choose_file(name, files, member, wanted)
                with archive.open(member) as stream:
                    data = _read(name, stream, limit)
                    name = f"{printable(member)} in {name}"
        for magic, module in _CODECS.items():
            if re.match(magic, data[:10]):
                with importlib.import_module(module).open(io.BytesIO(data)) as stream:
                    return name, _read(name, stream, limit)
    return name, data


def is_workbook(files: Sequence[str]) -> bool:
    """Whether a zip with these files is an Excel or OpenDocument workbook."""
    return "[Content_Types].xml" in files or "META-INF/manifest.xml" in files


def choose_file(name: str, files: Sequence[str], member: str | None, wanted: str) -> str:
    """Choose `member`, or else the file that holds `wanted`, among those of an archive or a folder."""
    clutter = r"(^|/)([._]|readme|licen[cs]e)"
    choices = [file for file in files if file == member or not re.search(clutter, file, re.I)]
    return choose(name, choices, member, wanted, "member")


def choose(name: str, choices: Sequence[str], given: str | None, wanted: str, how: str) -> str:
    """Choose the `given` one of several files or sheets, or the only one, or the one whose name suggests `wanted`.

    `how` is the option that the error tells the user to set.
    """
    if not choices:
        raise PmfkitError(f"{name} holds no table")
    if given is None and len(choices) == 1:
        return choices[0]
    patterns = _USUAL_NAMES.get(wanted, []) if given is None else [re.escape(str(given))]
    exact = [choice for choice in choices if choice == given]
    for pattern in patterns:
        found = exact or [choice for choice in choices if re.fullmatch(pattern, PurePosixPath(choice).name, re.I)]
        if len(found) == 1:
            return found[0]
    problem = f"holds several {how}s" if given is None else f"has no {how} {quoted(given)}"
    raise PmfkitError(f"{name} {problem}: set {option(how)} to one of {listed(choices)}")


def _read(name: str, stream: IO[bytes], limit: int) -> bytes:
    """Read a decompressing stream to its end, and stop with an error once it passes `limit` bytes."""
    out = io.BytesIO()
    while chunk := stream.read(1 << 22):
        out.write(chunk)
        _check_size(name, out.tell(), limit)
    return out.getvalue()


def _check_size(name: str, size: int, limit: int) -> None:
    if size > limit:
        raise PmfkitError(
            f"{name} unpacks to more than {limit >> 20:,} MiB, the limit for a file of its size: "
            "if it is sound, unpack it yourself, or save it as CSV"
        )
