"""The public face of a fitted model: the user's ids in, Polars frames out."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from pmfkit import checks
from pmfkit.backends import ITEMS, USERS
from pmfkit.data import Ratings, read_ratings
from pmfkit.data.ids import taken
from pmfkit.data.sparse import Sparse
from pmfkit.errors import PmfkitError
from pmfkit.fitted import lookup, predict
from pmfkit.fitted.reindex import feature_tables
from pmfkit.fitted.state import Fitted, no_ratings_error
from pmfkit.inference.options import Method
from pmfkit.inference.posterior import Step
from pmfkit.io.files import AnyPath
from pmfkit.lists import pairs
from pmfkit.lists.audience import Audience
from pmfkit.lists.candidates import Limits
from pmfkit.lists.listing import Lister
from pmfkit.lists.options import ListOptions, Order
from pmfkit.lists.similar import Similarity
from pmfkit.online import fold_in, privacy
from pmfkit.online.update import updated
from pmfkit.persistence import model_file
from pmfkit.persistence.packing import PackedRatings
from pmfkit.persistence.schema import ModelFile
from pmfkit.prediction import draws, explain
from pmfkit.prediction.probabilities import Rounding
from pmfkit.summary import Summary, summarize
from pmfkit.temporal.effects import TimeEffects, asked_times
from pmfkit.threads import blocks, check_not_forked, serial_blas, thread_count

_ROWS_PER_BATCH = 200_000
_CANDIDATES_PER_ROW = 5  # In the size of a batch, scoring this many candidates counts as one row of the answer.


class Model:
    """A fitted model. `pmfkit.fit` and `pmfkit.load` make one; nothing changes it, so threads may share it.

    Wherever ids are taken, one id or any sequence of them will do. The model keeps its training ratings.
    """

    def __init__(self, fitted: Fitted) -> None:
        self._fitted = fitted

    @property
    def fitted(self) -> Fitted:
        """The arrays behind the model, for pmfkit's own layers. They are not a stable interface."""
        check_not_forked()
        return self._fitted

    def __repr__(self) -> str:
        return f"Model({self.method.name}, fitted to {self.fitted.ratings!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the fitted arrays, without the layouts and the scratch memory that lists keep."""
        return Model, (self._fitted,)

    @property
    def method(self) -> Method:
        """The method, with its options, that the model was fitted by."""
        return self._fitted.training.method

    @property
    def ratings(self) -> Ratings:
        """The training ratings."""
        ratings = self.fitted.with_users().ratings
        unrated = not all(counts.all() for counts in self.fitted.counts)
        return ratings.without_unrated_ids() if unrated else ratings

    @property
    def checksum(self) -> str | None:
        """The SHA-256 that the model's file holds, or None if it was not loaded from a file."""
        return self.fitted.checksum

    @property
    def has_ratings(self) -> bool:
        """Whether the model predicts ratings. A model of implicit feedback only recommends."""
        return self._fitted.has_ratings

    @property
    def has_time_effects(self) -> bool:
        """Whether predicted ratings depend on their `times`."""
        return self.has_ratings and any(self._fitted.rating_model.drifts)

    @property
    def levels(self) -> tuple[float, ...] | None:
        """The values that ratings take, ascending and without outliers, if there are at most 256."""
        return None if (levels := self.fitted.usual_levels) is None else tuple(levels.tolist())

    @property
    def outliers(self) -> pl.DataFrame:
        """The training ratings that were set aside, as `ratings.to_frame()` gives them."""
        ratings = self.fitted.with_users().ratings
        return ratings.select(self.fitted.scale.is_outlier(ratings.values, ratings.bounds)).to_frame()

    @property
    def users(self) -> pl.DataFrame:
        """Columns user and ratings: each id that the model knows, and how many training ratings it has."""
        return self._ids(USERS)

    @property
    def items(self) -> pl.DataFrame:
        """Columns item and ratings: each id that the model knows, and how many training ratings it has."""
        return self._ids(ITEMS)

    def knows_users(self, users: Any) -> np.ndarray:
        """For each id, whether the model has a row for it."""
        return self.fitted.ids[USERS].find(users) >= 0

    def knows_items(self, items: Any) -> np.ndarray:
        """For each id, whether the model has a row for it."""
        return self.fitted.ids[ITEMS].find(items) >= 0

    @property
    def history(self) -> pl.DataFrame:
        """A row for each sweep, with whatever the method measures as it goes."""
        steps = self.fitted.training.history
        names = [field.name for field in dataclasses.fields(Step) if field.name != "total"]
        table = pl.DataFrame({name: [getattr(step, name) for step in steps] for name in names})
        return table.select(column.name for column in table if column.null_count() < len(table))

    @property
    def trace(self) -> dict[str, np.ndarray]:
        """Every draw after burn-in, for ArviZ: noise_std as (chain, draw), and score as (chain, draw, pair)."""
        if (trace := self.fitted.training.trace) is None:
            raise PmfkitError("only a model that Gibbs fitted, in this version of pmfkit or later, has a trace")
        trace, likelihood = trace.astype(np.float64), self.fitted.likelihood
        return {"noise_std": likelihood.score_unit * trace[:, :, 0], "score": likelihood.score_unit * trace[:, :, 1:]}

    @property
    def user_factors(self) -> pl.DataFrame:
        """Columns user, bias, factor_1, ...: a score is `summary().offset` + both biases + the dot product."""
        self.fitted.with_users()
        return self._factors(USERS)

    @property
    def item_factors(self) -> pl.DataFrame:
        """Columns item, bias, factor_1, ...: principal axes, whose shares are in `summary().factor_shares`."""
        return self._factors(ITEMS)

    @property
    def user_vectors(self) -> pl.DataFrame:
        """Columns user, factor_1, ...: its dot product with `item_vectors` retrieves candidates for `score`."""
        self.fitted.with_users()
        return self._vectors(USERS)

    @property
    def item_vectors(self) -> pl.DataFrame:
        """Columns item, factor_1, ...: its dot product with `user_vectors` retrieves candidates for `score`."""
        return self._vectors(ITEMS)

    def summary(self) -> Summary:
        """The noise and prior spreads that were learned, the λ that they imply, and the effective rank."""
        return summarize(self.fitted)

    @checks.keywords
    def save(self, path: AnyPath, *, users: bool = True, lists: bool = True) -> None:
        """Write one file, atomically. It holds the training ratings, so only its owner may read a new one.

        With `users=False` it holds no user's id, row or rating, and no item or pair of items that fewer than five
        users have. It then serves only visitors and similar items.

        With `lists=False` it holds no ranker, which is fitted again if the loaded model is asked for a list.
        """
        checks.choice("users", users, (True, False))
        checks.choice("lists", lists, (True, False))
        if not (lists or (users and self.fitted.census is None)):
            raise PmfkitError("a file without users has no ratings to fit a ranker to: leave out lists=False")
        with serial_blas():
            fitted = self.fitted if users else privacy.item_side(self.fitted, thread_count(None))
        ranker = fitted.ranker if lists else None
        exposure = fitted.exposure if lists or fitted.parts.needs_exposure else None
        parts = dataclasses.replace(fitted.parts, exposure=exposure, ranker=ranker, axes=fitted.axes)
        ratings = PackedRatings.of(fitted.ratings, fitted.levels)
        model_file.save(path, ModelFile(ratings, parts, fitted.training, fitted.census))

    @checks.keywords
    def predict(
        self, users: Any, items: Any, level: float = 0.9, *, times: Any = None, noise: bool = True
    ) -> pl.DataFrame:
        """The rating that each user would give the item beside it. One id goes with all of the other side's.

        Returns user, item, prediction, std, low, high, known_user and known_item. The interval holds the rating
        with probability `level`, noise included; with `noise=False`, it holds the rating's underlying mean. An
        unknown id is predicted from the prior. `times` say when each rating, or all of them, are given, as numbers,
        datetimes or text. None is now, in a session of which nothing is known.

        >>> import pmfkit
        >>> model = pmfkit.fit(pmfkit.datasets.simulate(60, 30, 900, stars=True).ratings)
        >>> table = model.predict(1, [10, 20])
        >>> table["item"].to_list(), (table["low"] < table["high"]).all()
        ([10, 20], True)
        """
        fitted = self._rated()
        user, item = lookup.pairs(fitted, users, items)
        scores = self._time_effects.scores(user.indexes, item.indexes, asked_times(fitted, times, len(user.ids)))
        columns = predict.intervals(fitted, scores, level, noise)
        known = {"known_user": user.known, "known_item": item.known}
        return pl.DataFrame({"user": user.ids, "item": item.ids, **columns, **known})

    @checks.keywords
    def draws(
        self, users: Any, items: Any, n: int = 100, *, times: Any = None, noise: bool = True, seed: int = 0
    ) -> np.ndarray:
        """Return `n` joint draws from the posterior of the pairs' ratings, as an array of shape (n, pairs).

        With `noise=False`, they are draws of the ratings' underlying means.
        """
        user, item = lookup.pairs(self._rated(), users, items)
        n, seed = checks.whole_number("n", n, 1), checks.whole_number("seed", seed, 0)
        checks.choice("noise", noise, (True, False))
        times = asked_times(self.fitted, times, len(user.ids))
        with serial_blas():
            return draws.ratings(self._time_effects, user, item, times, n, noise, np.random.default_rng(seed))

    @checks.keywords
    def probabilities(
        self, users: Any, items: Any, at_least: float | None = None, *, times: Any = None
    ) -> pl.DataFrame:
        """The chance of each rating value for each pair, in columns p_1, p_2, ...

        With `at_least`, there is one column instead: the chance of a rating at least that high.
        """
        user, item = lookup.pairs(self._rated(), users, items)
        scores = self._time_effects.scores(user.indexes, item.indexes, asked_times(self.fitted, times, len(user.ids)))
        return pl.DataFrame({"user": user.ids, "item": item.ids, **self._rounding.chances(scores, at_least)})

    @checks.keywords
    def recommend(
        self,
        users: Any = None,
        n: int = 10,
        *,
        by: Order = ListOptions.by,
        candidates: object = ListOptions.candidates,
        exclude: object = ListOptions.exclude,
        explore: bool | int = ListOptions.explore,
        recency: bool = ListOptions.recency,
        novelty: float = ListOptions.novelty,
        repeats: bool = ListOptions.repeats,
        reasons: int = ListOptions.reasons,
    ) -> pl.DataFrame:
        """Up to `n` items for each user, best first: user, position, item, score, prediction, known_user.

        Args:
            users: None is all of them, or all who have their own `candidates`. An unknown user gets what is
                popular and liked.
            by: "relevance" scores how likely the user is to interact with an item and to rate it above the mean.
                "rating" scores the predicted rating, before it is clipped to the scale.
            candidates: Choose only among these items: one list for all, or each user's own, as a dict or as a
                table or file of user and item.
            exclude: Never list these. It takes the same forms.
            explore: Thompson sampling: rank by a draw from the posterior, so that uncertain items get their chance.
                True makes a fresh draw, and a whole number is a seed.
            recency: If the ratings have times, rank what the user will interact with next. False ranks for any time.
            novelty: From 0 to 1: how far to trade popularity for personal taste.
            repeats: Allow the items that the user already has.
            reasons: Add a column of up to this many of the user's own items, which raised the entry's score most.

        >>> import pmfkit
        >>> model = pmfkit.fit(pmfkit.datasets.simulate(60, 30, 900, stars=True).ratings)
        >>> model.recommend([1, 2], n=2).select("user", "position").rows()
        [(1, 1), (1, 2), (2, 1), (2, 2)]
        """
        options = {"by": by, "candidates": candidates, "exclude": exclude, "explore": explore, "recency": recency}
        return pl.concat(self.recommend_batches(users, n, **options, novelty=novelty, repeats=repeats, reasons=reasons))

    def recommend_batches(self, users: Any = None, n: int = 10, **options: Any) -> Iterator[pl.DataFrame]:
        """The rows of `recommend`, a frame at a time, so that any number of users takes bounded memory."""
        listing = self._lister.listing(n, "Model.recommend_batches", **options)
        own = listing.limits.candidates
        asked = lookup.ask(self.fitted, USERS, own.users.values if own and users is None else users)
        if own:
            candidates_per_user = len(own.items.indexes) // max(len(own.users), 1)
        else:
            candidates_per_user = 0 if listing.few is None else len(listing.few)
        rows_per_user = max(listing.n, candidates_per_user // _CANDIDATES_PER_ROW, 10)

        def batch(block: slice) -> pl.DataFrame:
            audience, ids = Audience.known(self.fitted, asked.indexes[block]), asked.ids[block]
            queries, columns = listing.columns(audience, ids)
            return pl.DataFrame({"user": taken(ids, queries), **columns, "known_user": asked.known[block][queries]})

        return map(batch, blocks(len(asked.ids), 1 + _ROWS_PER_BATCH // rows_per_user) or [slice(0, 0)])

    def recommend_for(self, ratings: Any, n: int = 10, *, level: float = 0.9, **options: Any) -> pl.DataFrame:
        """`recommend`, with its options, for a visitor: someone whom the model has not seen, given as {item: rating}.

        Returns position, item, score, prediction, std, low and high. No ratings give what is popular and liked.
        The last rating is the latest, and one well below the mean shows no interest in items like it.
        A rating may be a bound, such as "<0.4".

        >>> import pmfkit
        >>> model = pmfkit.fit(pmfkit.datasets.simulate(60, 30, 900, stars=True).ratings)
        >>> model.recommend_for({10: 5, 20: 1}, n=3).columns
        ['position', 'item', 'score', 'prediction', 'std', 'low', 'high']
        """
        listing = self._lister.listing(n, "Model.recommend_for", **options)
        listing.limits.for_anyone("recommend_for")
        with serial_blas():
            visitor = Audience.visitor(self.fitted, *lookup.visitor_ratings(self.fitted, ratings), listing.options.by)
        _, columns = listing.for_visitor(visitor).columns(visitor, level=level)
        return pl.DataFrame(columns)

    @checks.keywords
    def recommend_users(self, items: Any, n: int = 10, *, recency: bool = True, repeats: bool = False) -> pl.DataFrame:
        """The `n` users to whom each item is most relevant, of those who lack it: item, position, user, score."""
        asked = lookup.ask(self.fitted.with_users(), ITEMS, items, must_know=True)
        listing = self._lister.listing(n, recency=recency, repeats=repeats)
        lists = pairs.best_users(listing, asked.indexes, checks.whole_number("n", n, 1))
        return pl.DataFrame(
            {
                "item": taken(asked.ids, lists.queries),
                "position": lists.positions,
                "user": self.fitted.ids[USERS].take(lists.items),
                "score": np.exp(lists.scores, dtype=np.float64),
            }
        )

    @checks.keywords
    def score(self, users: Any, items: Any, *, recency: bool = True, novelty: float = 0.0) -> pl.DataFrame:
        """The relevance of each pair, as `recommend` scores it. One id goes with all of the other side's.

        Returns user, item, score, known_user and known_item. An unknown item scores 0.
        """
        user, item = lookup.pairs(self.fitted, users, items)
        scores = pairs.scores(self._lister.listing(1, recency=recency, novelty=novelty), user.indexes, item.indexes)
        known = {"known_user": user.known, "known_item": item.known}
        return pl.DataFrame({"user": user.ids, "item": item.ids, "score": scores, **known})

    @checks.keywords
    def predict_for(self, ratings: Any, items: Any, level: float = 0.9, *, noise: bool = True) -> pl.DataFrame:
        """`predict` for a visitor who gave `ratings`: item, prediction, std, low, high, known_item."""
        item = lookup.ask(self._rated(), ITEMS, items)
        _, visitor = self._visitor(ratings)
        scores = predict.scores(self.fitted, visitor.rows, np.zeros_like(item.indexes), item.indexes)
        columns = predict.intervals(self.fitted, scores, level, noise)
        return pl.DataFrame({"item": item.ids, **columns, "known_item": item.known})

    @checks.keywords
    def explain(self, user: Any, items: Any, n: int | None = None) -> pl.DataFrame:
        """How far each of one user's ratings moved their prediction for `items`: item, rated_item, rating, effect.

        The `n` largest effects for each item come first. All of them add up to the distance from what the prior
        alone would predict.

        >>> import pmfkit
        >>> model = pmfkit.fit(pmfkit.datasets.simulate(60, 30, 900, stars=True).ratings)
        >>> model.explain(1, 10, n=2).columns
        ['item', 'rated_item', 'rating', 'effect']
        """
        index = lookup.ask(self._rated(), USERS, user, must_know=True).indexes
        if len(index) != 1:
            raise PmfkitError(f"explain takes one user, not {len(index):,}")
        row = int(index[0])
        vector = self.fitted.vectors_so_far(USERS)[index]
        subject = explain.Subject(
            row, self.fitted.ratings.by_user.take(index), self.fitted.rating_model.rows[USERS], row, vector
        )
        return explain.table(self.fitted, subject, lookup.ask(self.fitted, ITEMS, items), n)

    @checks.keywords
    def explain_for(self, ratings: Any, items: Any, n: int | None = None) -> pl.DataFrame:
        """`explain` for a visitor who gave `ratings`."""
        item = lookup.ask(self._rated(), ITEMS, items)
        rated, visitor = self._visitor(ratings)
        subject = explain.Subject(len(self.fitted.ids[USERS]), rated, visitor.rows, 0, visitor.vectors)
        return explain.table(self.fitted, subject, item, n)

    @checks.keywords
    def similar_items(
        self, items: Any = None, n: int = 10, *, candidates: Any = None, exclude: Any = None
    ) -> pl.DataFrame:
        """The items that the same people interact with and like: item, position, neighbor, similarity and support.

        The similarity is a cosine, shrunk for items with few ratings. The support is how many users have both.

        >>> import pmfkit
        >>> model = pmfkit.fit(pmfkit.datasets.simulate(60, 30, 900, stars=True).ratings)
        >>> model.similar_items(10, n=3).columns
        ['item', 'position', 'neighbor', 'similarity', 'support']
        """
        asked = lookup.ask(self.fitted, ITEMS, items, must_know=True)
        allowed = Limits.of(self.fitted, candidates, exclude).for_anyone("similar_items")
        lists = self._similarity.nearest(asked.indexes, checks.whole_number("n", n, 1), allowed)
        support: pl.Series | np.ndarray
        if self.fitted.census:  # There are no users to count.
            support = pl.Series([None] * len(lists.items), dtype=pl.Int64)
        else:
            support = self._similarity.support(asked.indexes, lists)
        return pl.DataFrame(
            {
                "item": taken(asked.ids, lists.queries),
                "position": lists.positions,
                "neighbor": self.fitted.ids[ITEMS].take(lists.items),
                "similarity": lists.scores.astype(np.float64).clip(-1, 1),
                "support": support,
            }
        )

    @checks.keywords
    def update(self, ratings: Any = None, *, user_features: Any = None, item_features: Any = None) -> Model:
        """A new model with `ratings` merged in: new ones, changed ones, and those of new users and items.

        Only the rows that they touch move. Features place ids that have no ratings yet. A click or a count whose
        user, item and time the model already has counts once, with a warning, so files may overlap. Counts with no
        times, and replicates, are recognised only as a whole batch that comes again.

        >>> import pmfkit
        >>> model = pmfkit.fit(pmfkit.datasets.simulate(60, 30, 900, stars=True).ratings)
        >>> newer = model.update([(1000, 10, 5), (1000, 20, 1)])
        >>> len(model.users), len(newer.users)
        (60, 61)
        """
        fitted = self.fitted.with_users()
        is_empty = ratings is None or _has_no_rows(ratings)
        newer = None if is_empty else read_ratings(ratings, implicit=fitted.ratings.implicit)
        tables = feature_tables(fitted.ids, user_features, item_features, joined=False)
        with serial_blas():
            return Model(updated(fitted, newer, tables, thread_count(None)))

    @checks.keywords
    def forget(self, users: Any = None, items: Any = None) -> Model:
        """A new model with none of these users' and items' ids, rows or ratings.

        An id or a feature's label that only they had goes too. What they taught the other rows stays until a refit.

        >>> import pmfkit
        >>> model = pmfkit.fit(pmfkit.datasets.simulate(60, 30, 900, stars=True).ratings)
        >>> model.forget(users=[1]).knows_users([1, 2]).tolist()
        [False, True]
        """
        fitted = self.fitted.with_users()
        asked = [lookup.ask(fitted, side, [] if ids is None else ids) for side, ids in enumerate((users, items))]
        with serial_blas():
            return Model(privacy.without(fitted, [each.indexes for each in asked], thread_count(None)))

    @functools.cached_property
    def _lister(self) -> Lister:
        return Lister(self.fitted)

    @functools.cached_property
    def _rounding(self) -> Rounding:
        return Rounding(self.fitted)

    @functools.cached_property
    def _similarity(self) -> Similarity:
        return Similarity(self.fitted)

    @functools.cached_property
    def _time_effects(self) -> TimeEffects:
        return TimeEffects(self.fitted)

    def _rated(self) -> Fitted:
        """Return the fitted arrays, or raise an error if the model predicts no ratings."""
        if not self.has_ratings:
            raise no_ratings_error()
        return self.fitted

    def _visitor(self, ratings: Any) -> tuple[Sparse, fold_in.FoldedIn]:
        """Return a visitor's `ratings` as a sparse row, and their folded-in row of the model."""
        rated, _ = lookup.visitor_ratings(self.fitted, ratings)
        with serial_blas():
            return rated, fold_in.visitors(self.fitted, rated, threads=1)

    def _ids(self, side: int) -> pl.DataFrame:
        return pl.DataFrame({lookup.NAMES[side]: self.fitted.ids[side].values, "ratings": self.fitted.counts[side]})

    def _vectors(self, side: int) -> pl.DataFrame:
        factors = {f"factor_{k + 1}": column for k, column in enumerate(pairs.vectors(self.fitted, side).T)}
        return pl.DataFrame({lookup.NAMES[side]: self.fitted.ids[side].values, **factors})

    def _factors(self, side: int) -> pl.DataFrame:
        """Return one side's ids, biases and factors, in the units of a score and on the principal axes."""
        rows = self.fitted.factors(side).astype(np.float64)
        unit = self.fitted.likelihood.score_unit if self.has_ratings else 1.0
        on_axes = rows[:, :-1] @ self.fitted.axes.maps[side] * math.sqrt(unit)
        factors = {f"factor_{k + 1}": column for k, column in enumerate(on_axes.T)}
        return pl.DataFrame({lookup.NAMES[side]: self.fitted.ids[side].values, "bias": rows[:, -1] * unit, **factors})


def load(path: AnyPath) -> Model:
    """The model that `Model.save` wrote to `path`."""
    check_not_forked()
    return Model(Fitted(*model_file.load(path)))


def _has_no_rows(table: object) -> bool:
    """Return whether `table` is an empty collection or frame, whose columns a reader could not tell."""
    return not table if isinstance(table, list | tuple | dict) else getattr(table, "shape", (1,))[:1] == (0,)
