"""Clicks, purchases and plays: the exposure model alone."""

from dataclasses import dataclass

import numpy as np

from pmfkit.backends import SIDES
from pmfkit.likelihoods.response import Picks
from pmfkit.methods import exposure
from pmfkit.methods.options import Implicit
from pmfkit.methods.run import Task
from pmfkit.posterior import Exposure, Posterior, RowPrior, Rows, Spreads, Step


@dataclass
class ImplicitState:
    exposure: Exposure
    sweep: int = 0
    finished: bool = False

    def fits(self, start: "ImplicitState") -> bool:
        return [table.shape for table in self.exposure.vectors] == [table.shape for table in start.exposure.vectors]


class ImplicitRun:
    def __init__(self, method: Implicit, task: Task) -> None:
        self._backend, self._sweeps = task.backend, method.sweeps
        self.state = ImplicitState(exposure.start(task.backend, task.seed, method.rank))

    def step(self) -> Step:
        state = self.state
        state.sweep += 1
        state.exposure = exposure.sweep(state.exposure, self._backend, state.sweep, self._sweeps)
        state.finished = state.sweep == self._sweeps
        return Step(stage="fitting", sweep=state.sweep, total=self._sweeps)

    def doubt(self) -> None:
        return None

    def result(self) -> Posterior:
        """With no ratings to explain, the rows are empty."""
        sizes = [len(self._backend.counts(side)) + 1 for side in SIDES]
        users, items = (
            Rows(np.zeros((size, 1), np.float32), np.zeros((size, 1, 0), np.float16), np.ones(size, np.float32))
            for size in sizes
        )
        prior = RowPrior(np.eye(1), np.zeros((1, 1)))
        spreads = Spreads(0.0, 0.0, 0.0, (), 0)
        return Posterior((users, items), (prior, prior), 1.0, spreads, self.state.exposure, response=Picks())
