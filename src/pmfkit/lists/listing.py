"""Top-N lists of items for users, by relevance or by rating."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from pmfkit import checks
from pmfkit.backends import ITEMS, USERS
from pmfkit.data.sparse import Sparse, side_by_side
from pmfkit.fitted import predict
from pmfkit.fitted.state import Fitted, no_ratings_error
from pmfkit.kernels import blending, top
from pmfkit.kernels.blend_layout import Liking
from pmfkit.kernels.pairs import scores as pair_scores
from pmfkit.likelihoods.base import Scores
from pmfkit.lists.audience import Audience
from pmfkit.lists.candidates import Limits
from pmfkit.lists.exploring import Draw
from pmfkit.lists.options import ListOptions
from pmfkit.lists.taste import Taste
from pmfkit.ranking.scorer import NO_LIKING, Scorer
from pmfkit.ranking.terms import shared_entries
from pmfkit.ranking.top_n import Lists, best_of, top_lists
from pmfkit.threads import thread_count

_SCANNED_PER_PAIR = 100  # The scan gets through about this many items in the time that one pair takes by itself.


class Lister:
    """Turns requests for lists into `Listing`s, and keeps for one model what they can share."""

    def __init__(self, fitted: Fitted) -> None:
        self.fitted = fitted
        self._scorers: dict[int, Scorer] = {}

    def scorer(self, recency: bool) -> Scorer:
        """Return the scorer of the blend that `recency` selects. It is made once, and fits the ranker if need be."""
        blend = self.fitted.ranker.blend(recency)
        if id(blend) not in self._scorers:
            self._scorers[id(blend)] = Scorer(self.fitted.ranker, self.fitted.exposure, blend)
        return self._scorers[id(blend)]

    def listing(self, n: int, asker: str = "Model.recommend", /, **given: Any) -> Listing:
        """Check a request for `n` items, with the `ListOptions` that were given to the function `asker`."""
        fitted = self.fitted
        options = ListOptions.of(asker, given)
        n = min(checks.whole_number("n", n, 1), len(fitted.ids[ITEMS]))
        if options.by == "rating" and not fitted.has_ratings:
            raise no_ratings_error()
        limits = Limits.of(fitted, options.candidates, options.exclude)
        explore = options.explore
        draw = None if explore is False else Draw(fitted, None if explore is True else int(explore))
        return Listing(self, n, options, self.scorer_for(options), limits, draw)

    def scorer_for(self, options: ListOptions) -> Scorer | None:
        """Return the scorer that these options call for, or None for a list by rating."""
        if options.by != "relevance":
            return None
        scorer = self.scorer(options.recency)
        return scorer.toward_exposure(options.novelty) if options.novelty else scorer

    def catalogue(self, items: np.ndarray) -> top.Catalogue:
        """Lay out these rows of the items for lists by rating, with those that a typical user rates best first."""
        factors, biases = items[:-1, :-1], items[:-1, -1]
        typical = self.fitted.rating_model.rows[USERS].means[:, :-1].mean(axis=0)
        return top.catalogue(factors, biases, -np.inf, biases + np.einsum("jk,k->j", factors, typical))

    @functools.cached_property
    def by_rating(self) -> top.Catalogue:
        """The items' mean rows, laid out for lists by rating."""
        return self.catalogue(self.fitted.rating_model.rows[ITEMS].means)

    @functools.cached_property
    def taste(self) -> Taste:
        return Taste(self.fitted)

    @functools.cached_property
    def item_stds(self) -> np.ndarray:
        """The factor by which each item multiplies the noise's standard deviation."""
        return np.sqrt(self.fitted.rating_model.rows[ITEMS].noise)


@dataclass(frozen=True)
class Listing:
    """One request's checked options, ready to serve any audience.

    By rating, a score here is u·v plus the item's bias. By relevance it is log(P(interaction) · P(liked)).
    """

    lister: Lister
    n: int
    options: ListOptions
    scorer: Scorer | None
    """This is None for a list by rating."""
    limits: Limits
    draw: Draw | None
    """The posterior draw to rank by, or None unless the request explores."""

    def for_visitor(self, visitor: Audience) -> Listing:
        """Return this listing with its novelty scaled down, unless the visitor's likes add up to one item or more.

        With no taste to follow, novelty would list nothing but the rarest items.
        """
        if not self.options.novelty:
            return self
        taste = min(1.0, float(self.lister.fitted.approvals(visitor.rated.values).sum()))
        options = dataclasses.replace(self.options, novelty=taste * self.options.novelty)
        return dataclasses.replace(self, options=options, scorer=self.lister.scorer_for(options))

    @functools.cached_property
    def few(self) -> np.ndarray | None:
        """The indexes of the allowed items, if scoring just those is quicker than a scan of all, or else None."""
        allowed = self.limits.allowed
        if allowed is None or np.count_nonzero(allowed) * _SCANNED_PER_PAIR > len(allowed):
            return None
        return np.flatnonzero(allowed).astype(np.int32)

    @functools.cached_property
    def shifts(self) -> np.ndarray:
        """What is added to each item's score: for novelty, to explore, or −∞ to rule it out."""
        count = len(self.lister.fitted.ids[ITEMS])
        is_plain = not (self.options.novelty or self.draw) and self.limits.allowed is None
        return np.zeros(count, np.float32) if is_plain else self._shifts(np.arange(count))

    def lists(self, audience: Audience, ids: pl.Series | None = None) -> Lists:
        """Return each member's best items. The members' `ids` find their own candidates and exclusions."""
        limits = self.limits
        skips = [self.skips(audience)]
        skips += [limits.excluded.of(ids)] if limits.excluded and ids is not None else []
        pairs = limits.candidates.of(ids) if limits.candidates and ids is not None else None
        if pairs is None and self.few is not None:
            pairs = every_pair(len(audience.indexes), self.few, audience.rated.columns)
        if pairs is not None:
            scores = self.scores(audience, pairs)
            for skipped in skips:
                scores[shared_entries(pairs, skipped)] = -np.inf
            return best_of(dataclasses.replace(pairs, values=scores), self.n)
        skipped = skips[0]
        if len(skips) > 1:
            skipped = side_by_side([dataclasses.replace(part, weights=None, columns=0) for part in skips])
        if self.scorer is None:
            return top_lists(self._rows(audience)[:, :-1].copy(), self._catalogue, skipped, self.n, limits.allowed)
        history = audience.history(self.lister.fitted)
        shifts = self._with_leaning(audience, self.shifts, slice(None))
        return self.scorer.top(history, skipped, self.n, shifts, self._liking(audience), thread_count(None))

    def skips(self, audience: Audience) -> Sparse:
        """Return the items that each member already has and so may not be shown. With `repeats` there are none."""
        return audience.rated.only(np.empty(0, np.int64)) if self.options.repeats else audience.rated

    def scores(self, audience: Audience, pairs: Sparse) -> np.ndarray:
        """Return the score of each entry of `pairs`, which has a row for each member."""
        members = pairs.row_index
        shifts = self._shifts(pairs.indexes)
        items, places = None, pairs.indexes
        if self.draw and len(places) < pairs.columns:  # Only these items' rows need be drawn.
            items, places = places, np.arange(len(places), dtype=np.int32)
        if self.scorer is None:
            rows = self._rows(audience)
            means = np.empty(len(members), np.float32)
            pair_scores(rows, self._item_rows(items), members, places, means)
            return means - rows[members, -1] + shifts
        scores = self.scorer.log_scores(audience.history(self.lister.fitted), pairs, thread_count(None))
        liking = self._liking(audience, items)
        if len(liking.users):
            blending.add_log_likings(liking, members, places, scores)
        return scores + self._with_leaning(audience, shifts, pairs.indexes)

    def columns(
        self, audience: Audience, ids: pl.Series | None = None, level: float | None = None
    ) -> tuple[np.ndarray, dict[str, np.ndarray | pl.Series]]:
        """Make the lists, and return which member each entry is for and the columns of the answer.

        With a `level`, the predictions come with intervals.
        """
        fitted = self.lister.fitted
        lists = self.lists(audience, ids)
        columns: dict[str, np.ndarray | pl.Series] = {
            "position": lists.positions,
            "item": fitted.ids[ITEMS].take(lists.items),
        }
        if self.scorer is not None:
            columns["score"] = np.exp(lists.scores, dtype=np.float64)
        if fitted.has_ratings:
            columns |= self._predictions(audience, lists, level)
        if self.scorer is not None and self.options.reasons:
            pairs = lists.pairs(len(audience.indexes), audience.rated.columns)
            history = audience.history(fitted)
            approvals = fitted.approvals(history.values)
            reasons = self.scorer.reasons(history, approvals, pairs, self.options.reasons, thread_count(None))
            columns["reasons"] = _as_lists(fitted.ids[ITEMS].take(reasons.indexes), reasons.offsets)
        return lists.queries, columns

    def _predictions(self, audience: Audience, lists: Lists, level: float | None) -> dict[str, np.ndarray]:
        """Return the columns of the listed items' predicted ratings and, for a list by rating, of their scores."""
        fitted = self.lister.fitted
        likelihood = fitted.likelihood
        users = audience.indexes[lists.queries]
        needs_variances = level is not None or not likelihood.is_linear
        scores = predict.scores(fitted, audience.rows, users, lists.items, needs_variances)
        columns = {}
        if self.scorer is None:
            # From the scan's own sums and one variance a user, so that the scores fall as the positions rise.
            variances = fitted.rating_model.noise_variance * audience.rows.noise[users]
            scanned = Scores(lists.scores + audience.rows.means[users, -1], variances, scores.users)
            columns["score"] = likelihood.moments(scanned)[0]
        if level is None:
            return {**columns, "prediction": likelihood.clipped(scores, likelihood.moments(scores)[0])}
        return {**columns, **predict.intervals(fitted, scores, level)}

    def _shifts(self, items: np.ndarray) -> np.ndarray:
        """Return what is added to the score of each of these items, for every member alike."""
        lister = self.lister
        shifts = np.zeros(len(items), np.float32)
        if self.options.novelty:
            shifts += lister.taste.shifts(self.options.novelty, items)
        if self.draw and not lister.fitted.has_ratings:
            shifts += self.draw.log_rates(items)
        if self.limits.allowed is not None:
            shifts[~self.limits.allowed[items]] = -np.inf
        return shifts

    def _with_leaning(self, audience: Audience, shifts: np.ndarray, items: np.ndarray | slice) -> np.ndarray:
        """Return `shifts`, raised for items like a visitor's likes and lowered for items like their dislikes.

        A rating that was asked for says more than the interactions that the blend learned from, above all while there
        are few.
        """
        if self.scorer is None or (leaning := audience.leaning) is None:
            return shifts
        ups, downs = self.scorer.lifts(leaning, items)
        return shifts + ups / (1 + audience.interests.counts[0]) - downs

    def _rows(self, audience: Audience) -> np.ndarray:
        """Return the members' rows of factors and bias: their means or, to explore, a draw."""
        return self.draw.rows(audience.rows, audience.indexes) if self.draw else audience.rows.means[audience.indexes]

    def _item_rows(self, items: np.ndarray | None) -> np.ndarray:
        """Return all the items' mean rows or, to explore, a draw of the rows of `items`, where None is all."""
        rows = self.lister.fitted.rating_model.rows[ITEMS]
        if self.draw is None:
            return rows.means
        return self._drawn_items if items is None else self.draw.rows(rows, items)

    def _liking(self, audience: Audience, items: np.ndarray | None = None) -> Liking:
        """Return what the kernels need to work out the chance that each member likes an item.

        It covers all items, or just `items` when only their rows are drawn.
        """
        fitted = self.lister.fitted
        if (rating_model := fitted.parts.rating_model) is None:
            return NO_LIKING
        thresholds = np.asarray(fitted.likelihood.liked_above(audience.users), np.float32)
        # The noise that spare dimensions stand in for is most of what the draws would add, at no cost.
        variance = max(rating_model.noise_variance, rating_model.spreads.noise**2 * bool(audience.rows.draws.size))
        stds = np.sqrt(np.float32(variance) * audience.rows.noise[audience.indexes])
        which = slice(None) if items is None else items
        rows = self._item_rows(items)
        liking = Liking(self._rows(audience), rows, thresholds, stds, self.lister.item_stds[which])
        if not self.options.novelty:
            return liking
        taste = self.lister.taste
        extended = taste.extended(rows, which) if self.draw else taste.items
        return taste.liking(liking._replace(items=extended), audience, self.options.novelty)

    @functools.cached_property
    def _drawn_items(self) -> np.ndarray:
        return self._item_rows(np.arange(len(self.lister.item_stds)))

    @functools.cached_property
    def _catalogue(self) -> top.Catalogue:
        return self.lister.catalogue(self._drawn_items) if self.draw else self.lister.by_rating


def every_pair(rows: int, items: np.ndarray, columns: int) -> Sparse:
    """Return a matrix of this shape in which each row has an entry for each of `items`."""
    indexes = np.tile(items, rows)
    return Sparse(np.arange(rows + 1) * len(items), indexes, np.zeros(len(indexes), np.float32), None, columns)


def _as_lists(values: pl.Series, offsets: np.ndarray) -> pl.Series:
    """Cut `values` at `offsets` into a series of lists."""
    counts = np.diff(offsets)
    width = int(counts.max(initial=1))
    places = np.where(np.arange(width) < counts[:, None], offsets[:-1, None] + np.arange(width), len(values))
    padded = values.extend_constant(None, 1).gather(places.ravel())
    return padded.reshape((len(counts), width)).arr.to_list().list.drop_nulls()
