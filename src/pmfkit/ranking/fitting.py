"""Fit relevance: the terms without some picks, the blends on those picks, and then the terms that earned a place."""

import dataclasses
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from pmfkit.backends import ITEMS, USERS, Backend
from pmfkit.backends.cpu import CpuBackend
from pmfkit.data.holdout import hold_out
from pmfkit.ranking.blend import Blend
from pmfkit.ranking.exposure import Exposure, unlearned
from pmfkit.ranking.history import History
from pmfkit.ranking.learning import learn_blend
from pmfkit.ranking.relevance import TERMS, Relevance
from pmfkit.ranking.validation import Validation, validation_of

_MOST_PICKS = 20_000_000  # More would cost time and memory, and hardly change a table's strongest entries.
_FEWEST_PICKS = 3000


def fit_relevance(
    history_of: Callable[[np.ndarray], History],
    exposure: Exposure,
    backend: Backend,
    seed: int,
    cold_users: bool,
    support: int = 1,
) -> Relevance:
    """`backend` holds the picks that `exposure` was fitted to, and `history_of` gives those of any users.

    With `cold_users`, some users will have a vector and no picks. Each entry of an item-item table rests on at least
    `support` users.
    """
    counts, threads = backend.counts(USERS), backend.threads
    stride = -(-int(counts.sum()) // _MOST_PICKS)
    sample = history_of(np.arange(0, len(counts), stride))
    relevance = Relevance(backend.counts(ITEMS), len(counts), stride)
    if len(sample.values) >= _FEWEST_PICKS:
        validation = validation_of(sample, np.random.default_rng([seed, 3]))
        trial, blind = _blind(relevance, exposure, sample, validation, threads, support)
        anytime, upcoming = validation.anytime, validation.upcoming
        timeless = dataclasses.replace(trial, order=None, trend=None)
        relevance = dataclasses.replace(
            relevance,
            anytime=learn_blend(timeless, blind, anytime, cold_users, threads) or Blend.plain(),
            upcoming=learn_blend(trial, blind, upcoming, cold_users, threads) if upcoming else None,
        )
    if relevance.upcoming is None:
        sample = dataclasses.replace(sample, times=None)
    wanted = {*relevance.blend(True).signals, *relevance.anytime.signals}
    return _with_terms(relevance, sample, wanted, None, threads, support)


def _blind(
    relevance: Relevance, exposure: Exposure, sample: History, validation: Validation, threads: int, support: int
) -> tuple[Relevance, Exposure]:
    """Fit the terms and the exposure model without the held-out interactions, for the validation queries alone."""
    holdout = hold_out(sample, validation.places)
    counts = relevance.counts - np.bincount(holdout.held_out.items, minlength=len(relevance.counts))
    users = exposure.vectors[USERS][:: relevance.stride]
    exposure = dataclasses.replace(exposure, vectors=(users, exposure.vectors[ITEMS]))
    blind = unlearned(exposure, CpuBackend(holdout.rest.picks, threads), counts, relevance.stride)
    shown = sum(each.history.picks.column_counts() for each in (validation.anytime, validation.upcoming) if each)
    relevance = dataclasses.replace(relevance, counts=counts)
    return _with_terms(relevance, holdout.rest, None, np.flatnonzero(shown), threads, support), blind


def _with_terms(
    relevance: Relevance,
    history: History,
    wanted: Collection[str] | None,
    asked: np.ndarray | None,
    threads: int,
    support: int,
) -> Relevance:
    kinds = {name: kind for name, kind in TERMS.items() if history.times is not None or not kind.needs_times}
    terms: dict[str, Any] = {name: kind.fit(history, threads, wanted, asked, support) for name, kind in kinds.items()}
    return dataclasses.replace(relevance, **terms)
