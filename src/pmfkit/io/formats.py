"""Open any source as a table. A file's format is told from its contents, not from its name."""

import codecs
import contextlib
import io
import json
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from pmfkit.errors import PmfkitError
from pmfkit.io import arrow, folders, unpacking
from pmfkit.io.databases import sqlite_table
from pmfkit.io.decoding import as_utf8
from pmfkit.io.delimited import delimited_table
from pmfkit.io.frames import memory_table, sparse_table
from pmfkit.io.line_formats import libfm_table, lists_table, netflix_table
from pmfkit.io.options import FormatOptions, option
from pmfkit.io.table import Table
from pmfkit.io.terminal import counted, first_line, printable, quoted
from pmfkit.io.unpacking import Data
from pmfkit.io.workbooks import workbook_table
from pmfkit.threads import check_not_forked

_FOREIGN = {
    rb"\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a|.{257}ustar": "is an unsupported archive: unpack it first",
    rb"\x93NUMPY|\x80[\x02-\x05]|%PDF": "is in an unsupported format: save it as CSV",
    rb"\s*<(!doctype|html|\?xml)": "is a web page or XML, not a table",
    rb"version https://git-lfs": "is a Git LFS pointer, not the data: run 'git lfs pull'",
}


@contextlib.contextmanager
def opened(source: object, options: FormatOptions, wanted: str) -> Iterator[Table]:
    """Open `source` as a table. `wanted` ("ratings", "items" or "features") chooses among an archive's files."""
    check_not_forked()
    is_file = isinstance(source, str | os.PathLike) or hasattr(source, "read")
    name = printable(source) if isinstance(source, str | os.PathLike) else "the table"
    # Parts are parsed as the caller loads them, so this covers the caller's block too.
    with readable(name) if is_file else _reported(name):
        if is_file:
            table = _file_table(source, options, wanted)
        else:
            options.check_unused("data in memory", ("separator", "skip_rows", "encoding", "member", "sheet"))
            table = sparse_table(source) if hasattr(source, "tocoo") else memory_table(source, options=options)
        if not table.textual:
            options.check_unused(f"{table.name}, which is not lines of text", ("skip_rows",))
        if options.as_lists and not table.is_matrix:
            raise PmfkitError(f"{option('layout', 'lists')} is for a text file, a dict or a list of lists")
        table.decimal = options.decimal
        yield table


@contextlib.contextmanager
def readable(name: str) -> Iterator[None]:
    """Wrap the loading of a file's table, so that Polars accepts any time zone and its errors name the file."""
    with _reported(name), arrow.zone_check.suspended():
        yield


@contextlib.contextmanager
def _reported(name: str) -> Iterator[None]:
    """Within this context, turn an error from Polars or the system into a `PmfkitError` that names the source."""
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise PmfkitError(f"cannot read {name}: {first_line(error)}") from error


def _file_table(source: Any, options: FormatOptions, wanted: str) -> Table:
    """Open a path, a folder or a stream as a table: unpack it, and then tell its format from its first bytes."""
    path = Path(os.path.expanduser(source)) if not hasattr(source, "read") and source not in ("", "-") else None
    if path and os.path.isdir(path):
        return _folder_table(path, options, wanted)
    name, packed = unpacking.contents(source)
    name, data = unpacking.unpacked(name, packed, options.member, wanted)
    on_disk = path if path and data is packed and path.is_file() else None
    if data[:4] == b"PAR1":
        return arrow.parquet_table(on_disk or data[:], name)
    if data[:6] == b"ARROW1":
        return arrow.feather_table(data, name)
    if data[:16] == b"SQLite format 3\0":
        return sqlite_table(name, on_disk, options.member, wanted)
    if data[:4] in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        return workbook_table(name, data, options, wanted)
    for magic, problem in _FOREIGN.items():
        if re.match(magic, data[:512], re.S | re.I):
            raise PmfkitError(f"{name} {problem}")
    data, encoding = as_utf8(name, data, options.encoding)
    table = _text_table(name, data, options, wanted)
    if not encoding.lower().startswith("utf-8"):
        table.format += f", {encoding}"
    return table


def _text_table(name: str, data: Data, options: FormatOptions, wanted: str) -> Table:
    """Open UTF-8 text as lists, Matrix Market, JSON, Netflix Prize blocks, libFM or else delimited text."""
    if options.as_lists:
        return lists_table(name, data[:], options)
    start = data[:512].removeprefix(codecs.BOM_UTF8) if options.separator is None else b""
    if re.match(rb"\s*%%MatrixMarket", start, re.I):
        return _matrix_market_table(name, data)
    if re.match(rb'\s*((```|//).*\s*)*(\{\s*["}]|\[\s*[\[{\]]|\[.*,.*\]\s*\n)', start):
        return _json_table(name, data[:].removeprefix(codecs.BOM_UTF8))
    if re.match(rb"\s*\d+:\s*\n\s*\d+\s*(,|\n|\r|$)", start):
        return netflix_table(name, data[:].removeprefix(codecs.BOM_UTF8))
    if re.match(rb"(#.*\n)*[-+\d.]+([ \t]+\d+:[-\d.e]+){2}", start):
        return libfm_table(name, data[:])
    return delimited_table(name, data, options, wanted)


def _folder_table(folder: Path, options: FormatOptions, wanted: str) -> Table:
    """Open a folder as one table if its files are the parts of one, or else open the file that holds `wanted`."""
    name = printable(folder)
    files = folders.files_in(folder)
    parquet = [file for file in files if file.lower().endswith((".parquet", ".pq"))]
    is_parquet = len(parquet) > 1 or len(parquet) == len(files) == 1
    if is_parquet and (table := folders.parquet_table(folder, parquet, options.member)):
        return table
    if files and options.member is None and all(re.fullmatch(r"mv_\d+\.txt", file) for file in files):
        return netflix_table(name, b"\n".join((folder / file).read_bytes() for file in files))
    is_parted = len(files) > 1 and all(re.search(r"(^|/)part[-.]([mr]-)?\d+[^/]*$", file) for file in files)
    if is_parted and (parts := folders.parts_of(name, files, options.member)):
        return _parts_table(folder, parts, replace(options, member=None), wanted)
    member = unpacking.choose_file(name, files, options.member, wanted)
    return _file_table(folder / member, replace(options, member=None), wanted)


def _parts_table(folder: Path, files: list[str], options: FormatOptions, wanted: str) -> Table:
    """Join the part files that Spark, Hadoop or Dask write for one table. All must have the largest one's columns."""
    name = printable(folder)
    paths = [folder / file for file in files if (folder / file).stat().st_size]
    if keyed := [file for file in files if "=" in file]:
        raise PmfkitError(f"{name} is partitioned, as in {quoted(keyed[0])}, which is read only in Parquet: save it so")
    if not paths:
        raise PmfkitError(f"{name} is empty")
    largest = _file_table(max(paths, key=lambda path: path.stat().st_size), options, wanted)
    if largest.textual:
        options = replace(options, header=largest.header is not None)
    parts = (_file_table(path, options, wanted) for path in paths)
    tables = [table for table in parts if sum(table.sizes)] or [largest]
    for table in tables:
        if (table.header, table.sample.dtypes) != (largest.header, largest.sample.dtypes):
            raise PmfkitError(f"{table.name} has other columns than {largest.name}: set {option('member')} to read one")
    return Table.joined(tables, name, f"{counted(len(tables), 'file')} of {largest.format}")


def _json_table(name: str, data: bytes) -> Table:
    """Read JSON or JSON Lines as a table. An error names the line."""
    first, _, rest = data.strip().partition(b"\n")
    is_lines = first.rstrip().endswith((b"}", b"]")) and rest.lstrip().startswith((b"{", b"["))
    if is_lines and first.startswith(b"{"):
        with contextlib.suppress(pl.exceptions.PolarsError):  # The loop below finds the faulty line.
            frame = pl.read_ndjson(data, infer_schema_length=None)
            return Table.of(frame, name, "JSON Lines", place=lambda row: f"record {row + 1}")
    values = []
    for line, text in enumerate(data.split(b"\n") if is_lines else [data]):
        try:
            values += [json.loads(text)] if text.strip() else []
        except (ValueError, RecursionError) as error:
            line += getattr(error, "lineno", 1)
            problem = str(error)
            if isinstance(error, json.JSONDecodeError):
                problem = f"{error.msg}, at {quoted(error.doc[error.pos :], 20)}"
            raise PmfkitError(f"{name}, line {line}: not valid JSON ({problem})") from None
    value = values if is_lines else values[0]
    if isinstance(value, dict):
        lists = [v for v in value.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
        if len(lists) == 1:  # Records in a wrapper, as in {"ratings": [...]}.
            value = lists[0]
        elif not any(isinstance(v, dict | list) for v in value.values()):
            value = [value]
    return replace(memory_table(value, name), format="JSON", place=lambda row: f"record {row + 1}")


def _matrix_market_table(name: str, data: Data) -> Table:
    """Read a Matrix Market file. A sparse one numbers its rows and columns from 1, and those are the ids."""
    import scipy.io

    try:
        _, _, entries, storage, field, _ = scipy.io.mminfo(io.BytesIO(data))
        if entries > len(data):
            raise ValueError("it promises more entries than it holds")
        matrix = scipy.io.mmread(io.BytesIO(data), spmatrix=False)
    except (ValueError, OverflowError) as error:
        raise PmfkitError(f"cannot read {name} as Matrix Market: {first_line(error)}") from None
    if storage == "array":
        return replace(memory_table(matrix, name), format="Matrix Market array")
    return replace(sparse_table(matrix, name, first=1, pattern=field == "pattern"), format="Matrix Market")
