"""Answer requests from one model, as plain data. A request keeps its model even if that is replaced meanwhile."""

import contextlib
import hashlib
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import polars as pl

from pmfkit import Model, __version__
from pmfkit.data import Ids, Titles, as_ids
from pmfkit.errors import PmfkitError, silenced
from pmfkit.io.cells import given_values
from pmfkit.io.terminal import quoted
from pmfkit.server.choices import rating_choices
from pmfkit.server.queues import LONG_LIST
from pmfkit.server.refusals import Refusal
from pmfkit.server.schemas import MAX_N_WITH_REASONS, Info, ListOptions, Order, PredictBody, ScoreBody, VisitorBody
from pmfkit.server.search import TitleSearch

Record = dict[str, Any]

_ID_COLUMNS = {"user", "item", "neighbor", "rated_item"}
_LARGEST_COUNT = 1e9  # That a visitor may send to a model of implicit feedback.
_RATINGS_PER_ENTRY = 100  # Reading this many ratings takes about as long as one entry of a list.


@contextlib.contextmanager
def _blaming(field: str, status: int = 422) -> Iterator[None]:
    """Turn a `PmfkitError` into a refusal that names `field`, and silence the library's warnings."""
    try:
        with silenced():
            yield
    except PmfkitError as error:
        raise Refusal(field, error, status) from None


class Answers:
    """A model and its titles, with a method for each route that returns the body of the response."""

    def __init__(self, model: Model, titles: Titles | None) -> None:
        """Index the titles and compile the kernels, so that no request has to wait for either."""
        self._model = model
        self._titles = titles
        self._items = model.items
        items = self._items["item"]
        summary = model.summary()
        labels = items.cast(pl.String) if titles is None else titles.labels(items)
        self._search = TitleSearch(labels, self._items["ratings"].to_numpy())
        self._counts = [(Ids(table[:, 0]), np.append(table["ratings"], 0)) for table in (model.users, self._items)]
        """Each side's ids, and how many ratings each has. An unknown id comes last."""
        low, high = summary.scale
        self._scale = (low, high) if model.has_ratings else (min(low, 1), max(high, _LARGEST_COUNT))
        self.info = Info(
            method=summary.method,
            ratings=summary.ratings,
            users=summary.users,
            items=len(items),
            has_ratings=model.has_ratings,
            has_recency=summary.has_recency,
            choices=rating_choices(model, summary),
            mean_rating=summary.mean_rating if model.has_ratings else None,
            checksum=model.checksum,
            fitted_at=summary.fitted_at,
            version=__version__,
        )
        self.tag = self.info.checksum or hashlib.sha256(repr(summary).encode()).hexdigest()
        """A hash that tells this model from any other, and is the same in every worker."""
        self.has_users = len(model.users) > 0
        self._warm_up()

    def predict(self, asked: PredictBody) -> Record:
        with _blaming("users, items" if asked.times is None else "users, items, times"):
            return {"predictions": self._records(self._model.predict(**dict(asked)))}

    def size_of(self, asked: PredictBody) -> int:
        """Estimate the cost of a prediction request, as the length of a list that takes as long.

        Only a request with times is costly, since all the ratings of its users and items are then read.
        """
        if asked.times is None or not self._model.has_time_effects:
            return 0
        distinct = list(set(asked.users)), list(set(asked.items))
        id_count = sum(map(len, distinct))
        if id_count > LONG_LIST:  # Too many to look up on the event loop.
            return id_count
        ratings_read = 0
        for (known, counts), ids in zip(self._counts, distinct, strict=True):
            ratings_read += int(counts[known.find(ids)].sum())
        return ratings_read // _RATINGS_PER_ENTRY

    def score(self, asked: ScoreBody) -> Record:
        with _blaming("users, items"):
            return {"scores": self._records(self._model.score(**dict(asked)))}

    def recommend(self, users: list[int | str], asked: ListOptions, **limits: Any) -> list[Record]:
        """Return a response for each of `users`, who may repeat, from one call to the model."""
        self._check_options(asked)
        distinct = list(dict.fromkeys(users))
        with _blaming("user"):
            ids = as_ids(distinct)
            table = self._model.recommend(ids, **asked.options, **limits)
        # A list may be short or empty, so rows go to their users by id.
        known = self._model.knows_users(ids).tolist()
        answers: dict[str, Record] = {
            str(u): {"known_user": k, "items": []} for u, k in zip(distinct, known, strict=True)
        }
        for user, row in zip(_json_values(table["user"]), self._records(table, "user", "known_user"), strict=True):
            answers[user]["items"].append(row)
        return [answers[str(user)] for user in users]

    def recommend_for(self, asked: VisitorBody) -> Record:
        """Return a visitor's list, with the ratings behind each entry if the request asks to `explain`."""
        self._check_options(asked)
        self._check_ratings(asked.ratings)
        known = self._model.knows_items(list(asked.ratings))
        unknown = [str(item) for item, is_known in zip(asked.ratings, known, strict=True) if not is_known]
        with _blaming("ratings"):
            table = self._model.recommend_for(asked.ratings, level=asked.level, **asked.options, **asked.limits)
            rows: dict[str, Record] = {row["item"]: row | {"because": []} for row in self._records(table)}
            if asked.explain and rows and known.any():
                for reason in self._records(self._explained(asked, table["item"]), "title"):
                    rows[reason.pop("item")]["because"].append(reason)
        return {"unknown_items": unknown, "items": list(rows.values())}

    def similar(self, item: int | str, n: int, **limits: Any) -> Record:
        with _blaming("item", 404):
            return {"items": self._records(self._model.similar_items([item], n, **limits), "item", "title")}

    def search(self, query: str, n: int) -> Record:
        """Return up to `n` items whose titles match `query`, best first."""
        return {"items": self._records(self._items[self._search.find(query, n)])}

    def _explained(self, asked: VisitorBody, items: pl.Series) -> pl.DataFrame:
        """Find the visitor's ratings that moved each item most or, with implicit feedback, their most similar items."""
        if self._model.has_ratings:
            return self._model.explain_for(asked.ratings, items, asked.explain)
        nearest = self._model.similar_items(items, asked.explain, candidates=list(asked.ratings))
        return nearest.select("item", "similarity", rated_item="neighbor")

    def _check_options(self, asked: ListOptions) -> None:
        """Refuse list options that do not go together, or that this model cannot follow."""
        if asked.by == "rating" and not self._model.has_ratings:
            raise Refusal("by", "this model knows only who interacted with what, and has no ratings to order by")
        if asked.by == "rating" and (asked.novelty or asked.reasons):
            raise Refusal("novelty" if asked.novelty else "reasons", "it needs by=relevance")
        if asked.reasons and asked.n > MAX_N_WITH_REASONS:
            raise Refusal("n", f"a list with reasons may have at most {MAX_N_WITH_REASONS} items")

    def _check_ratings(self, ratings: dict[int | str, float] | list[int | str]) -> None:
        """Refuse a visitor's ratings if they are outside the model's scale, or are bare items where it needs ratings.

        The library would widen the scale, but in a request such a rating is more likely a mistake.
        """
        if isinstance(ratings, list):
            if self._model.has_ratings:
                raise Refusal(
                    "ratings", 'this model takes ratings, as in [{"item": "1", "rating": 5}], and not interactions'
                )
            return
        low, high = self._scale
        with _blaming("ratings"):
            limits, _ = given_values(list(ratings.values()))
        for item, rating in zip(ratings, limits, strict=True):
            if not low <= rating <= high:
                raise Refusal("ratings", f"{rating:g} for {quoted(item)} is outside the scale {low:g} to {high:g}")

    def _records(self, table: pl.DataFrame, *left_out: str) -> list[Record]:
        """Convert a table to a dict for each row, with titles added and without the columns in `left_out`."""
        table = table if self._titles is None else self._titles.beside(table)
        columns = {column.name: _json_values(column) for column in table.get_columns() if column.name not in left_out}
        names = itertools.repeat(tuple(columns))
        rows = zip(*columns.values(), strict=True)
        return list(map(dict, map(zip, names, rows, strict=False)))  # It is faster than a comprehension.

    def _warm_up(self) -> None:
        """Make one request of each kind, so that every kernel is compiled or loaded before the port opens."""
        item = self._items["item"][0]
        users = self._model.users["user"].head(1).to_list()  # A model may have none.
        orders: list[Order] = ["relevance", "rating"] if self._model.has_ratings else ["relevance"]
        for by, recency in itertools.product(orders, (True, False)):
            options: dict[str, Any] = {"by": by, "recency": recency}
            options |= {"novelty": 0.5, "reasons": 1} if by == "relevance" else {}
            if users:
                self.recommend(users, ListOptions(**options))
            for ratings in {}, {item: self.info.choices[-1]}:
                self.recommend_for(VisitorBody(ratings=ratings, explain=1, **options))
        if users:
            self.score(ScoreBody(users=users, items=[item]))
        if users and self._model.has_ratings:
            for times in None, [0]:
                self.predict(PredictBody(users=users, items=[item], times=times))
        self.similar(item, 1)
        self.search("a", 1)


def _json_values(column: pl.Series) -> Iterable[Any]:
    """Return a column's values for JSON. Ids become text, since JavaScript rounds large whole numbers."""
    if column.name == "reasons":
        return [list(map(str, ids)) for ids in column.to_list()]
    return map(str, column.to_list()) if column.name in _ID_COLUMNS else column.to_list()
