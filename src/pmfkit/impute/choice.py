"""Which model a table gets."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pmfkit.errors import PmfkitError
from pmfkit.impute.frames import Bounds, Grid
from pmfkit.impute.ratings_model import RatingsModel
from pmfkit.impute.table_model import TableModel
from pmfkit.inference.options import Gibbs, Method

_SETTINGS = "rank", "sweeps", "burn_in", "chains"


def fit_table(
    table: Any,
    method: Method | None,
    same_units: bool,
    kinds: Mapping[Any, str] | None,
    needs: Mapping[str, object],
    options: Mapping[str, Any],
    *,
    folds_in: bool,
    bounds: Bounds | None = None,
) -> tuple[Grid, TableModel | RatingsModel]:
    """Read a table's columns as numbers, fit a model to them, and return both.

    The model has a likelihood for each column, unless an argument asks for something that only `fit` has. `needs` holds
    the caller's options that only that default model serves, which are refused if true. `folds_in` is whether the model
    is to fill rows that it was not fitted to. `bounds` are as for `Grid.of`.
    """
    gibbs = Gibbs(**{name: getattr(method, name) for name in _SETTINGS if isinstance(method, Gibbs)})
    is_default = method in (None, gibbs) and not same_units and options.keys() <= {"seed", "threads", "progress"}
    grid = Grid.of(table, kinds, is_default, bounds)
    is_empty = np.isnan(grid.exact).all(axis=0)
    if is_empty.all() if same_units else is_empty.any():
        empty = is_empty.argmax()
        values = "exact values" if grid.bounds[:, empty].any() else "values"
        raise PmfkitError(f"{grid.headings[empty].title} has no {values}, so nothing says what its units are")
    if is_default:
        return grid, TableModel.of(grid.headings, grid.matrix, grid.bounds, gibbs, **options)
    kinds_asked = [
        f"making {each.title} {each.kind}" for each in grid.headings if each.kind not in (None, "continuous")
    ]
    for option in [*kinds_asked, *(name for name, value in needs.items() if value)]:
        raise PmfkitError(
            f"{option} needs the default model of a table: leave out same_units, the method and fit's options"
        )
    return grid, RatingsModel.of(grid.matrix, grid.bounds, method, same_units, folds_in, **options)
