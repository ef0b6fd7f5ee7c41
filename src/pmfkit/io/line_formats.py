"""Text whose lines are not the rows of a table: Netflix Prize blocks, libFM, and lists of each user's items."""

import polars as pl

from pmfkit.errors import PmfkitError
from pmfkit.io import dialect
from pmfkit.io.options import FormatOptions
from pmfkit.io.table import Table


def netflix_table(name: str, data: bytes) -> Table:
    """Read Netflix Prize text, where a line `movie:` is followed by lines `user,rating,date`, `user,date` or `user`."""
    names = ["user", "second", "third"]
    lines = pl.read_csv(b"user,second,third\n" + data, schema=dict.fromkeys(names, pl.String))
    user = pl.col("user").str.strip_chars()
    is_movie = user.str.ends_with(":")
    movie = pl.when(is_movie).then(user.str.strip_suffix(":")).forward_fill()
    frame = lines.select(
        pl.when(~is_movie).then(user).alias("user"),
        pl.when(~is_movie).then(movie).alias("movie"),
        *(column for column in lines.get_columns()[1:] if column.count()),
    )
    return Table.of(frame, name, "Netflix Prize blocks", header=None, textual=True, place=lambda row: f"line {row + 1}")


def libfm_table(name: str, data: bytes) -> Table:
    """Read libFM text whose lines are `rating user:1 item:1`. The ids are the features' numbers."""
    lines = _lines(data).str.replace(r"#.*", "").str.strip_chars()
    pattern = r"^(?<rating>\S+)\s+(?<user>\d+):1(?:\.0*)?\s+(?<item>\d+):1(?:\.0*)?$"
    frame = lines.str.extract_groups(pattern).struct.unnest()
    for row in (frame["user"].is_null() & (lines != "")).arg_true().head(1):
        raise PmfkitError(
            f"{name}, line {row + 1}: this is libFM or LIBSVM format, which is read only if each line is "
            "'rating user:1 item:1': save the ratings as user, item, rating, and other features in tables of their own"
        )
    return Table.of(frame, name, "libFM", textual=True, is_matrix=True, place=lambda row: f"line {row + 1}")


def lists_table(name: str, data: bytes, options: FormatOptions) -> Table:
    """Read text whose lines are a user and then that user's items, as a table with a row for each pair."""
    skip = (options.skip_rows or 0) + bool(options.header)
    lines = _lines(data)[skip:]
    separator = options.separator or dialect.find_separator(lines.head(100).to_list() or [""])
    if lines.str.contains('"', literal=True).any():
        cells = pl.Series([dialect.cells_of(line, separator) for line in lines], dtype=pl.List(pl.String))
    else:
        cells = lines.str.extract_all(r"\S+") if separator == " " else lines.str.split(separator)
    frame = pl.DataFrame({"user": cells.list.first(), "item": cells.list.slice(1)}).with_row_index("line", skip + 1)
    frame = frame.explode("item").filter(pl.col("item").str.strip_chars() != "")
    numbers = frame.drop_in_place("line")
    return Table.of(
        frame, name, "lists of items", textual=True, is_matrix=True, place=lambda row: f"line {numbers[row]}"
    )


def _lines(data: bytes) -> pl.Series:
    return pl.read_lines(data.removeprefix(b"\xef\xbb\xbf")).to_series()
