"""Read ratings."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from pmfkit.data.ids import Ids, as_ids
from pmfkit.data.ratings import Ratings, compact
from pmfkit.data.sparse import offsets_of


def read_ratings(source: Any, **options: Any) -> Ratings:
    """Ratings from a CSV file with a header, a frame or a list of tuples: user, item and rating come first."""
    if isinstance(source, Ratings):
        return source
    if isinstance(source, str | Path):
        frame = pl.read_csv(source, infer_schema_length=None)
    else:
        frame = pl.DataFrame(source, orient="row") if isinstance(source, list) else pl.DataFrame(source)
    users, items = Ids.of(frame[:, 0]), Ids.of(frame[:, 1])
    rows, columns = users.find(as_ids(frame[:, 0])), items.find(as_ids(frame[:, 1]))
    _, order = np.unique((rows.astype(np.int64) * len(items) + columns)[::-1], return_index=True)
    order = len(rows) - 1 - order
    values = frame[:, 2].to_numpy()[order] if frame.width > 2 else np.ones(len(order))
    offsets = offsets_of(np.bincount(rows[order]))
    return Ratings(users, items, offsets, columns[order], compact(values), implicit=frame.width == 2)
