"""Those whom lists are for: the model's own users, or visitors."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from pmfkit.backends import USERS
from pmfkit.data.sparse import Sparse
from pmfkit.fitted.state import Fitted, no_ratings_error
from pmfkit.inference.posterior import Rows
from pmfkit.lists.options import Order
from pmfkit.online import fold_in
from pmfkit.ranking import exposure
from pmfkit.ranking.history import History


@dataclass(frozen=True)
class Audience:
    """Member m is rows[indexes[m]]."""

    rated_rows: Rows | None
    """None for implicit feedback."""
    indexes: np.ndarray
    users: np.ndarray
    """Their places in the model."""
    rated: Sparse
    interests: History
    """What the ranking terms are told. It has vectors only if they are not the model's own."""
    leaning: np.ndarray | None = None
    """For a visitor who was asked to rate: the exposure vector of their likes, less that of their dislikes."""

    @property
    def rows(self) -> Rows:
        """The rating model's rows, among which are the members'."""
        if self.rated_rows is None:
            raise no_ratings_error()
        return self.rated_rows

    @classmethod
    def known(cls, fitted: Fitted, indexes: np.ndarray) -> "Audience":
        """The unknown user has rated nothing."""
        history = fitted.history(indexes)
        rated = dataclasses.replace(history.interactions, values=history.values)
        return cls(fitted.rating_model.rows[USERS] if fitted.has_ratings else None, indexes, indexes, rated, history)

    @classmethod
    def visitor(cls, fitted: Fitted, rated: Sparse, order: np.ndarray, by: Order) -> "Audience":
        """Their ratings come after all of the model's, in the `order` given. A list `by` rating needs no ranker."""
        first, unknown = np.zeros(1, np.int32), np.array([len(fitted.ids[USERS])])
        interests = History(fitted.interactions(rated), rated.values, order)
        if by == "rating":
            return cls(fold_in.visitors(fitted, rated, 1).rows, first, unknown, rated, interests)
        ranker = fitted.ranker
        if ranker.trend is not None:
            interests = dataclasses.replace(interests, times=ranker.trend.clock[-1] + order)
        # Two rows cost no more than one: the first has every interaction, and the second those that show interest.
        both = interests.interactions.take(np.zeros(2, np.int64))
        was_asked = fitted.has_ratings and len(order) > 0
        if was_asked:  # They did not choose these items, so each shows interest only as far as they liked it.
            approvals = fitted.approvals(rated.values)
            weighted = dataclasses.replace(interests.interactions, weights=approvals)
            interests = dataclasses.replace(interests, interactions=weighted).only(approvals > 0)
            both = dataclasses.replace(both, weights=np.append(np.ones_like(approvals), approvals))
        every, vectors = np.split(exposure.folded_in(fitted.exposure, ranker.counts, both, threads=1), 2)
        rows = fold_in.visitors(fitted, rated, 1, every).rows if fitted.has_ratings else None
        leaning = (2 * vectors - every)[0] if was_asked else None
        interests = dataclasses.replace(interests, vectors=vectors)
        return cls(rows, first, unknown, rated, interests, leaning)

    def history(self, fitted: Fitted) -> History:
        """`interests`, with vectors. Lists by rating never ask, and so never have them fitted."""
        if self.interests.vectors is not None:
            return self.interests
        vectors = fitted.exposure.vectors[USERS].take(self.users, axis=0, mode="clip")
        vectors[self.users == len(fitted.ids[USERS])] = 0
        return dataclasses.replace(self.interests, vectors=vectors)
