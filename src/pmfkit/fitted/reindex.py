"""The same model over other sets of ids: more of them for an update or for side information, or fewer."""

import dataclasses

import numpy as np

from pmfkit.backends import ITEMS, SIDES, USERS
from pmfkit.data import Ids, Ratings, printable, read_features
from pmfkit.errors import PmfkitError
from pmfkit.fitted.lookup import NAMES
from pmfkit.fitted.state import Fitted
from pmfkit.inference.posterior import Posterior
from pmfkit.priors.attributes import FeatureTable, encode, presence
from pmfkit.priors.cold_start import matched_deviations

FeatureTables = tuple[FeatureTable | None, FeatureTable | None]


def reindexed(fitted: Fitted, ratings: Ratings) -> Fitted:
    """`fitted` over `ratings` and their ids, in new tables. An id that it lacks gets the unknown row."""
    ids = ratings.users, ratings.items
    sources = [np.append(fitted.indexes(side, ids[side].values), len(fitted.ids[side])) for side in SIDES]
    return Fitted(ratings, _taken(fitted, sources), fitted.training, threads=fitted.threads)


def _taken(fitted: Fitted, sources: list[np.ndarray]) -> Posterior:
    """The posterior of the rows at each side's `sources`, which end with its unknown row."""
    posterior = fitted.posterior
    rows, priors, vectors, attributes, drifts = [], [], [], [], []
    for side, source in enumerate(sources):
        prior, known = posterior.priors[side], posterior.attributes[side]
        rows.append(posterior.rows[side].take(source))
        vectors.append(_rows_or_zeros(fitted.vectors_so_far(side), source[:-1]))
        if prior.pooled is not None:
            prior = dataclasses.replace(prior, pooled=_rows_or_zeros(prior.pooled, sources[1 - side][:-1]))
        priors.append(prior)
        attributes.append(known and dataclasses.replace(known, shifts=known.shifts[source], has=known.has[source]))
        drifts.append((drift := posterior.drifts[side]) and dataclasses.replace(drift, present=drift.present[source]))
    return dataclasses.replace(
        posterior,
        rows=(rows[USERS], rows[ITEMS]),
        priors=(priors[USERS], priors[ITEMS]),
        drifts=(drifts[USERS], drifts[ITEMS]),
        attributes=(attributes[USERS], attributes[ITEMS]),
        exposure=posterior.exposure
        and dataclasses.replace(posterior.exposure, vectors=(vectors[USERS], vectors[ITEMS])),
        relevance=posterior.relevance and posterior.relevance.reindexed(sources[ITEMS][:-1]),
        axes=fitted.axes,
        likelihood=fitted.likelihood.of_users(sources[USERS]),
    )


def _rows_or_zeros(table: np.ndarray, indexes: np.ndarray) -> np.ndarray:
    rows = np.zeros((len(indexes), *table.shape[1:]), table.dtype)
    rows[indexes < len(table)] = table[indexes[indexes < len(table)]]
    return rows


def feature_tables(ids: tuple[Ids, Ids], user_features: object, item_features: object, joined: bool) -> FeatureTables:
    """If they are to be `joined` to `ids`, sharing none is surely a mistake."""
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
    """`fitted` over `ratings` and the ids of `tables`. A new id's row comes from its attributes, or is unknown."""
    users, items = (
        ids.union(Ids.of(table.ids)) if table else ids
        for ids, table in zip((ratings.users, ratings.items), tables, strict=True)
    )
    if users is not ratings.users or items is not ratings.items:
        ratings = ratings.under(users, items)
    wider = reindexed(fitted, ratings)
    for side, table in enumerate(tables):
        if table:
            counts = np.append(fitted.counts[side], 0)[fitted.indexes(side, wider.ids[side].values)]
            _place(wider, side, table, np.intersect1d(wider.ids[side].find(table.ids), np.flatnonzero(counts == 0)))
    return wider


def _place(fitted: Fitted, side: int, table: FeatureTable, cold: np.ndarray) -> None:
    """Cold start: fill the `cold` rows of a model that is still being built from their attributes."""
    if (known := fitted.posterior.attributes[side]) is None:
        raise PmfkitError(f"the model was fitted without {NAMES[side]} features: fit it again with them")
    rows, size = fitted.posterior.rows[side], len(known.covariance)
    encoded = encode(known.columns, table.of(fitted.ids[side])[cold])
    known.has[cold] = presence(encoded)
    encoded = encoded - known.center
    fitted.exposure.vectors[side][cold] = known.to_vectors[0] + encoded @ known.to_vectors[1:]
    if not fitted.has_ratings:
        return
    means = known.to_rows[0] + encoded @ known.to_rows[1:]
    rows.means[cold, :size], known.shifts[cold] = means, encoded @ known.coefficients
    rows.draws[cold, :size] = means[:, :, None] + matched_deviations(known.covariance, rows.draws.shape[2], side)
