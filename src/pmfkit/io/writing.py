"""Write a table that comes as a stream of frames, holding one at a time."""

import contextlib
import functools
import io
import tempfile
import traceback
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import polars as pl

from pmfkit.errors import PmfkitError
from pmfkit.io.files import AnyPath, atomic_writes, checked_path
from pmfkit.io.formulas import escaped, escaped_in_workbook
from pmfkit.io.terminal import printable
from pmfkit.threads import check_not_forked

if TYPE_CHECKING:
    import xlsxwriter

Frames = pl.DataFrame | Iterable[pl.DataFrame]


def write_table(frames: Frames, path: AnyPath) -> None:
    """Write the frames as one table, atomically, in the format that the extension names."""
    write_tables([(frames, path)])


def write_tables(tables: Iterable[tuple[Frames, AnyPath]]) -> None:
    """Write tables that belong together, such as the halves of a split. After a failure no file has changed."""
    with atomic_writes() as create:
        for frames, path in tables:
            write = writer_for(path)
            with create(path, False) as file:
                write(frames, file)


def writer_for(path: AnyPath) -> Callable[[Frames, BinaryIO], None]:
    """Return the writer for a path's extension. With none, as in /dev/stdout, it is CSV."""
    extension = Path(checked_path(path)).suffix.lower() or ".csv"
    if extension not in _WRITERS:
        raise PmfkitError(f"cannot tell the format of {printable(path)}: end its name in {', '.join(_WRITERS)}")
    return _WRITERS[extension]


def write_csv(frames: Frames, stream: BinaryIO, separator: str = ",") -> None:
    """Write UTF-8 CSV with a header. Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    for number, frame in enumerate(_iterate(frames)):
        frame = _as_safe_text(frame, escaped)
        # Polars reports a failed write in its own terms, so the stream is written from here.
        stream.write(frame.write_csv(separator=separator, include_header=number == 0).encode())


def write_json(frames: Frames, stream: BinaryIO) -> None:
    """Write one JSON array of objects, with an object to a line."""
    opening = b"[\n"
    for frame in _iterate(frames):
        if frame.height:
            stream.write(opening + frame.write_ndjson().encode()[:-1].replace(b"\n", b",\n"))
            opening = b",\n"
    stream.write(b"[]\n" if opening == b"[\n" else b"\n]\n")


def _write_json_lines(frames: Frames, stream: BinaryIO) -> None:
    for frame in _iterate(frames):
        stream.write(frame.write_ndjson().encode())


def _write_parquet(frames: Frames, stream: BinaryIO) -> None:
    # Polars writes Parquet from a plan, not frame by frame. Spilling keeps the frames' maker on this thread,
    # where its errors and Ctrl-C are seen.
    with tempfile.TemporaryDirectory() as folder:
        parts = []
        for number, frame in enumerate(_iterate(frames)):
            parts.append(Path(folder, f"{number}.arrow"))
            buffer = io.BytesIO()
            frame.write_ipc(buffer, compression="lz4")
            parts[-1].write_bytes(buffer.getbuffer())
        try:
            (pl.scan_ipc(parts, glob=False) if parts else pl.LazyFrame()).sink_parquet(stream)
        except pl.exceptions.ComputeError as error:
            raise OSError(str(error).partition("\n")[0]) from error


def _write_workbook(frames: Frames, stream: BinaryIO) -> None:
    packed = io.BytesIO()  # A full sheet packs into tens of megabytes.
    row = 0
    with _workbook(packed) as book:
        sheet = book.add_worksheet()
        sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell))
        sheet.add_write_handler(int, _write_integer)
        for frame in _iterate(frames):
            frame = _as_safe_text(frame, escaped_in_workbook)
            header = [frame.columns] if row == 0 else []
            for cells in [*header, *frame.rows()]:
                if sheet.write_row(row, 0, cells):
                    raise PmfkitError(
                        "a sheet is limited to 1,048,576 rows, 16,384 columns and 32,767 characters a cell: "
                        "write .csv or .parquet instead"
                    )
                row += 1
    stream.write(packed.getbuffer())


@contextlib.contextmanager
def _workbook(packed: io.BytesIO) -> Iterator[xlsxwriter.Workbook]:
    """Open a workbook that writes to `packed`. Its temporary files go even if XlsxWriter fails and leaves them."""
    import xlsxwriter

    settings = {"constant_memory": True, "nan_inf_to_errors": True, "use_zip64": True}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        try:
            with xlsxwriter.Workbook(packed, settings | {"tmpdir": folder}) as book:
                yield book
        except xlsxwriter.exceptions.FileCreateError as error:
            # Its frames hold an open zip file, which would complain if it were collected after `packed`.
            traceback.clear_frames(error.args[0].__traceback__)
            raise error.args[0] from None


def _write_integer(sheet: xlsxwriter.worksheet.Worksheet, row: int, column: int, number: int, *_: object) -> int | None:
    """Write an integer of over 15 digits as text, since a sheet would round it. None leaves the rest to XlsxWriter."""
    return sheet.write_string(row, column, str(number)) if abs(number) >= 10**15 else None


def _iterate(frames: Frames) -> Iterator[pl.DataFrame]:
    check_not_forked()
    return iter([frames] if isinstance(frames, pl.DataFrame) else frames)


def flattened(frame: pl.DataFrame) -> pl.DataFrame:
    """Turn each column of lists into text, as in a|b."""
    lists = [column for column in frame if column.dtype == pl.List]
    return frame.with_columns(column.cast(pl.List(pl.String)).list.join("|") for column in lists)


def _as_safe_text(frame: pl.DataFrame, escape: Callable[[pl.Expr], pl.Expr]) -> pl.DataFrame:
    """Turn lists and categories into text, and apply `escape` to all text, the column names included."""
    names = pl.DataFrame({"": frame.columns}, {"": pl.String}).select(escape(pl.first())).to_series()
    frame = frame.with_columns(pl.col(pl.Categorical, pl.Enum).cast(pl.String))
    frame = flattened(frame)
    return frame.with_columns(escape(pl.col(pl.String))).rename(dict(zip(frame.columns, names, strict=True)))


_WRITERS: dict[str, Callable[[Frames, BinaryIO], None]] = {
    ".csv": write_csv,
    ".tsv": functools.partial(write_csv, separator="\t"),
    ".parquet": _write_parquet,
    ".json": write_json,
    ".jsonl": _write_json_lines,
    ".xlsx": _write_workbook,
}
