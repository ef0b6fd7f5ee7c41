"""Fit the ranker.

The terms are first fitted without some interactions, and the blends learn from those what each signal is worth. Then
the terms that the blends kept are fitted to all the interactions.
"""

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
from pmfkit.ranking.ranker import TERMS, Ranker
from pmfkit.ranking.validation import Validation, validation_of

_MOST_INTERACTIONS = 20_000_000  # More would cost time and memory, and hardly change a table's strongest entries.
_FEWEST_INTERACTIONS = 3000  # With fewer, no blend is learned, and the exposure model ranks alone.


def fit_ranker(
    history_of: Callable[[np.ndarray], History],
    exposure: Exposure,
    backend: Backend,
    seed: int,
    cold_users: bool,
    support: int = 1,
) -> Ranker:
    """Fit the ranking terms and their blends to the interactions that `backend` holds.

    `exposure` has been fitted to those already, and `history_of` gives the history of any of their users. `cold_users`
    says that some users will have a vector and no interactions. Each entry of an item-item table will rest on at least
    `support` users.
    """
    counts, threads = backend.counts(USERS), backend.threads
    stride = -(-int(counts.sum()) // _MOST_INTERACTIONS)
    sample = history_of(np.arange(0, len(counts), stride))
    ranker = Ranker(backend.counts(ITEMS), len(counts), stride)
    if len(sample.values) >= _FEWEST_INTERACTIONS:
        validation = validation_of(sample, np.random.default_rng([seed, 3]))
        trial, trial_exposure = _fit_without_held_out(ranker, exposure, sample, validation, threads, support)
        anytime, upcoming = validation.anytime, validation.upcoming
        timeless = dataclasses.replace(trial, order=None, trend=None)
        ranker = dataclasses.replace(
            ranker,
            anytime=learn_blend(timeless, trial_exposure, anytime, cold_users, threads) or Blend.plain(),
            upcoming=learn_blend(trial, trial_exposure, upcoming, cold_users, threads) if upcoming else None,
        )
    if ranker.upcoming is None:
        sample = dataclasses.replace(sample, times=None)
    wanted = {*ranker.blend(recency=True).signals, *ranker.anytime.signals}
    return _with_terms(ranker, sample, wanted, None, threads, support)


def _fit_without_held_out(
    ranker: Ranker, exposure: Exposure, sample: History, validation: Validation, threads: int, support: int
) -> tuple[Ranker, Exposure]:
    """Fit the terms and the exposure model without the held-out interactions, for the validation queries alone."""
    holdout = hold_out(sample, validation.places)
    counts = ranker.counts - np.bincount(holdout.held_out.items, minlength=len(ranker.counts))
    users = exposure.vectors[USERS][:: ranker.stride]
    exposure = dataclasses.replace(exposure, vectors=(users, exposure.vectors[ITEMS]))
    exposure = unlearned(exposure, CpuBackend(holdout.rest.interactions, threads), counts, ranker.stride)
    shown = sum(each.history.interactions.column_counts() for each in (validation.anytime, validation.upcoming) if each)
    ranker = dataclasses.replace(ranker, counts=counts)
    return _with_terms(ranker, holdout.rest, None, np.flatnonzero(shown), threads, support), exposure


def _with_terms(
    ranker: Ranker,
    history: History,
    wanted: Collection[str] | None,
    asked: np.ndarray | None,
    threads: int,
    support: int,
) -> Ranker:
    """Return `ranker` with every term that `history` allows fitted to it. `Term.fit` describes the arguments."""
    kinds = {name: kind for name, kind in TERMS.items() if history.times is not None or not kind.needs_times}
    terms: dict[str, Any] = {name: kind.fit(history, threads, wanted, asked, support) for name, kind in kinds.items()}
    return dataclasses.replace(ranker, **terms)
