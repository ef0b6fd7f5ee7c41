"""The public face of a fitted model: the user's ids in, Polars frames out."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
import polars as pl

from pmfkit import checks
from pmfkit.backends import ITEMS, USERS
from pmfkit.data import Ratings, as_ids, printable
from pmfkit.errors import PmfkitError, warn
from pmfkit.likelihoods.response import Scores
from pmfkit.methods.options import Method
from pmfkit.model import predicting, storage
from pmfkit.model.fitted import Fitted
from pmfkit.model.ranking import Audience, Ranker
from pmfkit.model.summary import Summary, summarize
from pmfkit.posterior import Step
from pmfkit.records import AnyPath
from pmfkit.threads import blocks

Order = Literal["relevance", "rating"]

_NAMES = ("user", "item")
_ROWS_PER_BATCH = 200_000


class Model:
    """A fitted model. `pmfkit.fit` and `pmfkit.load` make one; nothing changes it, so threads may share it.

    Wherever ids are taken, one id or any sequence of them will do. The model keeps its training ratings.
    """

    def __init__(self, fitted: Fitted) -> None:
        self._fitted = fitted
        self._ranker = Ranker(fitted)

    def __repr__(self) -> str:
        return f"Model({self.method.name}, fitted to {self._fitted.ratings!r})"

    @property
    def method(self) -> Method:
        return self._fitted.training.method

    @property
    def ratings(self) -> Ratings:
        """The training ratings."""
        return self._fitted.ratings

    @property
    def history(self) -> pl.DataFrame:
        """A row for each sweep, with whatever the method measures as it goes."""
        steps = self._fitted.training.history
        names = [field.name for field in dataclasses.fields(Step) if field.name != "total"]
        table = pl.DataFrame({name: [getattr(step, name) for step in steps] for name in names})
        return table.select(column.name for column in table if column.null_count() < len(table))

    @property
    def user_factors(self) -> pl.DataFrame:
        """Columns user, bias, factor_1, ...: a score is `summary().offset` + both biases + the dot product."""
        return self._factors(USERS)

    @property
    def item_factors(self) -> pl.DataFrame:
        """Columns item, bias, factor_1, ..."""
        return self._factors(ITEMS)

    def summary(self) -> Summary:
        """The noise and prior spreads that were learned, the λ that they imply, and the effective rank."""
        return summarize(self._fitted)

    def save(self, path: AnyPath) -> None:
        """Write one file, atomically. It holds the training ratings, and is as private as they are."""
        storage.save(self._fitted, path)

    def predict(self, users: Any, items: Any, level: float = 0.9) -> pl.DataFrame:
        """The rating that each user would give the item beside it. One id goes with all of the other side's.

        Returns user, item, prediction, std, low, high, known_user and known_item. The interval holds the rating
        with probability `level`, noise included. An unknown id is predicted from the prior.
        """
        level = checks.number("level", level, 0, 1)
        asked, indexes = self._pairs(users, items)
        scores = predicting.scores(self._fitted, self._fitted.posterior.rows[USERS], *indexes)
        known = {f"known_{_NAMES[side]}": self._known(side, indexes[side]) for side in (USERS, ITEMS)}
        return pl.DataFrame({**asked, **predicting.intervals(self._fitted, scores, level), **known})

    def recommend(
        self,
        users: Any = None,
        n: int = 10,
        *,
        by: Order = "relevance",
        candidates: Any = None,
        exclude: Any = None,
    ) -> pl.DataFrame:
        """Up to `n` items that each user has not rated, best first: user, position, item, score, prediction.

        Args:
            users: None is all of them. An unknown user gets what is popular and liked.
            by: "relevance" scores how likely the user is to pick an item and to rate it above the mean.
                "rating" scores the predicted rating, before it is clipped to the scale.
            candidates: Choose only among these items.
            exclude: Never list these.
        """
        return pl.concat(self.recommend_batches(users, n, by=by, candidates=candidates, exclude=exclude))

    def recommend_batches(
        self,
        users: Any = None,
        n: int = 10,
        *,
        by: Order = "relevance",
        candidates: Any = None,
        exclude: Any = None,
    ) -> Iterator[pl.DataFrame]:
        """The rows of `recommend`, a frame at a time, so that any number of users takes bounded memory."""
        n, allowed = self._list_options(n, candidates, exclude)
        checks.choice("by", by, ("relevance", "rating"))
        asked, indexes = self._asked(USERS, users)

        def batch(block: slice) -> pl.DataFrame:
            queries, columns = self._lists(self._ranker.known(indexes[block], by == "relevance"), n, allowed)
            return pl.DataFrame({"user": asked[block].gather(queries), **columns})

        return map(batch, blocks(len(asked), 1 + _ROWS_PER_BATCH // n) or [slice(0, 0)])

    def similar_items(
        self, items: Any = None, n: int = 10, *, candidates: Any = None, exclude: Any = None
    ) -> pl.DataFrame:
        """The items that the same people like and dislike: item, position, neighbor, similarity (a cosine)."""
        n, allowed = self._list_options(n, candidates, exclude)
        asked, indexes = self._asked(ITEMS, items, quiet=True)
        if not (known := self._known(ITEMS, indexes)).all():
            raise PmfkitError(f"the model has no item '{printable(asked[int(known.argmin())])}'")
        lists = self._ranker.similar(indexes, n, allowed)
        return pl.DataFrame(
            {
                "item": asked.gather(lists.queries),
                "position": lists.positions,
                "neighbor": self._fitted.ids[ITEMS].take(lists.items),
                "similarity": lists.scores.astype(np.float64).clip(-1, 1),
            }
        )

    def _lists(self, audience: Audience, n: int, allowed: np.ndarray | None) -> tuple[np.ndarray, dict[str, Any]]:
        fitted, lists = self._fitted, self._ranker.recommend(audience, n, allowed)
        users = audience.indexes[lists.queries]
        scores = predicting.scores(fitted, audience.rows, users, lists.items, exact=False)
        if audience.picks is None:  # The scan's own sums, so that the scores fall as the positions rise.
            scores = Scores(lists.scores + audience.rows.means[users, -1], scores.variances, users)
        predictions, _ = fitted.posterior.response.moments(scores, fitted.scale)
        return lists.queries, {
            "position": lists.positions,
            "item": fitted.ids[ITEMS].take(lists.items),
            "score": predictions if audience.picks is None else lists.scores.astype(np.float64),
            "prediction": fitted.scale.clipped(predictions),
        }

    def _list_options(self, n: int, candidates: Any, exclude: Any) -> tuple[int, np.ndarray | None]:
        """`n`, and the indexes of the items that may be listed, or None for all."""
        count = len(self._fitted.ids[ITEMS])
        n = min(checks.whole_number("n", n, 1), count)
        if candidates is None and exclude is None:
            return n, None
        allowed = np.full(count + 1, candidates is None)
        for items, verdict in (candidates, True), (exclude, False):
            if items is not None:
                allowed[self._asked(ITEMS, items)[1]] = verdict
        return n, np.flatnonzero(allowed[:-1])

    def _asked(self, side: int, ids: Any, quiet: bool = False) -> tuple[pl.Series, np.ndarray]:
        """The ids as they were given, or all of them for None, and their rows."""
        own = self._fitted.ids[side].values
        if ids is None:
            return own, np.arange(len(own), dtype=np.int32)
        asked = as_ids(ids)
        indexes = self._fitted.indexes(side, asked)
        if not quiet and len(asked) and indexes.min() == len(own):
            warn(
                f"the model knows none of these {_NAMES[side]}s: got '{printable(asked[0])}', "
                f"and its own look like '{printable(own[0])}'"
            )
        return asked if len(asked) else own.clear(), indexes

    def _pairs(self, users: Any, items: Any) -> tuple[dict[str, pl.Series], list[np.ndarray]]:
        sides = [self._asked(USERS, as_ids(users)), self._asked(ITEMS, as_ids(items))]
        lengths = [len(indexes) for _, indexes in sides]
        if lengths[0] != lengths[1]:
            if 1 not in lengths:
                raise PmfkitError("got {:,} users and {:,} items: give as many of each, or one".format(*lengths))
            one, repeats = lengths.index(1), np.zeros(math.prod(lengths), np.int64)
            sides[one] = sides[one][0].gather(repeats), sides[one][1][repeats]
        return {name: ids for name, (ids, _) in zip(_NAMES, sides, strict=True)}, [index for _, index in sides]

    def _known(self, side: int, indexes: np.ndarray) -> np.ndarray:
        return indexes < len(self._fitted.ids[side])

    def _factors(self, side: int) -> pl.DataFrame:
        rows, unit = self._fitted.posterior.rows[side].means[:-1].astype(np.float64), self._fitted.scale.unit
        factors = {f"factor_{k + 1}": rows[:, k] * math.sqrt(unit) for k in range(rows.shape[1] - 1)}
        return pl.DataFrame({_NAMES[side]: self._fitted.ids[side].values, "bias": rows[:, -1] * unit, **factors})


def load(path: AnyPath) -> Model:
    """The model that `Model.save` wrote to `path`."""
    return Model(storage.load(path))
