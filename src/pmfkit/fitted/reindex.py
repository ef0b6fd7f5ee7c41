"""The same model over other sets of ids: more of them for an update or for side information, or fewer."""

import dataclasses

import numpy as np

from pmfkit.backends import ITEMS, SIDES, USERS
from pmfkit.data import Ids, Ratings, printable, read_features
from pmfkit.errors import PmfkitError
from pmfkit.fitted.lookup import NAMES
from pmfkit.fitted.state import Fitted
from pmfkit.inference.posterior import RatingModel
from pmfkit.priors.attributes import Attributes, FeatureTable, encode, presence
from pmfkit.priors.cold_start import matched_deviations

FeatureTables = tuple[FeatureTable | None, FeatureTable | None]


def reindexed(fitted: Fitted, ratings: Ratings) -> Fitted:
    """Return a copy of `fitted` over `ratings` and their ids. An id that it lacks gets the unknown row's values."""
    ids = ratings.users, ratings.items
    sources = [np.append(fitted.indexes(side, ids[side].values), len(fitted.ids[side])) for side in SIDES]
    parts = fitted.parts
    users, items = (_rows_or_zeros(fitted.vectors_so_far(side), sources[side][:-1]) for side in SIDES)
    of_users, of_items = (known and _attributes_of(known, sources[side]) for side, known in enumerate(parts.attributes))
    parts = dataclasses.replace(
        parts,
        rating_model=parts.rating_model and _rating_model_of(parts.rating_model, sources),
        exposure=parts.exposure and dataclasses.replace(parts.exposure, vectors=(users, items)),
        ranker=parts.ranker and parts.ranker.reindexed(sources[ITEMS][:-1]),
        attributes=(of_users, of_items),
        axes=fitted.axes,
    )
    return Fitted(ratings, parts, fitted.training, threads=fitted.threads)


def _rating_model_of(whole: RatingModel, sources: list[np.ndarray]) -> RatingModel:
    """Return the rating model of the rows at each side's `sources`, which end with its unknown row."""
    rows, priors, drifts = [], [], []
    for side, source in enumerate(sources):
        prior, drift = whole.priors[side], whole.drifts[side]
        if prior.pooled is not None:
            prior = dataclasses.replace(prior, pooled=_rows_or_zeros(prior.pooled, sources[1 - side][:-1]))
        rows.append(whole.rows[side].take(source))
        priors.append(prior)
        drifts.append(drift and dataclasses.replace(drift, present=drift.present[source]))
    return dataclasses.replace(
        whole,
        rows=(rows[USERS], rows[ITEMS]),
        priors=(priors[USERS], priors[ITEMS]),
        drifts=(drifts[USERS], drifts[ITEMS]),
        likelihood=whole.likelihood.of_users(sources[USERS]),
    )


def _attributes_of(whole: Attributes, source: np.ndarray) -> Attributes:
    """Return the attributes of the rows at `source`."""
    prior = whole.prior and dataclasses.replace(whole.prior, shifts=whole.prior.shifts[source])
    return dataclasses.replace(whole, has=whole.has[source], prior=prior)


def _rows_or_zeros(table: np.ndarray, indexes: np.ndarray) -> np.ndarray:
    """Return the table's rows at `indexes`, with zeros for an index past its end."""
    rows = np.zeros((len(indexes), *table.shape[1:]), table.dtype)
    rows[indexes < len(table)] = table[indexes[indexes < len(table)]]
    return rows


def feature_tables(ids: tuple[Ids, Ids], user_features: object, item_features: object, joined: bool) -> FeatureTables:
    """Read each side's features, if it has any. If they are to be `joined` to `ids`, sharing none is an error."""
    users, items = (
        None if source is None else FeatureTable(read_features(source, side=name))
        for source, name in zip((user_features, item_features), NAMES, strict=True)
    )
    for table, own, name in zip((users, items), ids, NAMES, strict=True):
        if joined and table and own.find(table.ids).max(initial=-1) < 0:
            raise PmfkitError(
                f"no id in the {name} features' column '{printable(table.ids.name)}' is a rated {name}, "
                f"such as '{printable(own.values[0])}'"
            )
    return users, items


def widened(fitted: Fitted, ratings: Ratings, tables: FeatureTables) -> Fitted:
    """Return a copy of `fitted` over `ratings` and the ids of `tables`.

    An id that is in a table and had no ratings gets its row from its features. Any other new id gets the unknown row's
    values.
    """
    users, items = (
        ids.union(Ids.of(table.ids)) if table else ids
        for ids, table in zip((ratings.users, ratings.items), tables, strict=True)
    )
    if users is not ratings.users or items is not ratings.items:
        ratings = ratings.under(users, items)
    wider = reindexed(fitted, ratings)
    for side, table in enumerate(tables):
        if table:
            old_counts = np.append(fitted.counts[side], 0)[fitted.indexes(side, wider.ids[side].values)]
            cold = np.intersect1d(wider.ids[side].find(table.ids), np.flatnonzero(old_counts == 0))
            _place(wider, side, table, cold)
    return wider


def _place(fitted: Fitted, side: int, table: FeatureTable, cold: np.ndarray) -> None:
    """Set the `cold` rows and exposure vectors from their features, in place, in a model that is still being built."""
    if (known := fitted.parts.attributes[side]) is None:
        raise PmfkitError(f"the model was fitted without {NAMES[side]} features: fit it again with them")
    encoded = encode(known.columns, table.of(fitted.ids[side])[cold])
    known.has[cold] = presence(encoded)
    encoded = encoded - known.center
    fitted.exposure.vectors[side][cold] = known.to_vectors[0] + encoded @ known.to_vectors[1:]
    if prior := known.prior:
        rows = fitted.rating_model.rows[side]
        size = len(prior.covariance)
        means = prior.to_rows[0] + encoded @ prior.to_rows[1:]
        rows.means[cold, :size] = means
        prior.shifts[cold] = encoded @ prior.coefficients
        rows.draws[cold, :size] = means[:, :, None] + matched_deviations(prior.covariance, rows.draws.shape[2], side)
