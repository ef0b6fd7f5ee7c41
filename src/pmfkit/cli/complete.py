"""`pmfkit complete`"""

from typing import TYPE_CHECKING, Annotated

import typer

import pmfkit
from pmfkit import checks
from pmfkit.cli.shared.fitting import FitOptions
from pmfkit.cli.shared.groups import given, grouped, option
from pmfkit.cli.shared.methods import MethodOptions
from pmfkit.cli.shared.output import Output, check_different, write_together
from pmfkit.cli.shared.reading import FeatureFileOptions
from pmfkit.errors import PmfkitError
from pmfkit.io.terminal import quoted

if TYPE_CHECKING:
    import polars as pl

_DRAW = ".imp"  # What R's mice calls this column.


@grouped
def complete(
    table: Annotated[str, typer.Argument(metavar="TABLE", help="A table with a header, row names first, and blanks.")],
    output: Output,
    fitting: FitOptions,
    method: MethodOptions,
    reading: FeatureFileOptions,
    stds: Annotated[str | None, option("Write each filled cell's spread here.", "FILE")] = None,
    low: Annotated[str | None, option("Write the lower ends of the prediction intervals here.", "FILE")] = None,
    high: Annotated[str | None, option("Write their upper ends here.", "FILE")] = None,
    level: Annotated[float, typer.Option(help="The intervals' probability.")] = 0.9,
    summary: Annotated[str | None, option("Write each column's kind and figures here.", "FILE")] = None,
    draws: Annotated[
        int | None, option("Multiple imputation: write M completed tables, one under another.", "M")
    ] = None,
    kind: Annotated[
        list[str] | None, option("continuous, count, binary, ordinal, categorical or ignored.", "COLUMN=KIND")
    ] = None,
    rounded: Annotated[
        bool | None, option("Give counts, flags and ordinal columns possible values. By default, if they are whole.")
    ] = None,
    same_units: Annotated[bool, typer.Option("--same-units", help="All columns are on one scale.")] = False,
) -> None:
    """Impute the missing values of a table."""
    chosen = method.build()
    kinds = dict(map(_parse_kind, kind or ()))
    paths = {"stds": stds, "low": low, "high": high, "summary": summary}
    outputs = {"output": output} | {name: Output(path) for name, path in paths.items() if path is not None}
    for each in outputs.values():
        each.check(table)
    flags = " and ".join(f"--{name}" for name in outputs)
    check_different(flags, *(each.path or "-" for each in outputs.values()))
    if draws is not None:
        checks.whole_number("--draws", draws, 1)
    cells = pmfkit.read_features(table, bounds=True, **{"id": 1, **given(reading)})
    if draws is not None and _DRAW in cells.columns:
        raise PmfkitError(f"--draws numbers its tables in a column {quoted(_DRAW)}: rename the one that is there")
    names = cells.drop_in_place(cells.columns[0])
    result = pmfkit.complete(
        _with_integers(cells),
        chosen,
        same_units=same_units,
        kinds=kinds,
        rounded=rounded,
        level=level,
        **fitting.keywords,
    )
    found = {"output": result.values, "stds": result.stds, "low": result.low, "high": result.high}
    tables = {name: frame.clone().insert_column(0, names) for name, frame in found.items()}
    tables["summary"] = result.summary()
    if draws is not None:
        tables["output"] = _stacked(result.draws(draws), names)
    write_together([(place, tables[name]) for name, place in outputs.items()])


def _parse_kind(text: str) -> tuple[str, str]:
    """Split the value of a --kind flag into a column's name and its kind."""
    name, sign, kind = text.rpartition("=")
    if not sign:
        raise PmfkitError(f"--kind takes a column and its kind, as in stage=ordinal, not {quoted(text)}")
    return name, kind


def _with_integers(cells: pl.DataFrame) -> pl.DataFrame:
    """Cast each column that holds only whole numbers to integers, since the reader gives every number as a float."""
    import polars as pl

    floats = cells.select(pl.col(pl.Float64))
    whole = [column for column in floats if ((column == column.round()) & (column.abs() < 2**53)).all()]
    return cells.with_columns(column.cast(pl.Int64) for column in whole)


def _stacked(draws: list[pl.DataFrame], names: pl.Series) -> pl.DataFrame:
    """Put the completed tables one under another, each with its number and the rows' `names` in front."""
    import polars as pl

    tables = (draw.select(pl.lit(number).alias(_DRAW), names, pl.all()) for number, draw in enumerate(draws, 1))
    return pl.concat(tables, how="vertical_relaxed")
