"""A new model from an old one and more ratings, at a small share of the cost of fitting."""

import dataclasses
import enum

import numpy as np

from pmfkit.backends import ITEMS, SIDES, USERS
from pmfkit.data import Ratings
from pmfkit.data.declarations import DECLARATIONS
from pmfkit.errors import PmfkitError, warn
from pmfkit.fitted.reindex import FeatureTables, widened
from pmfkit.fitted.state import Fitted
from pmfkit.inference.posterior import Rows
from pmfkit.io.options import option
from pmfkit.io.terminal import counted
from pmfkit.likelihoods.base import Likelihood
from pmfkit.likelihoods.outliers import outlier_note
from pmfkit.online import retries
from pmfkit.online.exposure_change import moved_vectors
from pmfkit.online.fold_in import fold_in
from pmfkit.online.histories import Histories
from pmfkit.ranking import exposure
from pmfkit.ranking.ranker import passes_power

_MUCH_GROWTH = 1.2  # A row whose count grows by more than this has a narrower posterior, and gets new draws.
_ROUNDS = 4  # New users and new items that rate each other are solved in turns, this many times.


class _Change(enum.IntEnum):
    """What an update does to a row."""

    NEW = 0
    """Much of its history is new."""
    STALE = 1
    """Its draws no longer fit its history."""
    NUDGED = 2
    """It has gained so few ratings that only its mean moves."""


def updated(old: Fitted, newer: Ratings | None, tables: FeatureTables, threads: int) -> Fitted:
    """Return `old` with the `newer` ratings folded in, and with the ids of `tables` placed by their features."""
    if newer is None or not (newer or newer.returns):
        return widened(old, old.ratings, tables)
    newer, training = retries.unseen(old, newer)
    if newer is None:
        return widened(old, old.ratings, tables)
    return dataclasses.replace(recounted(_folded(old, newer, tables, threads), threads), training=training)


def _folded(old: Fitted, newer: Ratings, tables: FeatureTables, threads: int) -> Fitted:
    """Return `old` with the `newer` ratings merged in, and the rows that they touch solved again."""
    older, newer = _with_same_columns(old, newer)
    base = widened(old, _merged(older, newer), tables)
    rating_model, exposure_model = base.parts.rating_model, base.parts.exposure
    if rating_model:  # `base` keeps the rows as they were, and these copies move.
        users, items = (Rows(own.means.copy(), own.draws, own.noise.copy()) for own in rating_model.rows)
        likelihood = _covering(rating_model.likelihood, newer)
        rating_model = dataclasses.replace(rating_model, rows=(users, items), likelihood=likelihood)
    vectors = base.vectors_so_far(USERS).copy(), base.vectors_so_far(ITEMS).copy()
    jobs = _jobs(older, base, newer, threads)
    for change, histories in jobs:
        side = histories.side
        redraw = change != _Change.NUDGED
        before, after = moved_vectors(base, histories, vectors[1 - side], threads)
        vectors[side][histories.rows] = after
        if rating_model:
            moved = fold_in(base, histories, rating_model.rows[1 - side], before, after, redraw, threads)
            rating_model.rows[side].put(histories.rows, moved)
    for _, histories in set(jobs):
        if rating_model and (drift := rating_model.drifts[histories.side]):
            # New ratings dilute the part of a bias that is drift.
            drift.present[histories.rows] *= ~histories.afresh * histories.old_counts / histories.counts.clip(1)
    return base.with_parts(
        rating_model=rating_model, exposure=exposure_model and dataclasses.replace(exposure_model, vectors=vectors)
    )


def recounted(fitted: Fitted, threads: int) -> Fitted:
    """Bring the exposure model's precisions and the ranker up to date with the ratings, if they have been fitted."""
    exposure_model, ranker = fitted.parts.exposure, fitted.parts.ranker
    if exposure_model is not None:
        exposure_model = exposure.with_vectors(exposure_model, exposure_model.vectors, fitted.counts, threads)
    if ranker is not None:
        users = len(fitted.ids[USERS])
        sample = fitted.history(np.arange(0, users, ranker.stride))
        ranker = ranker.updated(sample, fitted.counts[ITEMS], users, threads)
    return fitted.with_parts(exposure=exposure_model, ranker=ranker)


def _with_same_columns(old: Fitted, newer: Ratings) -> tuple[Ratings, Ratings]:
    """Return the model's ratings, given every column that the `newer` ones have, and then the `newer` ones.

    A rating that comes with no weight gets the weight that the model took for typical.
    """
    older = old.ratings
    if older.weights is not None or newer.weights is not None:
        older, newer = (part.filled(weight=old.scale.weight) for part in (older, newer))
    return older.with_columns_of(newer), newer


def _merged(older: Ratings, newer: Ratings) -> Ratings:
    """Merge the ratings, and warn of newer ones that an old rating with a later time overrules.

    An id stays in the result even if returns take back all that it had.
    """
    if not (merged := older.merged(newer)):
        raise PmfkitError("these returns take back all that the model has, which would leave nothing to go on")
    if not (newer.implicit or newer.averaged) and (stale := _overruled(merged, newer)):
        warn(
            f"the model has a later rating of the same pair for {counted(stale, 'new rating')}, and keeps its own. "
            f"To overwrite regardless, read the new ratings with {option('time', 'none')}"
        )
    return merged.under(merged.users.union(older.users), merged.items.union(older.items)) if newer.returns else merged


def _overruled(merged: Ratings, newer: Ratings) -> int:
    """Count the `newer` ratings whose pair has another value or another bound in `merged`."""
    places = merged.places_of(newer)[0]
    kept_bounds = 0 if merged.bounds is None else merged.bounds[places]
    new_bounds = 0 if newer.bounds is None else newer.bounds
    return int(((merged.values[places] != newer.values) | (kept_bounds != new_bounds)).sum())


def _covering(likelihood: Likelihood, newer: Ratings) -> Likelihood:
    """Return the likelihood with its scale widened to hold `newer`. Warn if it widens, or if any are outliers."""
    old = likelihood.scale
    scale = old.covering(newer.values, newer.bounds)
    if scale != old:
        warn(
            f"the new ratings widen the scale from {old.low:g} to {old.high:g}: "
            f"it is now {scale.low:g} to {scale.high:g}"
        )
    if note := outlier_note(scale, newer.values, newer.bounds):
        warn(note)
    return dataclasses.replace(likelihood, scale=scale)


def _differ(older: Ratings, before: np.ndarray, merged: Ratings, now: np.ndarray) -> np.ndarray:
    """Return whether each rating at `before` differs from the one at `now`, in anything that the factors depend on."""
    differs = older.values[before] != merged.values[now]
    older, merged = older.with_columns_of(merged), merged.with_columns_of(older)
    for name, column in merged.columns.items():
        if DECLARATIONS[name].moves_factors:
            differs |= older.columns[name][before].differs_from(column[now])
    return np.asarray(differs)


def _jobs(older: Ratings, base: Fitted, newer: Ratings, threads: int) -> list[tuple[_Change, Histories]]:
    """Group the rows that `newer` touches by side and kind of change, in the order in which to fold them in.

    `base` has the merged ratings, and `older` are those from before.
    """
    ratings = base.ratings
    before, was_rated = older.places_of(newer)
    now, _ = ratings.places_of(newer)
    differs = _differ(older, before[was_rated], ratings, now[was_rated])

    # Each of these has the users' indexes of some ratings, and then their items'.
    pairs = [ratings.offsets.searchsorted(now, "right") - 1, ratings.item_index[now]]
    added = [index[~was_rated] for index in pairs]
    altered = [index[was_rated][differs] for index in pairs]
    if returns := newer.returns:
        returned = returns.to_frame().filter(older.places_of(returns)[1])
        altered = [np.append(altered[side], base.ids[side].find(returned[:, side])) for side in SIDES]

    matrices = ratings.by_user, ratings.by_user.transposed(threads)
    is_in_new_row, jobs = [], []
    for side in SIDES:
        changed = np.bincount(altered[side], minlength=len(base.ids[side])) > 0
        changes = _changes(base.counts[side], added[side], changed)
        is_in_new_row.append(changes[added[side]] == _Change.NEW)
        for change in np.unique(changes[changes >= 0]):
            rows = np.flatnonzero(changes == change)
            matrix = matrices[side].take(rows)
            is_theirs = changes[added[side]] == change
            places, _ = matrix.places(rows.searchsorted(added[side][is_theirs]), added[1 - side][is_theirs])
            jobs.append((_Change(change), Histories(side, rows, matrix, np.sort(places), changed[rows])))
    # New rows go first, so that known rows meet them and not the prior. If they rate each other, that takes turns.
    rounds = _ROUNDS if (is_in_new_row[USERS] & is_in_new_row[ITEMS]).any() else 1
    return [job for job in jobs if job[0] == _Change.NEW] * rounds + [job for job in jobs if job[0] != _Change.NEW]


def _changes(counts: np.ndarray, added: np.ndarray, changed: np.ndarray) -> np.ndarray:
    """Return each row's `_Change`, or -1 if it is untouched.

    `counts` are the rows' counts after the update, `added` has the row of each new rating, and `changed` is a mask of
    the rows in which an old rating changed.
    """
    before = counts - np.bincount(added, minlength=len(counts))
    stale = changed | passes_power(before, counts, _MUCH_GROWTH)
    return np.select([counts > _MUCH_GROWTH * before, stale, counts > before], list(_Change), -1)
