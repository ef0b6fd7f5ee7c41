"""The one account of whether a fit converged, which the summary, the warning and the report all give."""

from dataclasses import dataclass

from pmfkit.inference.gibbs.convergence import mixing_problem
from pmfkit.inference.gibbs.diagnostics import r_hat
from pmfkit.inference.options import PointEstimate
from pmfkit.inference.posterior import Training
from pmfkit.inference.run import TOO_FEW
from pmfkit.io.terminal import counted

_PREPARATORY_STAGES = "search", "sparse search", "warm-up"


@dataclass(frozen=True)
class Convergence:
    problem: str | None
    """Why the fit has not converged, if it has not."""
    account: str
    """The verdict, the run's length and the evidence, as a message."""
    warns: bool
    """Whether the problem is worth a warning, and not only a note.

    Stopping a point estimate early is a common choice. One chain that is slow on a few predictions is common too, and
    costs little accuracy once the average over all of them is precise.
    """

    @classmethod
    def of(cls, training: Training) -> Convergence:
        """Judge a finished fit by the problem that its run recorded or, failing that, by how well its chains mixed."""
        method, length = training.method, _length(training)
        if problem := training.convergence_problem:
            hedge = ", as far as is known" * problem.startswith(TOO_FEW)
            account = f"not converged after {length}{hedge}: {problem}. Raise {method.length_option}"
            return cls(problem, account, warns=not (isinstance(method, PointEstimate) and method.has_fixed_length))
        if training.trace is not None and (problem := mixing_problem(training.trace)):
            account = (
                f"not converged after {length}: {problem}. Over all predictions, {_room_left(training)}. "
                "If single predictions and their intervals matter, raise sweeps"
            )
            return cls(problem, account, warns=False)
        return cls(None, _without_problem(training, length), warns=False)


def _length(training: Training) -> str:
    """Return the run's length in words. The sweeps that chose settings are counted apart, as the option has it."""
    preparatory = sum(step.stage in _PREPARATORY_STAGES for step in training.history)
    length = counted(len(training.history) - preparatory, training.method.length_option.removesuffix("s"))
    return f"{length} (and {preparatory:,} beforehand, to set it up)" if preparatory else length


def _room_left(training: Training) -> str:
    return f"a longer run could lower the RMSE by about {training.history[-1].monte_carlo_error or 0:.2%}"


def _without_problem(training: Training, length: str) -> str:
    """Return the account of a run in which no check failed, which says what was checked."""
    if any(step.monte_carlo_error is not None for step in training.history):
        account = f"converged in {length}: {_room_left(training)}"
        if training.trace is None:  # The oldest files have none.
            return account
        return f"{account}, and the worst R-hat in a sample of predictions is {r_hat(training.trace[:, :, 1:]):.2f}"
    if all(step.objective is None for step in training.history):
        return f"not checked: it ran {length}, and keeps no measure of its progress"
    if getattr(training.method, "early_stopping", False):
        return f"not required: it ran {length} with early stopping, which may end before the objective settles"
    return f"converged in {length}"
