"""Fit implicit feedback: the exposure model alone, with its settings and rank chosen on held-out interactions."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from pmfkit.backends import ITEMS, USERS, Backend
from pmfkit.data.holdout import Holdout, at_random, hold_out, places_of, within_users
from pmfkit.data.sparse import Sparse, offsets_of
from pmfkit.inference.options import Implicit
from pmfkit.inference.posterior import Parts, Step
from pmfkit.inference.run import ImplicitTask
from pmfkit.inference.search import Search
from pmfkit.kernels import top
from pmfkit.priors import attributes
from pmfkit.ranking import exposure
from pmfkit.ranking.exposure import Exposure, Propensity, Settings
from pmfkit.ranking.top_n import top_lists

_MOST_VALIDATION_USERS = 6000
_HELD_OUT_SHARE = 0.15  # Of each validation user's interactions.
_FEWEST_HELD_OUT = 1000  # With fewer there is no search, and the default settings are used.
_LIST_LENGTH = 50  # Long lists give a steadier nDCG.
_FIRST_TRIAL_SWEEPS, _TRIAL_SWEEPS = 4, 2  # A later trial needs fewer, since it starts from the one before.
_POWERS = 0.17, 0.27  # A search uses these for `Settings.powers`.


@dataclass
class ImplicitState:
    exposure: Exposure
    searches: list[Search]
    """The searches for the settings, which run one after another. See `_searches`."""
    steps: int = 0
    """The number of trials and sweeps so far."""
    sweep: int = 0
    """The number of sweeps over all the interactions so far. They come after the trials."""
    finished: bool = False

    def fits(self, start: ImplicitState) -> bool:
        rank = self.exposure.vectors[USERS].shape[1]
        return [table.shape for table in self.exposure.vectors] == [(len(own), rank) for own in start.exposure.vectors]


class _Validation:
    """Scores an exposure model by how high it ranks each user's held-out interactions."""

    def __init__(self, holdout: Holdout[Backend]) -> None:
        self.rest = holdout.rest
        self._answers = holdout.held_out.items
        # There is one query for each user who has a held-out interaction.
        self._users, self._query_of_answer, self._answer_counts = np.unique(
            holdout.held_out.users, return_inverse=True, return_counts=True
        )
        # A user's list skips the items that the model was fitted to.
        user_counts, self._item_counts = self.rest.counts(USERS), self.rest.counts(ITEMS)
        seen = self.rest.sample(places_of(offsets_of(user_counts), self._users))
        offsets = offsets_of(user_counts[self._users])
        self._skips = Sparse(offsets, seen.items, seen.values, None, len(self._item_counts))

    def ndcg(self, model: Exposure) -> np.ndarray:
        """Return each validation user's nDCG under a `model` that was fitted to `rest`."""
        user_vectors, item_vectors = model.vectors
        popularity = Propensity(model, self._item_counts, len(user_vectors)).levels
        catalogue = top.catalogue(item_vectors, bases=popularity, floor=0, promise=popularity)
        lists = top_lists(user_vectors[self._users], catalogue, self._skips, _LIST_LENGTH, None)
        ndcg, _, _ = lists.judged(self._query_of_answer, self._answers, self._answer_counts, _LIST_LENGTH)
        return ndcg


def _validation(backend: Backend, seed: int) -> _Validation | None:
    """Hold out a share of some users' interactions. Returns None if they would be too few to choose settings by."""
    rng, counts = np.random.default_rng([seed, 1]), backend.counts(USERS)
    users = at_random(len(counts), _MOST_VALIDATION_USERS, rng)
    places = within_users(offsets_of(counts), users, _HELD_OUT_SHARE, rng)
    return _Validation(hold_out(backend, places)) if len(places) >= _FEWEST_HELD_OUT else None


def _searches(with_rank: bool) -> list[Search]:
    """Return a search for each setting. A search lowers a penalty step by step, so each setting is put as a penalty."""
    empty_cell_weight = Search(0.5, ratio=0.38, span=20, patience=1)
    ridge = Search(1.6, ratio=0.625, span=2, patience=1)
    inverse_rank = Search(1 / exposure.RANK, ratio=0.5, span=1.5, patience=1)
    return [empty_cell_weight, ridge, inverse_rank] if with_rank else [empty_cell_weight, ridge]


class ImplicitRun:
    """Tries settings with some interactions held out, and then fits the best of them to all the interactions.

    A run that starts from an earlier model keeps that model's settings, and makes no trials.
    """

    def __init__(self, method: Implicit, task: ImplicitTask) -> None:
        self._method, self._task = method, task
        searches: list[Search] = []
        if task.start is not None:
            items = task.start.vectors[ITEMS]
            first = exposure.start(task.backend, task.seed, method.rank or items.shape[1], task.start.settings, items)
        elif validation := _validation(task.backend, task.seed):
            self._validation = validation
            searches = _searches(with_rank=method.rank is None)
            first = self._next_start(searches, None)
        else:
            first = exposure.start(task.backend, task.seed, method.rank or exposure.RANK, Settings())
        self.state = ImplicitState(first, searches)

    def step(self) -> Step:
        """Make one trial or, once the searches are done, one sweep over all the interactions."""
        state, sweeps = self.state, self._method.sweeps
        state.steps += 1
        if unfinished := [search for search in state.searches if not search.done]:
            self._try_settings(unfinished[0])
            return Step(stage="search", sweep=state.steps, total=state.steps + 2 * len(unfinished) + sweeps)
        state.sweep += 1
        state.exposure = exposure.sweep(state.exposure, self._task.backend, state.sweep, sweeps)
        state.finished = state.sweep == sweeps
        return Step(stage="fitting", sweep=state.steps, total=state.steps - state.sweep + sweeps)

    def _try_settings(self, search: Search) -> None:
        """Fit the current settings without the held-out interactions, and tell `search` each user's loss."""
        state = self.state
        sweeps = _FIRST_TRIAL_SWEEPS if state.steps == 1 else _TRIAL_SWEEPS
        model = exposure.swept(state.exposure, self._validation.rest, sweeps)
        search.record(1 - self._validation.ndcg(model))
        state.exposure = self._next_start(state.searches, model)

    def _next_start(self, searches: list[Search], last: Exposure | None) -> Exposure:
        """Start the next trial, or the final fit, at the searches' current settings and the `last` trial's vectors."""
        empty_cell_weight, ridge, *inverse_rank = searches
        confidence = 1 + 1 / empty_cell_weight.penalty
        multiple = ridge.penalty if empty_cell_weight.done else 1
        # The best ridge grows more slowly than the confidence.
        shrinkage = multiple * Settings.shrinkage * (Settings.confidence / confidence) ** 0.25
        rank = self._method.rank or round(1 / inverse_rank[0].penalty)
        backend = self._task.backend if searches[-1].done else self._validation.rest
        items = None if last is None else last.vectors[ITEMS]
        return exposure.start(backend, self._task.seed, rank, Settings(_POWERS, confidence, shrinkage), items)

    def convergence_problem(self) -> None:
        return None

    def trace(self) -> None:
        return None

    def result(self) -> Parts:
        task = self._task
        model = dataclasses.replace(self.state.exposure, count_unit=task.count_unit or 1.0)
        users, items = (
            None if cells is None else attributes.of_vectors(cells, vectors)
            for cells, vectors in zip(task.attributes, model.vectors, strict=True)
        )
        return Parts(count_scale=task.scale, exposure=model, attributes=(users, items))
