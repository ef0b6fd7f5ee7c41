"""Impute the missing values of a matrix or a data frame."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from pmfkit import checks
from pmfkit.impute.choice import fit_table
from pmfkit.impute.columns import AmountColumn, CategoryColumn
from pmfkit.impute.fills import Fills
from pmfkit.impute.frames import Grid
from pmfkit.impute.ratings_model import RatingsModel
from pmfkit.impute.table_model import TableModel
from pmfkit.inference.options import Method

_MOST_DRAWS = 10_000
_SUMMARY = pl.Schema(
    {"column": pl.String(), "kind": pl.String(), "blanks": pl.Int64()}
    | dict.fromkeys(["warp", "observed_mean", "filled_mean", "filled_std"], pl.Float64())
)


@dataclass(frozen=True, eq=False)
class Completion:
    """What `complete` returns. Each of its tables has the type and the shape of the input."""

    values: Any
    """The input with its blanks and its censored cells filled. Other cells are untouched."""
    stds: Any
    """The standard deviation of each filled cell, noise included, and 0 elsewhere."""
    low: Any
    high: Any
    """The input with the ends of each blank's prediction interval. A category has none, and stays blank."""
    _grid: Grid = field(repr=False)
    _model: TableModel | RatingsModel = field(repr=False)
    _fills: list[Fills] = field(repr=False)

    @checks.keywords
    def draws(self, m: int = 20, seed: int = 0) -> list[Any]:
        """Return `m` completed tables for multiple imputation: joint posterior draws of values the columns can hold."""
        m, seed = checks.whole_number("m", m, 1, _MOST_DRAWS), checks.whole_number("seed", seed, 0)
        drawn = self._model.draws(self._grid.matrix, self._grid.bounds, m, seed)
        return [self._grid.filled(fills) for fills in zip(*drawn, strict=True)]

    def summary(self) -> pl.DataFrame:
        """Return a row for each column: its kind, its warp's power, and the means of its cells and of its fills.

        `filled_std` is the mean of its blanks' `stds`.
        """
        grid, exact = self._grid, self._grid.exact
        rows: list[dict[str, object]] = [{"column": str(name), "kind": "ignored"} for name in grid.names]
        for j, (likelihood, fills) in enumerate(zip(self._model.likelihoods, self._fills, strict=True)):
            row, cells = rows[grid.places[j]], exact[:, j]
            row |= {"kind": likelihood.kind if likelihood else "continuous", "blanks": len(fills.values)}
            row["warp"] = likelihood.power if isinstance(likelihood, AmountColumn) else None
            if not isinstance(likelihood, CategoryColumn):
                parts = {
                    "observed_mean": cells[~np.isnan(cells)],
                    "filled_mean": fills.values,
                    "filled_std": fills.stds,
                }
                row |= {name: part.mean() for name, part in parts.items() if len(part)}
        return pl.DataFrame(rows, _SUMMARY)


def complete(
    table: Any,
    method: Method | None = None,
    *,
    same_units: bool = False,
    kinds: Mapping[Any, str] | None = None,
    rounded: bool | None = None,
    level: float = 0.9,
    **options: Any,
) -> Completion:
    """Fill the NaNs and nulls of a NumPy array or of a pandas or Polars frame.

    Each column has a likelihood of its own kind. Booleans and text with few values are filled too.
    In a text column of numbers, a cell such as "<0.4" or ">10000" is filled with a value beyond that limit.

    Args:
        method: `Gibbs(rank=, sweeps=, burn_in=, chains=)` sets up the default model. Any other goes to `fit`.
        same_units: The columns are on one scale, like ratings, and are handed to `fit` as they are.
        kinds: Corrections, by column: "continuous", "count", "binary", "ordinal", "categorical" or "ignored".
        rounded: Whether counts, flags and ordinal columns get values that they can hold, in place of means, such as
            a flag's probability. By default they do unless the column is of floats.
        level: The probability that `low` and `high` hold between them.
        **options: `seed`, `threads` and `progress`, as for `fit`. With any other of its options, `fit` is used.

    >>> complete(np.array([[1, 2], [2, 4], [3, np.nan], [4, 8]])).values.shape
    (4, 2)
    """
    checks.choice("rounded", rounded, (None, True, False))
    level = checks.number("level", level, 0, 1)
    grid, model = fit_table(table, method, same_units, kinds, {"rounded": rounded}, options, folds_in=False)
    fills = model.fills(grid.matrix, grid.bounds, level)
    for j, likelihood in enumerate(model.likelihoods):
        is_label = isinstance(likelihood, CategoryColumn) or not grid.holds_numbers(j)
        wants_rounding = not grid.holds_fractions(j) if rounded is None else rounded
        if is_label or wants_rounding:
            fills[j] = fills[j].rounded(likelihood)
    values, low, high = (grid.filled([getattr(each, name) for each in fills]) for name in ("values", "low", "high"))
    return Completion(values, grid.beside([each.stds for each in fills]), low, high, grid, model, fills)
