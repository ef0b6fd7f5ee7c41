"""A model without some users or items, and one that can be handed to anyone."""

import dataclasses
import decimal
import math

import numpy as np

from pmfkit.backends import ITEMS, SIDES, USERS
from pmfkit.data import Ids
from pmfkit.errors import PmfkitError
from pmfkit.fitted.reindex import reindexed
from pmfkit.fitted.state import Fitted
from pmfkit.inference.posterior import Parts, RatingModel
from pmfkit.inference.verdict import Convergence
from pmfkit.likelihoods.levels import is_stars
from pmfkit.likelihoods.scale import OPEN, Range
from pmfkit.online.update import recounted
from pmfkit.priors.attributes import without_unused_labels
from pmfkit.priors.drift import NO_TREND
from pmfkit.ranking import exposure
from pmfkit.summary import census_of

FEWEST_USERS = 5
"""What rests on fewer users could be traced to one of them. Official statistics suppress their cells by this rule."""


def without(fitted: Fitted, forgotten: list[np.ndarray], threads: int) -> Fitted:
    """Return `fitted` without the ids at each side's `forgotten` indexes, and without whatever only they had.

    An item that only a forgotten user rated has a row that is a copy of their taste, so it goes too. So does a
    feature's label that no other id has.
    """
    ratings = fitted.ratings
    stays = [np.isin(np.arange(len(fitted.ids[side])), forgotten[side], invert=True) for side in SIDES]
    kept = np.repeat(stays[USERS], fitted.counts[USERS]) & stays[ITEMS][ratings.item_index]
    if not (kept & ~fitted.scale.is_outlier(ratings.values)).any():
        raise PmfkitError("forgetting these would leave no ratings: delete the model instead")
    left = ratings.select(kept)
    never_rated = [fitted.ids[side].values.filter(stays[side] & (fitted.counts[side] == 0)) for side in SIDES]
    users, items = left.users.union(Ids(never_rated[USERS])), left.items.union(Ids(never_rated[ITEMS]))
    smaller = recounted(reindexed(fitted, left.under(users, items)), threads)
    of_users, of_items = (known and without_unused_labels(known) for known in smaller.parts.attributes)
    return smaller.with_parts(attributes=(of_users, of_items))


def item_side(fitted: Fitted, threads: int) -> Fitted:
    """Return a model with what visitors need and no more.

    It has no user's id, row or rating, and no item or pair of items that few users have.
    """
    if fitted.census and fitted.counts[ITEMS].min() < FEWEST_USERS:
        raise PmfkitError(
            f"this file without users is from an older pmfkit, and has items that fewer than {FEWEST_USERS} users had, "
            "which can give their histories away: save it again from the whole model"
        )
    if fitted.census:
        return fitted
    census = census_of(fitted)
    values = fitted.ratings.values[:100_000]
    if not is_stars(values[~fitted.scale.is_outlier(values)]):  # The levels are then people's own values.
        census = dataclasses.replace(census, levels=None)
    shared = _widely_shared(fitted, threads)
    bare = reindexed(shared, shared.ratings.of_users(slice(0, 0)))
    verdict = Convergence.of(fitted.training).problem  # It outlives the trace, whose scores are of single users.
    training = dataclasses.replace(fitted.training, convergence_problem=verdict, trace=None, updates=())
    return Fitted(bare.ratings, _for_visitors(bare.parts, fitted.ratings.values), training, census)


def _widely_shared(fitted: Fitted, threads: int) -> Fitted:
    """Return `fitted` with just the items, and the entries of item-item tables, that enough users have."""
    is_common = fitted.counts[ITEMS] >= FEWEST_USERS
    if not is_common.any():
        raise PmfkitError(
            f"a file without users keeps only the items that at least {FEWEST_USERS} users have, "
            f"and no item here has more than {fitted.counts[ITEMS].max()}"
        )
    # The blend is fitted again too, since it has to learn what the thinner tables are worth.
    ranker = fitted.fit_ranker(support=FEWEST_USERS)
    thinner = fitted.with_parts(ranker=ranker)
    common = reindexed(thinner, fitted.ratings.select(is_common[fitted.ratings.item_index]))
    # The precisions are sums over the items. Less the items that are left, they would give away the others.
    vectors = exposure.with_vectors(common.exposure, common.exposure.vectors, common.counts, threads)
    return common.with_parts(exposure=vectors)


def _for_visitors(parts: Parts, values: np.ndarray) -> Parts:
    """Return `parts` without what only an update reads, and without any one rating's value or time."""
    ranker = parts.ranker
    if ranker and ranker.trend:  # A visitor comes after every tick of its clock, and so needs none of them.
        ranker = dataclasses.replace(ranker, trend=dataclasses.replace(ranker.trend, clock=np.zeros(1, int)))
    rating_model = parts.rating_model and _blurred(parts.rating_model, values)
    return dataclasses.replace(parts, rating_model=rating_model, ranker=ranker, attributes=(None, None))


def _blurred(whole: RatingModel, values: np.ndarray) -> RatingModel:
    """Return `whole` without the numbers from which one item's vector, one time or one rating could be worked out."""
    maps, scale = whole.feature_maps, whole.likelihood.scale
    if maps:  # The items' centre is a sum over all of them too.
        maps = maps[USERS], dataclasses.replace(maps[ITEMS], center=np.zeros_like(maps[ITEMS].center))
    of_users, of_items = (drift and dataclasses.replace(drift, trend=NO_TREND) for drift in whole.drifts)
    if scale.observed:  # An end of the scale that few of the `values` share is one user's rating.
        ends = scale.low, scale.high
        low, high = (
            end if np.sum(values == end) >= FEWEST_USERS else rounded
            for end, rounded in zip(ends, _rounded_outward(ends, OPEN), strict=True)
        )
        scale = dataclasses.replace(scale, low=low, high=high)
    scale = dataclasses.replace(
        scale, usual=_rounded_outward(scale.usual, OPEN), limits=_rounded_outward(scale.limits, (scale.low, scale.high))
    )
    likelihood = dataclasses.replace(whole.likelihood, scale=scale)
    return dataclasses.replace(whole, feature_maps=maps, drifts=(of_users, of_items), likelihood=likelihood)


def _rounded_outward(ends: Range, bounds: Range) -> Range:
    """Widen `ends` to two digits, counted from the `bounds` beside them if those are finite, or else from zero.

    The exact ends of a range would give away the least and the greatest rating.
    """
    rounded = []
    for end, bound, way in zip(ends, bounds, (decimal.ROUND_FLOOR, decimal.ROUND_CEILING), strict=True):
        origin = bound if math.isfinite(bound) else 0.0
        rounded.append(origin + float(decimal.Context(2, way).create_decimal(end - origin)))
    return rounded[0], rounded[1]
