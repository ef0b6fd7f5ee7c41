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
    """The members whom lists are made for. Member m's row in the rating model is rows[indexes[m]]."""

    rating_model_rows: Rows | None
    """What `rows` returns, or None for implicit feedback."""
    indexes: np.ndarray
    users: np.ndarray
    """Each member's index among the model's users. A visitor's is the unknown user's."""
    rated: Sparse
    """The members' ratings or counts, a row for each."""
    interests: History
    """What the ranking terms are told. It has vectors only if they are not the model's own."""
    leaning: np.ndarray | None = None
    """For a visitor who gave ratings, the exposure vector of their likes less that of their dislikes."""

    @property
    def rows(self) -> Rows:
        """The rating model's rows, among which are the members'."""
        if self.rating_model_rows is None:
            raise no_ratings_error()
        return self.rating_model_rows

    @classmethod
    def known(cls, fitted: Fitted, indexes: np.ndarray) -> Audience:
        """Return the audience of the model's users at `indexes`. One past the last is unknown, and has no ratings."""
        history = fitted.history(indexes)
        rated = dataclasses.replace(history.interactions, values=history.values)
        return cls(fitted.rating_model.rows[USERS] if fitted.has_ratings else None, indexes, indexes, rated, history)

    @classmethod
    def visitor(cls, fitted: Fitted, rated: Sparse, order: np.ndarray, by: Order) -> Audience:
        """Fold in one visitor, whose ratings `rated` came after all of the model's, in the `order` given.

        A list `by` rating needs no ranker, so that is then left unfitted.
        """
        indexes = np.zeros(1, np.int32)
        unknown = np.array([len(fitted.ids[USERS])])
        interests = History(fitted.interactions(rated), rated.values, order)
        if by == "rating":
            return cls(fold_in.visitors(fitted, rated, 1).rows, indexes, unknown, rated, interests)
        ranker = fitted.ranker
        if ranker.trend is not None:
            interests = dataclasses.replace(interests, times=ranker.trend.clock[-1] + order)
        # Two rows cost no more than one: the first has every interaction, and the second those that show interest.
        both = interests.interactions.take(np.zeros(2, np.int64))
        gave_ratings = fitted.has_ratings and len(order) > 0
        if gave_ratings:  # They did not choose these items, so each shows interest only as far as they liked it.
            approvals = fitted.approvals(rated.values)
            weighted = dataclasses.replace(interests.interactions, weights=approvals)
            interests = dataclasses.replace(interests, interactions=weighted).only(approvals > 0)
            both = dataclasses.replace(both, weights=np.append(np.ones_like(approvals), approvals))
        of_all, of_liked = np.split(exposure.folded_in(fitted.exposure, ranker.counts, both, threads=1), 2)
        rows = fold_in.visitors(fitted, rated, 1, of_all).rows if fitted.has_ratings else None
        leaning = (2 * of_liked - of_all)[0] if gave_ratings else None
        return cls(rows, indexes, unknown, rated, dataclasses.replace(interests, vectors=of_liked), leaning)

    def history(self, fitted: Fitted) -> History:
        """Return `interests` with the members' exposure vectors, which may fit the exposure model on demand."""
        if self.interests.vectors is not None:
            return self.interests
        vectors = fitted.exposure.vectors[USERS].take(self.users, axis=0, mode="clip")
        vectors[self.users == len(fitted.ids[USERS])] = 0
        return dataclasses.replace(self.interests, vectors=vectors)
