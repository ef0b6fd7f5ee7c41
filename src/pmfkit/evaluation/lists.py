"""The metrics of top-N lists. Every item that a user may be shown is ranked."""

from typing import Any

import numpy as np
import polars as pl

from pmfkit.backends import ITEMS, USERS
from pmfkit.data import Ratings
from pmfkit.data.clock import blanks_first, in_unit_of, is_after, resolution
from pmfkit.evaluation.baselines import PopularityList
from pmfkit.fitted.state import Fitted
from pmfkit.lists.audience import Audience
from pmfkit.lists.listing import Listing
from pmfkit.threads import blocks

_METRICS = "ndcg", "precision", "recall"
_ENTRIES_PER_BATCH = 1_000_000
_MOSTLY = 0.9  # The share of the test ratings that must be later for the test to count as later.


def is_later(fitted: Fitted, test: Ratings, users: np.ndarray) -> bool:
    """Return whether nearly all test ratings come after all of their user's training ratings.

    A new user's must come after everyone's.
    """
    trained = fitted.ratings
    if "time" not in trained.columns or "time" not in test.columns:
        return False
    times = blanks_first(trained.columns["time"])
    rated = np.flatnonzero(fitted.counts[USERS])
    lasts = np.full(len(fitted.counts[USERS]) + 1, times.max())
    lasts[rated] = np.maximum.reduceat(times, trained.offsets[rated])
    tested = in_unit_of(test.columns["time"], trained.columns["time"])
    return bool(np.mean(~is_after(lasts[users], blanks_first(tested), resolution(tested))) >= _MOSTLY)


def standard_error(values: np.ndarray) -> float | None:
    """Return the standard error of the mean of `values`, or None if there are fewer than two."""
    return float(values.std(ddof=1) / np.sqrt(len(values))) if len(values) > 1 else None


def relevant_ratings(fitted: Fitted, test: Ratings) -> np.ndarray:
    """Return the positions of the test ratings that a list should hit: those above the training mean.

    For implicit feedback, every interaction is relevant.
    """
    return np.flatnonzero(test.values > fitted.scale.mean) if fitted.has_ratings else np.arange(len(test))


def list_figures(listing: Listing, test: Ratings, indexes: list[np.ndarray], n: int) -> dict[str, Any]:
    """Return the fields of `Evaluation` that judge lists of `n` items, for the model and for the baselines.

    `indexes` has each test rating's user and item in the model. Only users with a relevant test rating count.
    """
    fitted = listing.lister.fitted
    relevant = relevant_ratings(fitted, test)
    _, firsts, members, wanted = np.unique(
        test.user_index[relevant], return_index=True, return_inverse=True, return_counts=True
    )
    if not len(wanted):
        return {}
    users = indexes[USERS][relevant[firsts]]
    baselines = PopularityList.of(fitted)
    shown = np.zeros(len(listing.shifts), bool)
    found = {name: np.empty((len(_METRICS), len(users))) for name in ("model", *baselines)}
    for block in blocks(len(wanted), 1 + _ENTRIES_PER_BATCH // listing.n):
        audience = Audience.known(fitted, users[block])
        own = slice(*members.searchsorted([block.start, block.stop]))  # The relevant ratings of these users.
        lists = {name: baseline.lists(listing.skips(audience), listing.n) for name, baseline in baselines.items()}
        lists["model"] = listing.lists(audience)
        shown[lists["model"].items] = True
        for name, each in lists.items():
            found[name][:, block] = each.judged(
                members[own] - block.start, indexes[ITEMS][relevant[own]], wanted[block], n
            )

    figures = _summarized(found["model"])
    rows = []
    for name in baselines:
        figures |= {f"{name}_{metric}": float(own.mean()) for metric, own in zip(_METRICS, found[name], strict=True)}
    known = np.append(fitted.counts[USERS], 0)[users] > 0
    for kind, mask in ("known", known), ("new", ~known):
        if count := int(mask.sum()):
            kinds = {name: _summarized(values[:, mask]) for name, values in found.items()}
            rows += [{"user_kind": kind, "lists": name, "users": count, **own} for name, own in kinds.items()]
            figures |= {f"{kind}_users": count, **{f"{kind}_{key}": kinds["model"][key] for key in ("ndcg", "recall")}}
    return figures | {
        "ndcg_gain_se": standard_error(found["model"][0] - found["popularity"][0]),
        "catalog_coverage": float(shown.mean()),
        "by_user_kind": pl.DataFrame(rows, schema_overrides={f"{metric}_se": pl.Float64 for metric in _METRICS}),
    }


def _summarized(values: np.ndarray) -> dict[str, object]:
    """Return each metric's mean and standard error by name, given its values as (metrics, users)."""
    figures: dict[str, object] = {}
    for metric, own in zip(_METRICS, values, strict=True):
        figures |= {metric: float(own.mean()), f"{metric}_se": standard_error(own)}
    return figures
