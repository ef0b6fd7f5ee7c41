"""Side information: an ordinary table of numbers, categories and tag lists, as features of the prior mean."""

import dataclasses
import itertools
from dataclasses import dataclass

import numpy as np
import polars as pl

from pmfkit.data import Ids, printable
from pmfkit.errors import PmfkitError

MAX_FEATURES = 384

_RIDGES = np.geomspace(0.01, 1000, 11)

_SIZES = {"number_size": 0.1, "number_limit": 4.0, "category_size": 0.3}


@dataclass(frozen=True)
class FeatureColumn:
    """How one column of side information becomes features: a number standardised, or one for each category."""

    name: str
    center: float
    spread: float
    categories: tuple[str, ...]
    has_blanks: bool
    number_size: float
    """The length of a number that is one spread from the centre."""
    number_limit: float
    """How many spreads from the centre a number may count as lying."""
    category_size: float
    """The length of a row's categories together, or of its being blank."""


@dataclass(frozen=True, eq=False)
class AttributePrior:
    """What one side's features say of the rating model's rows. The centred features multiply each matrix."""

    coefficients: np.ndarray
    """They give the features' part of the prior mean."""
    to_rows: np.ndarray
    """It gives the mean of a row that has no ratings. Its first row is the intercept."""
    covariance: np.ndarray
    """The covariance of such a row."""
    shifts: np.ndarray
    """The features' part of each row's prior mean."""


@dataclass(frozen=True, eq=False)
class Attributes:
    """What was learned from one side's table."""

    columns: tuple[FeatureColumn, ...]
    center: np.ndarray
    """The mean of each feature."""
    to_vectors: np.ndarray
    """From the centred features to the exposure vector of an id that has no ratings. Its first row is the intercept."""
    has: np.ndarray
    """Which features each row has, as `presence` packs them. A label is forgotten with the last row that has it."""
    prior: AttributePrior | None = None
    """Implicit feedback has none."""


@dataclass(frozen=True, eq=False)
class FeatureTable:
    """What `read_features` gives: ids in the first column, and numbers or text in the others."""

    frame: pl.DataFrame

    @property
    def ids(self) -> pl.Series:
        return self.frame.to_series(0)

    def of(self, ids: Ids) -> pl.DataFrame:
        """A row of attributes for each of `ids`, all blank where the table has none."""
        places, rows = ids.find(self.ids), np.full(len(ids), len(self.frame))
        rows[places[places >= 0]] = np.flatnonzero(places >= 0)
        cells = self.frame.drop(self.ids.name)
        return pl.concat([cells, cells.clear(1)])[rows]


def learn_columns(cells: pl.DataFrame) -> tuple[FeatureColumn, ...]:
    """A category is kept if rows share it, commonest first. Names and other one-off texts thus drop out."""
    numeric = [column for column in cells if column.dtype != pl.String and column.drop_nulls().n_unique() > 1]
    if 2 * len(numeric) > 4 * MAX_FEATURES:
        raise PmfkitError(f"the features have {len(numeric):,} numeric columns: the most is {2 * MAX_FEATURES}")
    columns = []
    for column in numeric:
        values = column.drop_nulls().to_numpy()
        clipped = np.clip(values, *np.quantile(values, [0.01, 0.99]))
        values = clipped if clipped.std() else values
        columns.append(
            FeatureColumn(column.name, float(values.mean()), float(values.std()), (), column.has_nulls(), **_SIZES)
        )
    counted = [
        (-count, column.name, tag)
        for column in cells.select(pl.col(pl.String))
        for tag, count in _tags(column)["tag"].value_counts().iter_rows()
        if 1 < count < len(cells)
    ]
    kept = sorted(counted)[: max(MAX_FEATURES - len(columns), 64)]
    for name in cells.columns:
        if tags := tuple(tag for _, own, tag in kept if own == name):
            columns.append(FeatureColumn(name, 0.0, 1.0, tags, False, **_SIZES))
    return tuple(columns)


def groups(columns: tuple[FeatureColumn, ...]) -> np.ndarray:
    """Which column each feature comes from."""
    return np.repeat(np.arange(len(columns)), [len(c.categories) or 1 + c.has_blanks for c in columns])


def encode(columns: tuple[FeatureColumn, ...], cells: pl.DataFrame) -> np.ndarray:
    """(rows, features) in float32. A blank, like a column that is not there, is an average cell."""
    parts = [np.empty((len(cells), 0))]
    for column in columns:
        if column.name not in cells.columns:
            raise PmfkitError(f"the features lack the column '{printable(column.name)}', which the model uses")
        series = cells[column.name]
        if column.categories:
            tags = _tags(series).filter(pl.col("tag").is_in(column.categories))
            part = np.zeros((len(cells), len(column.categories)), np.float32)
            part[tags["row"].to_numpy(), tags["tag"].cast(pl.Enum(column.categories)).to_physical().to_numpy()] = 1
            parts.append(column.category_size * part / np.sqrt(part.sum(axis=1, keepdims=True).clip(1)))
            continue
        numbers = series.cast(pl.Float64, strict=False)
        if numbers.null_count() > series.null_count():
            raise PmfkitError(f"the feature '{printable(column.name)}' held numbers in training, and now has text")
        values = (numbers.fill_null(column.center).to_numpy() - column.center) / column.spread
        parts.append(column.number_size * values.clip(-column.number_limit, column.number_limit)[:, None])
        if column.has_blanks:
            parts.append(column.category_size * series.is_null().to_numpy()[:, None])
    return np.hstack(parts, dtype=np.float32)


def presence(encoded: np.ndarray) -> np.ndarray:
    """For each row, a bit for each feature that says whether the row has it."""
    return np.packbits(encoded != 0, axis=1)


def with_unknown_row(table: np.ndarray) -> np.ndarray:
    """`table`, and then zeros for the row that stands for any unknown id."""
    return np.pad(table, ((0, 1), (0, 0)))


def without_unused_labels(known: Attributes) -> Attributes:
    """`known` without the categories that no row has, and without a column that is left with none."""
    has = np.unpackbits(known.has, axis=1, count=len(known.center))
    owners = groups(known.columns)
    is_label = np.array([bool(column.categories) for column in known.columns], bool)[owners]
    kept = has.any(axis=0) | ~is_label
    columns = tuple(
        dataclasses.replace(column, categories=tuple(itertools.compress(column.categories, kept[owners == place])))
        for place, column in enumerate(known.columns)
        if kept[owners == place].any()
    )
    with_intercept = np.append(True, kept)
    if prior := known.prior:
        prior = dataclasses.replace(prior, coefficients=prior.coefficients[kept], to_rows=prior.to_rows[with_intercept])
    return Attributes(columns, known.center[kept], known.to_vectors[with_intercept], presence(has[:, kept]), prior)


def of_vectors(cells: pl.DataFrame, vectors: np.ndarray) -> Attributes:
    """For implicit feedback, where the attributes predict only the exposure `vectors`."""
    columns = learn_columns(cells)
    encoded = encode(columns, cells)
    center = encoded.mean(axis=0, dtype=np.float64)
    to_vectors, _ = regression(encoded - center, vectors.astype(np.float64))
    return Attributes(columns, center, to_vectors, with_unknown_row(presence(encoded)))


def regression(inputs: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Ridge on centred inputs, at the penalty of least leave-one-out error: intercept and slopes, and that error."""
    mean = targets.mean(axis=0)
    left, values, right = np.linalg.svd(inputs, full_matrices=False)
    projected = left.T @ (targets - mean)

    def errors(ridge: float) -> np.ndarray:
        kept = values**2 / (values**2 + ridge)
        residuals = targets - mean - left @ (kept[:, None] * projected)
        return residuals / (1 - left**2 @ kept)[:, None]

    ridge = min(_RIDGES, key=lambda ridge: float(np.square(errors(ridge)).sum()))
    slopes, left_out = right.T @ ((values / (values**2 + ridge))[:, None] * projected), errors(ridge)
    return np.vstack([mean, slopes]), left_out.T @ left_out / len(targets)


def _tags(column: pl.Series) -> pl.DataFrame:
    """(row, tag) for each tag of each cell, whether it is written a|b or ['a', 'b']."""
    text = pl.col("tag").cast(pl.String)
    text = text if column.dtype == pl.String else text.str.strip_suffix(".0")
    listed = text.str.extract(r"^\[(.*)\]$").str.replace_all(",", "|")
    return (
        column.to_frame("tag")
        .with_row_index("row")
        .with_columns(pl.coalesce(listed, text).str.split("|").alias("tag"))
        .explode("tag")
        .with_columns(pl.col("tag").str.strip_chars(" '\""))
        .filter(pl.col("tag") != "")
        .unique()
    )
