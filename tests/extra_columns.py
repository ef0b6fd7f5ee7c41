"""Two columns that the library does not know, to show that a declaration is all that a column needs to be carried."""

import numpy as np
import polars as pl

from pmfkit.data.declarations import Declaration, greatest, total

EXTRA = {
    "flag": Declaration(np.int8, combine=greatest),
    "tries": Declaration(np.int32, combine=total, default=lambda known: 1, may_be_blank=False),
}


def with_extra_columns(table):
    """A third of the flags are blank."""
    row = pl.int_range(pl.len())
    flag = pl.when(row % 3 > 0).then(row % 5 - 2)
    return table.with_columns(flag=flag.cast(pl.Int8), tries=(1 + row % 7).cast(pl.Int32))
