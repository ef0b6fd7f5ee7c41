"""All that a model knows, by index, and what is derived from that on first use."""

import contextlib
import dataclasses
import functools
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from pmfkit.backends import ITEMS, SIDES, USERS, Backend
from pmfkit.backends.cpu import CpuBackend
from pmfkit.data import Ids, Ratings
from pmfkit.data.clock import blanks_first
from pmfkit.data.sparse import Sparse, offsets_of, stretches
from pmfkit.errors import PmfkitError
from pmfkit.fitted.axes import principal_axes
from pmfkit.inference.posterior import Axes, Census, Parts, RatingModel, Training
from pmfkit.io.options import option
from pmfkit.likelihoods.base import Likelihood
from pmfkit.likelihoods.levels import levels_of
from pmfkit.likelihoods.scale import Scale
from pmfkit.ranking import exposure
from pmfkit.ranking.exposure import Exposure
from pmfkit.ranking.fitting import fit_ranker
from pmfkit.ranking.history import History, entries_of
from pmfkit.ranking.ranker import Ranker
from pmfkit.threads import serial_blas, thread_count

_UNDECIDED = 0.4
"""A rating is plainly a like or a dislike once it is this many standard deviations from the mean, or halfway to an end
of the scale. Among five stars that is just under half a star, the finest step in which people give an opinion."""


def no_ratings_error() -> PmfkitError:
    """The error for a call that needs predicted ratings, on a model of implicit feedback."""
    return PmfkitError(
        "this model was fitted to clicks or counts, so it can recommend by relevance but has no ratings to predict: "
        f"to predict the values, zeros included, read them with {option('implicit', False)} and fit again"
    )


@dataclass(frozen=True, eq=False)
class Fitted:
    """A fitted model as the layers below `Model` see it: its ratings, its parts and the record of its training."""

    ratings: Ratings
    parts: Parts
    training: Training
    census: Census | None = None
    """A few totals that stand in for the users and their ratings, if those have been left out."""
    checksum: str | None = None
    """The SHA-256 of the file that it was loaded from, if any."""
    threads: int | None = None
    """The number of threads that `fit` was given, for the parts that are fitted on demand."""
    _lock: threading.RLock = dataclasses.field(default_factory=threading.RLock, init=False, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle what it was made from, without its lock or what it has derived."""
        return Fitted, (self.ratings, self.parts, self.training, self.census, self.checksum, self.threads)

    @property
    def ids(self) -> tuple[Ids, Ids]:
        return self.ratings.users, self.ratings.items

    @property
    def rating_model(self) -> RatingModel:
        """What predicts ratings. Asking a model of implicit feedback for it is the user's error."""
        if self.parts.rating_model is None:
            raise no_ratings_error()
        return self.parts.rating_model

    @property
    def likelihood(self) -> Likelihood:
        return self.rating_model.likelihood

    @property
    def scale(self) -> Scale:
        return self.parts.scale

    @property
    def has_ratings(self) -> bool:
        """Whether the model predicts ratings, which a model of implicit feedback does not."""
        return self.parts.rating_model is not None

    def with_parts(self, **parts: Any) -> Fitted:
        """Return this model with some of its parts replaced."""
        return dataclasses.replace(self, parts=dataclasses.replace(self.parts, **parts))

    def with_users(self) -> Fitted:
        """Return this model, or raise an error if it was saved without its users."""
        if self.census:
            raise PmfkitError(
                "this model was saved with users=False, so it has no users or ratings: it serves only visitors "
                "(recommend_for, predict_for, explain_for) and similar items. Use the whole model"
            )
        return self

    def factors(self, side: int) -> np.ndarray:
        """Return each id's factors and then its bias. For implicit feedback, they are its exposure vector and a 0."""
        if self.has_ratings:
            return self.rating_model.rows[side].means[:-1]
        return np.pad(self.exposure.vectors[side], ((0, 0), (0, 1)))

    @functools.cached_property
    def axes(self) -> Axes:
        """The axes on which the factors are shown. They are found once, so that an update does not turn them."""
        if self.parts.axes is not None:
            return self.parts.axes
        with serial_blas():
            return principal_axes([self.factors(side)[:, :-1] for side in SIDES], self.parts.rating_model)

    def interactions(self, matrix: Sparse) -> Sparse:
        """Return the ratings as weighted interactions, which the exposure model and the ranking terms take."""
        matrix = dataclasses.replace(matrix, weights=self.scale.relative(matrix.weights))
        return exposure.interactions(matrix, self.exposure.count_unit if self.ratings.implicit else None)

    def approvals(self, values: np.ndarray) -> np.ndarray:
        """Return how far each of these ratings says that its item is liked, from 0 to 1. The mean rating says ½."""
        if not self.has_ratings:
            return np.ones(len(values), np.float32)
        scale = self.scale
        mean, low, high = scale.warped(np.array([scale.mean, scale.low, scale.high]))
        below, above = np.clip([(mean - low) / 2, (high - mean) / 2], 0, _UNDECIDED * scale.unit)
        return np.interp(scale.warped(values), [mean - below, mean, mean + above], [0, 0.5, 1]).astype(np.float32)

    def history(self, users: np.ndarray) -> History:
        """Return the training interactions of the users at these indexes. The unknown user has none."""
        ratings = self.ratings
        offsets, places = entries_of(ratings.offsets, users)
        weights = None if ratings.weights is None else ratings.weights[places]
        times = blanks_first(ratings.columns["time"][places]) if "time" in ratings.columns else None
        matrix = Sparse(offsets, ratings.item_index[places], ratings.values[places], weights, len(ratings.items))
        return History(self.interactions(matrix), matrix.values, times)

    def places_of(self, side: int, rows: np.ndarray) -> Sparse:
        """Return the ratings of these rows of one side, each with its place among all ratings as its value."""
        if side != USERS:
            return self._by_item.take(rows)
        ratings = self.ratings
        starts = ratings.offsets[rows]
        counts = ratings.offsets[rows + 1] - starts
        places = stretches(starts, counts)
        return Sparse(offsets_of(counts), ratings.item_index[places], places, None, len(ratings.items))

    def ratings_at(self, places: Sparse) -> Sparse:
        """Return a matrix from `places_of` with the ratings' own values, weights, bounds and replicates."""
        return self.ratings.by_user.entries_at(places)

    def indexes(self, side: int, ids: pl.Series) -> np.ndarray:
        """Return the row index of each id. An unknown id gets the last row, which stands for all such ids."""
        found = self.ids[side].find(ids)
        return np.where(found < 0, np.int32(len(self.ids[side])), found)

    @functools.cached_property
    def counts(self) -> tuple[np.ndarray, np.ndarray]:
        """The number of ratings that each user has, and that each item has."""
        users = np.diff(self.ratings.offsets)
        items = self.ranker.counts if self.census else self.ratings.by_user.column_counts()
        return users, items

    @functools.cached_property
    def unbounded(self) -> list[np.ndarray] | None:
        """For each side, which of the scale's ends each row has passed. It is None if no rating is past either."""
        ratings = self.ratings
        if not len(ratings) or not self.likelihood.past_the_ends(np.array(Scale().range_of(ratings.values))).any():
            return None
        indexes = ratings.user_index, ratings.item_index
        return [self.likelihood.unbounded(ratings.values, indexes[side], len(self.ids[side]) + 1) for side in SIDES]

    @functools.cached_property
    def _by_item(self) -> Sparse:
        """A row for each item, whose entries are its users and whose values are those ratings' places."""
        places = np.arange(len(self.ratings), dtype=np.int32 if len(self.ratings) < 2**31 else np.int64)
        return self.ratings.by_user.with_just(places).transposed(thread_count(None))

    @functools.cached_property
    def mean_squares(self) -> list[np.ndarray]:
        """For each side, the mean square of each factor, and then the 1 that multiplies the other side's bias."""
        some = [rows.means[:: 1 + len(rows.means) // 2000, :-1] for rows in self.rating_model.rows]
        users, items = (np.append(np.square(factors).mean(axis=0), 1).astype(np.float32) for factors in some)
        kept = self.census.user_mean_squares if self.census else None
        return [users if kept is None else kept, items]

    @functools.cached_property
    def levels(self) -> np.ndarray | None:
        """The distinct values of the ratings, or None if there are many."""
        return levels_of(self.ratings.values)

    @functools.cached_property
    def usual_levels(self) -> np.ndarray | None:
        """The distinct values of the ratings that are not outliers, or None if there are many."""
        return self.census.levels if self.census else levels_of(self.ratings.values, self.scale.usual)

    @property
    def exposure(self) -> Exposure:
        """The exposure model. Unless the method fitted it, it is fitted when it is first needed."""
        if self.parts.exposure is None:
            with self._fitting():
                self._keep(exposure=self.parts.exposure or exposure.fit_exposure(self._backend(), self.training.seed))
        assert self.parts.exposure is not None
        return self.parts.exposure

    @property
    def ranker(self) -> Ranker:
        """The ranker: the ranking terms and their blends. It is fitted when it is first needed."""
        if self.parts.ranker is None:
            with self._fitting():
                self._keep(ranker=self.parts.ranker or self.fit_ranker())
        assert self.parts.ranker is not None
        return self.parts.ranker

    def vectors_so_far(self, side: int) -> np.ndarray:
        """Return the side's exposure vectors without fitting them. They have no columns if they are not fitted."""
        if self.parts.exposure is None:
            return np.empty((len(self.ids[side]), 0), np.float32)
        return self.parts.exposure.vectors[side]

    def fit_ranker(self, backend: Backend | None = None, support: int = 1) -> Ranker:
        """Fit a new ranker to these ratings, on a `backend` that holds them already if there is one.

        Ids that have no ratings, such as those that features placed, join it afterwards: they have nothing to teach it.
        """
        is_rated = [counts > 0 for counts in self.counts]
        if not all(mask.all() for mask in is_rated):
            users, items = (self.exposure.vectors[side][is_rated[side]] for side in SIDES)
            rated = dataclasses.replace(self, ratings=self.ratings.without_unrated_ids())
            rated = rated.with_parts(exposure=dataclasses.replace(self.exposure, vectors=(users, items)))
            return rated.fit_ranker(support=support).reindexed(rated.indexes(ITEMS, self.ids[ITEMS].values))
        cold_users = self.parts.attributes[USERS] is not None
        backend = backend or self._backend()
        with serial_blas():
            return fit_ranker(self.history, self.exposure, backend, self.training.seed, cold_users, support)

    @contextlib.contextmanager
    def _fitting(self) -> Iterator[None]:
        """Hold the lock while a part is fitted on demand, so that threads that ask at once wait for one fit."""
        with self._lock, serial_blas():
            yield

    def _keep(self, **parts: Any) -> None:
        """Add parts that were fitted on demand. It is the one change that a model undergoes."""
        object.__setattr__(self, "parts", dataclasses.replace(self.parts, **parts))

    def _backend(self) -> CpuBackend:
        return CpuBackend(self.interactions(self.ratings.by_user), thread_count(self.threads))
