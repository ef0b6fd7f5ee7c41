"""Fit the ranker: the terms without some interactions, the blends on those, and then the terms that earned a place."""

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
_FEWEST_INTERACTIONS = 3000


def fit_ranker(
    history_of: Callable[[np.ndarray], History],
    exposure: Exposure,
    backend: Backend,
    seed: int,
    cold_users: bool,
    support: int = 1,
) -> Ranker:
    """`backend` holds the interactions that `exposure` was fitted to, and `history_of` gives those of any users.

    `cold_users` will have a vector and no interactions. Each entry of an item-item table rests on at least
    `support` users.
    """
    counts, threads = backend.counts(USERS), backend.threads
    stride = -(-int(counts.sum()) // _MOST_INTERACTIONS)
    sample = history_of(np.arange(0, len(counts), stride))
    ranker = Ranker(backend.counts(ITEMS), len(counts), stride)
    if len(sample.values) >= _FEWEST_INTERACTIONS:
        validation = validation_of(sample, np.random.default_rng([seed, 3]))
        trial, blind = _blind(ranker, exposure, sample, validation, threads, support)
        anytime, upcoming = validation.anytime, validation.upcoming
        timeless = dataclasses.replace(trial, order=None, trend=None)
        ranker = dataclasses.replace(
            ranker,
            anytime=learn_blend(timeless, blind, anytime, cold_users, threads) or Blend.plain(),
            upcoming=learn_blend(trial, blind, upcoming, cold_users, threads) if upcoming else None,
        )
    if ranker.upcoming is None:
        sample = dataclasses.replace(sample, times=None)
    wanted = {*ranker.blend(True).signals, *ranker.anytime.signals}
    return _with_terms(ranker, sample, wanted, None, threads, support)


def _blind(
    ranker: Ranker, exposure: Exposure, sample: History, validation: Validation, threads: int, support: int
) -> tuple[Ranker, Exposure]:
    """Fit the terms and the exposure model without the held-out interactions, for the validation queries alone."""
    holdout = hold_out(sample, validation.places)
    counts = ranker.counts - np.bincount(holdout.held_out.items, minlength=len(ranker.counts))
    users = exposure.vectors[USERS][:: ranker.stride]
    exposure = dataclasses.replace(exposure, vectors=(users, exposure.vectors[ITEMS]))
    blind = unlearned(exposure, CpuBackend(holdout.rest.interactions, threads), counts, ranker.stride)
    shown = sum(each.history.interactions.column_counts() for each in (validation.anytime, validation.upcoming) if each)
    ranker = dataclasses.replace(ranker, counts=counts)
    return _with_terms(ranker, holdout.rest, None, np.flatnonzero(shown), threads, support), blind


def _with_terms(
    ranker: Ranker,
    history: History,
    wanted: Collection[str] | None,
    asked: np.ndarray | None,
    threads: int,
    support: int,
) -> Ranker:
    kinds = {name: kind for name, kind in TERMS.items() if history.times is not None or not kind.needs_times}
    terms: dict[str, Any] = {name: kind.fit(history, threads, wanted, asked, support) for name, kind in kinds.items()}
    return dataclasses.replace(ranker, **terms)
