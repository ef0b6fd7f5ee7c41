"""Implicit feedback: the exposure model alone, with its settings and rank chosen on held-out picks."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from pmfkit.backends import ITEMS, USERS
from pmfkit.data.sparse import Sparse, offsets_of, stretches
from pmfkit.inference.options import Implicit
from pmfkit.inference.posterior import Parts, Step
from pmfkit.inference.run import ImplicitTask
from pmfkit.inference.search import Search
from pmfkit.kernels import top
from pmfkit.kernels.placement import on_host
from pmfkit.priors import attributes
from pmfkit.ranking import exposure
from pmfkit.ranking.exposure import Exposure, Propensity, Settings
from pmfkit.ranking.top_n import top_lists

_FEWEST_HELD_OUT, _MOST_USERS, _HELD_SHARE = 1000, 6000, 0.15
_LENGTH = 50  # Of the lists that are judged. Long ones give a steadier score.
_POWERS = 0.17, 0.27


def _paths(with_rank: bool) -> list[Search]:
    """Three kinds of penalty, searched in turn: the weight of an unpicked cell, the ridge, and 1 / the rank."""
    paths = [Search(0.5, ratio=0.38, span=20, patience=1), Search(1.6, ratio=0.625, span=2, patience=1)]
    return paths + [Search(1 / exposure.RANK, ratio=0.5, span=1.5, patience=1)] * with_rank


@dataclass
class ImplicitState:
    exposure: Exposure
    searches: list[Search]
    steps: int = 0
    sweep: int = 0
    finished: bool = False

    def fits(self, start: "ImplicitState") -> bool:
        rank = self.exposure.vectors[USERS].shape[1]
        return [table.shape for table in self.exposure.vectors] == [(len(own), rank) for own in start.exposure.vectors]


class ImplicitRun:
    def __init__(self, method: Implicit, task: ImplicitTask) -> None:
        self._method, self._task, backend = method, task, task.backend
        rng, counts = np.random.default_rng([task.seed, 1]), backend.counts(USERS)
        judged = np.sort(rng.choice(len(counts), min(len(counts), _MOST_USERS), replace=False))
        places = stretches(offsets_of(counts)[judged], counts[judged])
        self._picks, self._hidden = backend.sample(places), rng.random(len(places)) < _HELD_SHARE
        old = task.start
        if old is None and self._hidden.sum() >= _FEWEST_HELD_OUT:
            self._rest, searches = backend.without(places[self._hidden]), _paths(method.rank is None)
            self.state = ImplicitState(self._started(searches, None), searches)
        elif old is None:
            self.state = ImplicitState(exposure.start(backend, task.seed, method.rank or exposure.RANK, Settings()), [])
        else:
            items = old.vectors[ITEMS]
            self.state = ImplicitState(
                exposure.start(backend, task.seed, method.rank or items.shape[1], old.settings, items), []
            )

    def step(self) -> Step:
        state, sweeps = self.state, self._method.sweeps
        state.steps += 1
        if left := [search for search in state.searches if not search.done]:
            fit = exposure.swept(state.exposure, self._rest, 2 if state.steps > 1 else 4)
            left[0].record(1 - self._gains(on_host(fit)))
            state.exposure = self._started(state.searches, fit)
            return Step(stage="search", sweep=state.steps, total=state.steps + 2 * len(left) + sweeps)
        state.sweep += 1
        state.exposure = exposure.sweep(state.exposure, self._task.backend, state.sweep, sweeps)
        state.finished = state.sweep == sweeps
        return Step(stage="fitting", sweep=state.steps, total=state.steps - state.sweep + sweeps)

    def _started(self, searches: list[Search], last: Exposure | None) -> Exposure:
        """The start of the next trial, or of the fit itself. The best ridge grows more slowly than the confidence."""
        unpicked, ridge, *narrowness = (search.penalty for search in searches)
        confidence, ridge = 1 + 1 / unpicked, ridge if searches[0].done else 1
        settings = Settings(
            _POWERS, confidence, ridge * Settings.shrinkage * (Settings.confidence / confidence) ** 0.25
        )
        backend = self._task.backend if searches[-1].done else self._rest
        rank = self._method.rank or round(1 / narrowness[0])
        return exposure.start(backend, self._task.seed, rank, settings, None if last is None else last.vectors[ITEMS])

    def _gains(self, fit: Exposure) -> np.ndarray:
        """Each user's nDCG on their held-out picks."""
        picks, hidden, counts = self._picks, self._hidden, self._rest.counts(ITEMS)
        users, members, wanted = np.unique(picks.users[hidden], return_inverse=True, return_counts=True)
        kept = ~hidden & np.isin(picks.users, users)
        offsets = np.append(picks.users[kept].searchsorted(users), kept.sum())
        skips = Sparse(offsets, picks.items[kept], picks.values[kept], None, len(counts))
        levels = Propensity(fit, counts, len(fit.vectors[USERS])).levels
        catalogue = top.catalogue(fit.vectors[ITEMS], levels, 0, levels)
        lists = top_lists(fit.vectors[USERS][users], catalogue, skips, _LENGTH, None)
        return lists.judged(members, picks.items[hidden], wanted, _LENGTH)[0]

    def convergence_problem(self) -> None:
        return None

    def trace(self) -> None:
        return None

    def result(self) -> Parts:
        task, fit = (
            self._task,
            dataclasses.replace(on_host(self.state.exposure), count_unit=self._task.count_unit or 1.0),
        )
        users, items = (
            None if cells is None else attributes.of_vectors(cells, vectors)
            for cells, vectors in zip(task.attributes, fit.vectors, strict=True)
        )
        return Parts(count_scale=task.scale, exposure=fit, attributes=(users, items))
