"""Which model a table gets."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pmfkit.errors import PmfkitError
from pmfkit.impute.frames import Grid
from pmfkit.impute.ratings_model import RatingsModel
from pmfkit.impute.table_model import TableModel
from pmfkit.inference.options import Gibbs, Method

_SETTINGS = "rank", "sweeps", "burn_in", "chains"


def modelled(
    table: Any,
    method: Method | None,
    same_units: bool,
    kinds: Mapping[Any, str] | None,
    needs: Mapping[str, object],
    folds_in: bool,
    **options: Any,
) -> tuple[Grid, TableModel | RatingsModel]:
    """A likelihood for each column, unless an argument asks for something that only `fit` has.

    `needs` are the caller's options which, if true, `fit` cannot serve.
    """
    gibbs = Gibbs(**{name: getattr(method, name) for name in _SETTINGS if isinstance(method, Gibbs)})
    is_default = method in (None, gibbs) and not same_units and options.keys() <= {"seed", "threads", "progress"}
    grid = Grid.of(table, kinds, with_labels=is_default)
    is_empty = np.isnan(grid.matrix).all(axis=0)
    if is_empty.all() if same_units else is_empty.any():
        raise PmfkitError(f"{grid.headings[is_empty.argmax()].title} has no values, so nothing says what its units are")
    if is_default:
        return grid, TableModel.of(grid.headings, grid.matrix, gibbs, **options)
    kinds_asked = [
        f"making {each.title} {each.kind}" for each in grid.headings if each.kind not in (None, "continuous")
    ]
    for option in [*kinds_asked, *(name for name, value in needs.items() if value)]:
        raise PmfkitError(
            f"{option} needs the default model of a table: leave out same_units, the method and fit's options"
        )
    return grid, RatingsModel.of(grid.matrix, method, same_units, folds_in, **options)
