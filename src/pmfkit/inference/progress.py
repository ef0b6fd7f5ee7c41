"""How a fit tells its caller where it is."""

import contextlib
from collections.abc import Callable, Iterator

from pmfkit.errors import PmfkitError
from pmfkit.inference.posterior import Step

Callback = Callable[[Step], object]


@contextlib.contextmanager
def reporter(progress: bool | Callback | None) -> Iterator[Callback]:
    """Yield the function to call after each step: the caller's own, a progress bar for True, or one that is silent."""
    if callable(progress):
        yield progress
    elif progress is True:
        with _bar() as show:
            yield show
    elif progress is False or progress is None:
        yield lambda step: None
    else:
        raise PmfkitError(f"progress must be True, False or a function of one step, not {progress!r}")


@contextlib.contextmanager
def _bar() -> Iterator[Callback]:
    """Show a progress bar on standard error, and yield the function that moves it."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = (
        "{task.description}",
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        "{task.fields[note]}",
    )
    with Progress(*columns, console=Console(stderr=True), refresh_per_second=4) as bar:
        task = bar.add_task("preparing", total=None, note="")

        def show(step: Step) -> None:
            figures = {"noise": step.noise_std, "held-out RMSE": step.validation_rmse}
            note = ", ".join(f"{name} {value:.4g}" for name, value in figures.items() if value is not None)
            bar.update(task, description=step.stage, completed=step.sweep, total=step.total, note=note)

        yield show
