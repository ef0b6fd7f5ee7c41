"""Two columns that the library does not know, to show that a declaration is all that a column needs to be carried."""

import numpy as np
import polars as pl

from pmfkit.data.declarations import Declaration, greatest, total

EXTRA = {
    "bound": Declaration(np.int8, combine=greatest),
    "replicates": Declaration(np.int32, combine=total, default=lambda known: 1, may_be_blank=False),
}


def with_extra_columns(table):
    """A third of the bounds are blank."""
    row = pl.int_range(pl.len())
    bound = pl.when(row % 3 > 0).then(row % 5 - 2)
    return table.with_columns(bound=bound.cast(pl.Int8), replicates=(1 + row % 7).cast(pl.Int32))
