"""Folders whose files are the parts of one table."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

import polars as pl

from pmfkit.errors import PmfkitError
from pmfkit.io import arrow
from pmfkit.io.options import option
from pmfkit.io.raw_ids import integers_if_all
from pmfkit.io.table import Table
from pmfkit.io.terminal import counted, listed, printable

_LOGGED_TABLES = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}
_SPLIT = re.compile(r"(?<![a-z])(train|test|valid|val|dev|holdout)(?:ing|ation)?(?:set|data)?(?![a-z])")


def files_in(folder: Path) -> list[str]:
    """List the files under `folder`, without hidden ones and Spark's markers. Delta Lake and its like are refused."""
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    files = sorted(path.as_posix() for path in paths if not any(part[0] in "._" for part in path.parts))
    for place in {folder / above for file in files for above in PurePosixPath(file).parents}:
        for log, kind in _LOGGED_TABLES.items():
            if any(place.glob(log)):
                raise PmfkitError(
                    f"{printable(place)} is a {kind} table, whose files also hold deleted rows: "
                    "load it with a library for that format, and pass the data frame"
                )
    return files


def parts_of(name: str, files: Sequence[str], member: str | None) -> list[str]:
    """Return the files of the split that `member` names, such as "train". Without it, they must all be of one split."""
    splits = {file: "/".join(_SPLIT.findall(file.lower())) for file in files}
    if member is not None:
        return [file for file in files if splits[file] == member]
    if len(set(splits.values())) > 1:
        choices = dict.fromkeys(split or file for file, split in splits.items())
        raise PmfkitError(
            f"{name} holds separate sets, such as {listed({split: file for file, split in splits.items()}.values())}, "
            f"which must not be mixed: set {option('member')} to one of {listed(choices)}"
        )
    return list(files)


def parquet_table(folder: Path, files: Sequence[str], member: str | None) -> Table | None:
    """Join Parquet files into one table, with a column for each partition key in their paths.

    This returns None if no file belongs to `member`, or if there is no `member` and the files' columns differ: they are
    then separate tables, such as movies beside ratings.
    """
    schemas = {file: pl.read_parquet_schema(folder / file) for file in files}
    if member is None and len({frozenset(schema) for schema in schemas.values()}) != 1:
        return None
    if not (files := parts_of(printable(folder), files, member)):
        return None
    partitions = _partitions(files).drop(list(schemas[files[0]]), strict=False)
    indexes = {file: arrow.saved_index(folder / file) for file in files}
    if len({index.columns for index in indexes.values()}) > 1:
        indexes = dict.fromkeys(files, arrow.SavedIndex())
    # Labels that are in a file's metadata count that file's rows, so it is scanned alone.
    groups = itertools.groupby(files, key=lambda file: (list(schemas[file].items()), indexes[file].labels and file))
    scans = []
    for _, members in groups:
        group = list(members)
        scan = arrow.scan([folder / file for file in group], with_paths=bool(partitions.width))
        scans.append(indexes[group[0]].added_to(scan))
    rows = pl.concat(scans, how="diagonal_relaxed") if len(scans) > 1 else scans[0]
    if partitions.width:
        # On Windows a path has two spellings.
        paths = {path: at for at, file in enumerate(files) for path in (str(folder / file), (folder / file).as_posix())}
        partitions = partitions[list(paths.values())]
        keys = (pl.col(arrow.PATH).replace_strict(list(paths), values).alias(values.name) for values in partitions)
        rows = rows.with_columns(keys).drop(arrow.PATH)
    format = counted(len(files), "Parquet file")
    return arrow.indexed_table(rows, indexes[files[0]].columns, printable(folder), format, on_disk=True)


def _partitions(files: Sequence[str]) -> pl.DataFrame:
    """Return a row for each file, with the keys and values that folders such as `item=7` give it."""
    rows = [{unquote(key): unquote(value) for key, value in re.findall(r"([^/=]+)=([^/]*)/", file)} for file in files]
    columns = {key: [row.get(key) for row in rows] for key in dict.fromkeys(itertools.chain.from_iterable(rows))}
    return pl.DataFrame(
        [
            integers_if_all(pl.Series(key, cells).replace("__HIVE_DEFAULT_PARTITION__", None))
            for key, cells in columns.items()
        ]
    )
