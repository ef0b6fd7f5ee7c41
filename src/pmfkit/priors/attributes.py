"""Side information: an ordinary table of numbers, categories and tag lists, as features of the prior mean."""

import dataclasses
import itertools
from dataclasses import dataclass

import numpy as np
import polars as pl

from pmfkit.data import Ids, printable
from pmfkit.errors import PmfkitError

MAX_FEATURES = 384

_FEWEST_CATEGORIES = 64  # There is room for so many, however many numeric columns there are.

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
    """What the features say of the rating model's rows. Implicit feedback has no such rows."""


@dataclass(frozen=True, eq=False)
class FeatureTable:
    """What `read_features` gives: ids in the first column, and numbers or text in the others."""

    frame: pl.DataFrame

    @property
    def ids(self) -> pl.Series:
        return self.frame.to_series(0)

    def of(self, ids: Ids) -> pl.DataFrame:
        """A row of attributes for each of `ids`, all blank where the table has none."""
        places = ids.find(self.ids)
        rows = np.full(len(ids), len(self.frame))  # That is the blank row that is put after the table's own.
        rows[places[places >= 0]] = np.flatnonzero(places >= 0)
        cells = self.frame.drop(self.ids.name)
        return pl.concat([cells, cells.clear(1)])[rows]


def learn_columns(cells: pl.DataFrame) -> tuple[FeatureColumn, ...]:
    """How to encode each usable column of `cells`. The numeric columns come first."""
    numeric = [column for column in cells if column.dtype != pl.String and column.drop_nulls().n_unique() > 1]
    if 2 * len(numeric) > 4 * MAX_FEATURES:
        raise PmfkitError(f"the features have {len(numeric):,} numeric columns: the most is {2 * MAX_FEATURES}")
    most_categories = max(MAX_FEATURES - len(numeric), _FEWEST_CATEGORIES)
    return (*map(_numeric_column, numeric), *_category_columns(cells, most_categories))


def _numeric_column(column: pl.Series) -> FeatureColumn:
    """The centre and the spread are those of the values clipped to their middle 98%, unless that leaves no spread."""
    values = column.drop_nulls().to_numpy()
    clipped = np.clip(values, *np.quantile(values, [0.01, 0.99]))
    values = clipped if clipped.std() else values
    return FeatureColumn(column.name, float(values.mean()), float(values.std()), (), column.has_nulls(), **_SIZES)


def _category_columns(cells: pl.DataFrame, most: int) -> list[FeatureColumn]:
    """The text columns, with the `most` commonest of their categories that some rows share and not all.

    Names and other one-off texts thus drop out.
    """
    counted = [
        (-count, column.name, tag)
        for column in cells.select(pl.col(pl.String))
        for tag, count in _tags(column)["tag"].value_counts().iter_rows()
        if 1 < count < len(cells)
    ]
    kept, columns = sorted(counted)[:most], []
    for name in cells.columns:
        if tags := tuple(tag for _, own, tag in kept if own == name):
            columns.append(FeatureColumn(name, 0.0, 1.0, tags, False, **_SIZES))
    return columns


def groups(columns: tuple[FeatureColumn, ...]) -> np.ndarray:
    """For each feature, the place in `columns` of the column that it comes from."""
    widths = [len(column.categories) or 1 + column.has_blanks for column in columns]
    return np.repeat(np.arange(len(columns)), widths)


def encode(columns: tuple[FeatureColumn, ...], cells: pl.DataFrame) -> np.ndarray:
    """The uncentred features of `cells`, as (rows, features) in float32."""
    parts = [np.empty((len(cells), 0))]
    for column in columns:
        if column.name not in cells.columns:
            raise PmfkitError(f"the features lack the column '{printable(column.name)}', which the model uses")
        encoder = _encode_categories if column.categories else _encode_numbers
        parts.append(encoder(column, cells[column.name]))
    return np.hstack(parts, dtype=np.float32)


def _encode_categories(column: FeatureColumn, series: pl.Series) -> np.ndarray:
    """A feature for each category. A row's features have the same length however many categories it has, if any."""
    tags = _tags(series).filter(pl.col("tag").is_in(column.categories))
    places = tags["tag"].cast(pl.Enum(column.categories)).to_physical()
    has = np.zeros((len(series), len(column.categories)), np.float32)
    has[tags["row"].to_numpy(), places.to_numpy()] = 1
    return column.category_size * has / np.sqrt(has.sum(axis=1, keepdims=True).clip(1))


def _encode_numbers(column: FeatureColumn, series: pl.Series) -> np.ndarray:
    """The standardised numbers, with a blank as average. If training had blanks, a second feature marks them."""
    numbers = series.cast(pl.Float64, strict=False)
    if numbers.null_count() > series.null_count():
        raise PmfkitError(f"the feature '{printable(column.name)}' held numbers in training, and now has text")
    standardized = (numbers.fill_null(column.center).to_numpy() - column.center) / column.spread
    features = [column.number_size * standardized.clip(-column.number_limit, column.number_limit)]
    if column.has_blanks:
        features.append(column.category_size * series.is_null().to_numpy())
    return np.column_stack(features)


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
    """Learn how to encode `cells`, and how they predict the exposure `vectors`. The result has no `prior` yet."""
    columns = learn_columns(cells)
    encoded = encode(columns, cells)
    center = encoded.mean(axis=0, dtype=np.float64)
    to_vectors, _ = regression(encoded - center, vectors.astype(np.float64))
    return Attributes(columns, center, to_vectors, with_unknown_row(presence(encoded)))


def regression(inputs: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Ridge regression of `targets` on centred `inputs`, at the penalty with the least leave-one-out error.

    Returns the coefficients, whose first row is the intercept, and the covariance of the leave-one-out errors.
    """
    mean = targets.mean(axis=0)
    left, values, right = np.linalg.svd(inputs, full_matrices=False)
    projected = left.T @ (targets - mean)

    def leave_one_out_errors(ridge: float) -> np.ndarray:
        kept = values**2 / (values**2 + ridge)
        residuals = targets - mean - left @ (kept[:, None] * projected)
        leverages = left**2 @ kept
        return residuals / (1 - leverages)[:, None]

    best = min(_RIDGES, key=lambda ridge: float(np.square(leave_one_out_errors(ridge)).sum()))
    slopes = right.T @ ((values / (values**2 + best))[:, None] * projected)
    errors = leave_one_out_errors(best)
    return np.vstack([mean, slopes]), errors.T @ errors / len(targets)


def _tags(column: pl.Series) -> pl.DataFrame:
    """A frame with a (row, tag) for each tag of each cell, whether it is written a|b or ['a', 'b']."""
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
