"""Reasons why a test's figures may say little about the model. No message names a user, so that any may be shared."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from pmfkit.backends import ITEMS, SIDES
from pmfkit.data import Ratings
from pmfkit.data.clock import blanks_first, in_unit_of, is_after, resolution
from pmfkit.errors import warn
from pmfkit.evaluation.lists import relevant_ratings
from pmfkit.evaluation.resemblance import has_swapped_ids, tail_share
from pmfkit.fitted.lookup import NAMES
from pmfkit.fitted.state import Fitted
from pmfkit.io.options import option
from pmfkit.io.terminal import counted

_FEWEST = 30  # With fewer, a standard error is itself too uncertain to judge by.
_RARE = 0.05
"""A test is unlike the training ratings if less than this share of its ids are theirs. Numbered ids from another
data set match this often by accident."""
_TAIL = 0.1
"""Or if less than this share of their values reach its median. That is about a half for an honest test, and 0.08 for
five stars that are taken for ten."""


class Doubts(TypedDict):
    """The fields of `Evaluation` that say how far its figures can be trusted."""

    repeat_share: float
    doubts: tuple[str, ...]
    can_judge_predictions: bool
    can_judge_lists: bool


@dataclass(frozen=True)
class _Doubt:
    """One reason for doubt, and whether it rules out a verdict on the predictions and on the lists."""

    message: str
    voids_predictions: bool = True
    voids_lists: bool = True
    warns: bool = False
    """Whether it looks like a mistake. A small test is a common choice."""


def doubts_about(fitted: Fitted, test: Ratings, indexes: list[np.ndarray], repeats: bool) -> Doubts:
    """Find every reason why this test's figures may mislead, and warn of those that look like mistakes.

    `indexes` has each test rating's user and item, and `repeats` is whether lists may hold a user's own items.
    """
    places, is_repeat = fitted.ratings.places_of(test)
    listable = (indexes[ITEMS] < len(fitted.ids[ITEMS])) & (repeats | ~is_repeat)
    relevant = relevant_ratings(fitted, test)
    users_with_a_chance = len(np.unique(test.user_index[relevant[listable[relevant]]]))
    found = [
        *_known_pairs(fitted, test, places, is_repeat, repeats),
        *_other_ids(fitted, test, indexes),
        *_too_few(len(test), users_with_a_chance),
    ]
    if fitted.has_ratings:
        found += [*_other_values(fitted, test), *_censored(test)]
    for doubt in found:
        if doubt.warns:
            warn(doubt.message)
    return Doubts(
        repeat_share=float(is_repeat.mean()),
        doubts=tuple(doubt.message for doubt in found),
        can_judge_predictions=fitted.has_ratings and not any(doubt.voids_predictions for doubt in found),
        can_judge_lists=not any(doubt.voids_lists for doubt in found),
    )


def _known_pairs(
    fitted: Fitted, test: Ratings, places: np.ndarray, is_repeat: np.ndarray, repeats: bool
) -> Iterator[_Doubt]:
    """Yield doubts about the test ratings whose pair is in training too, where it lies at `places`.

    Such a rating is a new event if it is later than the training rating, and otherwise may be that same rating.
    """
    is_dated = "time" in fitted.ratings.columns and "time" in test.columns
    found = is_repeat.copy()
    if is_dated:
        trained = fitted.ratings.columns["time"]
        tested = in_unit_of(test.columns["time"], trained)[is_repeat]
        earlier = trained[places[is_repeat]]
        found[is_repeat] = ~is_after(blanks_first(tested), blanks_first(earlier), resolution(trained))
    seen = int(found.sum())
    later = int((is_repeat & ~found).sum())
    enough = math.sqrt(len(test))  # Fewer move a mean by less than its standard error.
    overlap = f"{seen:,} of the {len(test):,} test ratings are of pairs that the model was fitted to"
    allow = f"judge lists that may hold them with {option('repeats', True)}"
    may_be_new = not is_dated and not fitted.has_ratings  # Interactions recur, which only times could show.
    if 0 < seen < enough:
        yield _Doubt(f"{overlap}, too few to sway the figures", voids_predictions=False, voids_lists=False, warns=True)
    elif seen and may_be_new and repeats:
        message = f"{overlap}. With no times to tell by, they are taken for repeats, and not for the same interactions"
        yield _Doubt(message, voids_predictions=False, voids_lists=False)
    elif seen:
        effect = "errors will look too good, and " * fitted.has_ratings + "lists will mislead"
        advice = "Test on ratings that were held out" + f" or, if these are repeats, {allow}" * may_be_new
        yield _Doubt(f"{overlap} ({seen / len(test):.0%}): {effect}. {advice}", warns=True)
    if later >= enough and not repeats:
        yield _Doubt(
            f"{later:,} of the {len(test):,} test ratings ({later / len(test):.0%}) are repeats of an item that the "
            f"user already has. Lists leave those items out, so they count as misses: {allow}",
            voids_predictions=False,
            voids_lists=False,
        )


def _other_ids(fitted: Fitted, test: Ratings, indexes: list[np.ndarray]) -> Iterator[_Doubt]:
    """Yield doubts if the test's users and items look swapped, or if the model knows hardly any of them."""
    if has_swapped_ids(fitted, test):
        yield _Doubt(
            "the test's users look like the model's items, or its items like the model's users, by how often each id "
            "occurs. Check that the two columns are not swapped",
            warns=True,
        )
        return
    for side in SIDES:
        name, known = NAMES[side], int((indexes[side] < len(fitted.ids[side])).sum())
        if known < _RARE * len(indexes[side]):
            yield _Doubt(
                f"the model knows the {name} of {f'only {known:,}' if known else 'none'} of the test ratings, so the "
                f"figures are those of a cold start. Check that the {name} ids are written as in training",
                warns=known > 0,  # If none is known, looking them up has warned already, with an example.
            )


def _too_few(ratings: int, users_with_a_chance: int) -> Iterator[_Doubt]:
    """Yield a doubt if the test has too few ratings, or too few users whose list could hold a liked test item."""
    if ratings < _FEWEST:
        yield _Doubt(f"the test has {counted(ratings, 'rating')}, too few to tell how good the model is")
    elif not users_with_a_chance:
        yield _Doubt("no hit is possible, since no list may hold any liked test item", voids_predictions=False)
    elif users_with_a_chance < _FEWEST:
        message = f"a hit is possible for {counted(users_with_a_chance, 'user')}, too few to tell how good lists are"
        yield _Doubt(message, voids_predictions=False)


def _censored(test: Ratings) -> Iterator[_Doubt]:
    """Yield a doubt if some test ratings are bounds, which have no exact value to compare a prediction with."""
    if test.bounds is not None and (censored := int(np.count_nonzero(test.bounds))):
        is_too_few = len(test) - censored < _FEWEST
        yield _Doubt(
            f"the test has {counted(censored, 'censored rating')} among {len(test):,}. With no exact value, such a "
            "rating is left out of the errors, the coverage and the log loss"
            + ", and too few others remain"
            * is_too_few,
            voids_predictions=is_too_few,
            voids_lists=False,
        )


def _other_values(fitted: Fitted, test: Ratings) -> Iterator[_Doubt]:
    """Yield a doubt if the test's values look as if they were on another scale, or if they have outliers."""
    scale, training = fitted.scale, fitted.ratings.values
    values = test.values
    exact = values if test.bounds is None else values[test.bounds == 0]
    outliers = exact[scale.is_outlier(exact)].astype(np.float64)
    if len(values) >= _FEWEST and tail_share(training, values) < _TAIL:
        yield _Doubt(
            f"the test ratings {_extent(values)}, unlike the training ratings, which {_extent(training)}. "
            "Check that they are on the same scale",
            warns=True,
        )
    elif len(outliers):
        yield _Doubt(
            f"the test has {counted(len(outliers), 'outlier')}, as far out as "
            f"{outliers[np.abs(outliers - scale.mean).argmax()]:g}, and the errors are not robust to that",
            voids_predictions=False,
            voids_lists=False,
        )


def _extent(values: np.ndarray) -> str:
    return f"run from {values.min():g} to {values.max():g} about a median of {np.median(values):g}"
