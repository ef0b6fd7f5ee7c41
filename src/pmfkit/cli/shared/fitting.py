"""Flags for the commands that fit, and the saving of their models."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

import pmfkit
from pmfkit import checks
from pmfkit.cli.shared.groups import option
from pmfkit.cli.shared.methods import Method
from pmfkit.cli.shared.options import Quiet, Seed, numbers
from pmfkit.cli.shared.output import note
from pmfkit.errors import PmfkitError
from pmfkit.io.files import check_output

if TYPE_CHECKING:
    from pmfkit.cluster import Cluster


NewModelPath = Annotated[str, typer.Option("--output", "-o", metavar="MODEL", help="Where to write the model.")]
Lists = Annotated[bool, option("--no-lists leaves out the ranker, which predictions do not need.")]


@dataclass(frozen=True)
class FitOptions:
    """The flags of every command that fits, whatever the method."""

    scale: Annotated[
        str | None, option("The possible ratings. By default, the data's range.", "LOW,HIGH|unbounded")
    ] = None
    seed: Seed = 0
    threads: Annotated[int | None, option("By default, all that the process, or each worker, may use.")] = None
    quiet: Quiet = False

    @property
    def keywords(self) -> dict[str, Any]:
        """The flags, as keywords for `fit`."""
        scale = {} if self.scale is None else {"scale": numbers(self.scale)}
        return {**scale, "seed": self.seed, "threads": self.threads, "progress": not self.quiet}


@dataclass(frozen=True)
class ClusterOptions:
    """The flags that choose a back end."""

    backend: Annotated[str, option("cpu (the default), or ray for a cluster.", "NAME")] = "cpu"
    address: Annotated[
        str | None, option("The Ray head. By default RAY_ADDRESS, or a local cluster.", "HOST:PORT|auto")
    ] = None
    workers: Annotated[int | None, option("Ray workers. By default, one for each node.")] = None

    def __post_init__(self) -> None:
        checks.choice("--backend", self.backend, ("cpu", "ray"))
        if self.backend != "ray" and (self.address is not None or self.workers is not None):
            raise PmfkitError("--address and --workers need --backend ray")

    @contextlib.contextmanager
    def connect(self, threads: int | None = None, method: Method | None = None) -> Iterator[Cluster | None]:
        """Start the Ray workers and yield their cluster, or yield None for a back end on this machine.

        A `method` that the back end cannot run is refused now, before any file is read.
        """
        if self.backend != "ray":
            yield None
            return
        from pmfkit import cluster

        cluster.check_method(method)
        with cluster.connect(self.address, self.workers, threads) as joined:
            yield joined


def check_model_output(flag: str, path: str, inputs: list[str | None]) -> None:
    """Check, before any work, that a model can be written to `path` and that it is none of the `inputs`."""
    if path == "-":
        raise PmfkitError(f"{flag} needs a file, such as model.pmf: a model cannot go to standard output")
    check_output(path, inputs)


def save_model(model: pmfkit.Model, path: str, quiet: bool, lists: bool = True) -> None:
    """Save a model and, unless `quiet`, say what it learned and how large it is."""
    model.save(path, lists=lists)
    if not quiet:
        learned = model.summary()
        if model.has_ratings:
            note(f"Noise {learned.noise_std:.3g}; {learned.effective_rank} of {learned.rank} dimensions in use")
        note(f"Saved {path}: {learned.ratings:,} ratings, {learned.users:,} users, {learned.items:,} items")
