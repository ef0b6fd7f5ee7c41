"""The one training loop, for every method and back end."""

from typing import Any

from pmfkit.inference.posterior import Step
from pmfkit.inference.progress import Callback
from pmfkit.inference.run import Stepper
from pmfkit.persistence.checkpoints import Checkpoint


def train(run: Stepper[Any], report: Callback, checkpoint: Checkpoint[Any] | None) -> tuple[Step, ...]:
    """Step `run` to its end, from the checkpoint if there is one, and return its history."""
    history: list[Step] = []
    if checkpoint is not None:
        run.state, history = checkpoint.state, checkpoint.history
    while not run.state.finished:
        history.append(run.step())
        stopping = True
        try:
            report(history[-1])
            stopping = False
        finally:
            if checkpoint is not None:
                checkpoint.save(history, run.state, now=stopping)
    return tuple(history)
