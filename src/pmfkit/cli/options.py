"""Options that several commands share, each set declared once as a dataclass."""

import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pmfkit import checks
from pmfkit.errors import PmfkitError
from pmfkit.methods.options import METHODS, Method

if TYPE_CHECKING:
    from pmfkit.cluster import Cluster
    from pmfkit.data import Ratings


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Show a command's dataclass parameters to Typer as their fields, and gather those again for the call."""
    own = inspect.signature(command).parameters.values()
    groups: dict[str, Any] = {p.name: p.annotation for p in own if dataclasses.is_dataclass(p.annotation)}
    parts = [inspect.signature(groups[p.name]).parameters.values() if p.name in groups else [p] for p in own]
    flat = [parameter.replace(kind=parameter.KEYWORD_ONLY) for part in parts for parameter in part]

    @functools.wraps(command)
    def call(**values: Any) -> None:
        gathered = {
            name: group(**{field.name: values.pop(field.name) for field in dataclasses.fields(group)})
            for name, group in groups.items()
        }
        command(**values, **gathered)

    call.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return call


def _option(text: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, show_default=False)


def _given(options: Any) -> dict[str, Any]:
    return {name: value for name, value in vars(options).items() if value is not None}


ModelPath = Annotated[str, typer.Argument(metavar="MODEL", help="A file that `pmfkit fit` wrote.")]
RatingsPath = Annotated[str, typer.Argument(metavar="RATINGS", help="A ratings file, or - for standard input.")]
TitlesPath = Annotated[str | None, _option("Item ids and titles, to show beside the ids.", "FILE", "--items")]
Count = Annotated[int, typer.Option("-n", help="The length of a list.")]
Level = Annotated[float, typer.Option(help="The probability that an interval holds the rating.")]
Order = Annotated[str, typer.Option("--by", metavar="ORDER", help="Rank by relevance or by rating.")]
Seed = Annotated[int, typer.Option(help="The same seed gives the same result.")]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Show no progress or notes.")]

_COLUMN = "NAME|N"


@dataclass(frozen=True)
class FileOptions:
    """Needed only where a file is ambiguous, and then the error names the one to use."""

    user_column: Annotated[str | None, _option("Which column holds the users.", _COLUMN)] = None
    item_column: Annotated[str | None, _option("Which column holds the items.", _COLUMN)] = None
    separator: Annotated[str | None, _option("What stands between columns.")] = None
    header: Annotated[bool | None, _option("Whether the first row names the columns.")] = None
    skip_rows: Annotated[int | None, _option("Lines to pass over first.")] = None
    decimal: Annotated[str | None, _option("The decimal mark.", ".|,")] = None
    encoding: Annotated[str | None, _option("The text encoding.")] = None
    member: Annotated[str | None, _option("Which file of a zip.")] = None
    sheet: Annotated[str | None, _option("Which sheet of a workbook.")] = None

    @property
    def keywords(self) -> dict[str, Any]:
        return {name.removesuffix("_column"): value for name, value in _given(self).items()}


@dataclass(frozen=True)
class RatingsOptions(FileOptions):
    rating_column: Annotated[str | None, _option("Which column holds the ratings.", _COLUMN)] = None
    time_column: Annotated[str | None, _option("Which column holds the times.", _COLUMN)] = None
    weight_column: Annotated[str | None, _option("Which column holds a weight for each rating.", _COLUMN)] = None
    duplicates: Annotated[str | None, _option("For a repeated pair: last (the default), mean or error.")] = None
    missing: Annotated[list[str] | None, _option("A value that stands for no rating.", "VALUE")] = None
    implicit: Annotated[bool | None, _option("Whether rows are clicks or counts, not ratings.")] = None
    layout: Annotated[str | None, _option("long, wide or matrix.")] = None
    day_first: Annotated[bool | None, _option("Whether 01/02/2024 is in February.")] = None

    def read(self, path: str, quiet: bool = False, cluster: "Cluster | None" = None) -> "Ratings":
        from pmfkit.cli.output import note
        from pmfkit.data import read_ratings

        ratings = (cluster.read_ratings if cluster else read_ratings)(path, **self.keywords)
        for line in [] if quiet else ratings.source.lines():
            note(line)
        return ratings


@dataclass(frozen=True)
class FeatureOptions:
    user_features: Annotated[str | None, _option("A table of attributes, by user id.", "FILE")] = None
    item_features: Annotated[str | None, _option("A table of attributes, by item id.", "FILE")] = None
    id_column: Annotated[str | None, _option("Which column of a features table holds the ids.", _COLUMN)] = None
    categories: Annotated[list[str] | None, _option("A feature whose numbers are only codes.", _COLUMN)] = None

    @property
    def paths(self) -> list[str | None]:
        return [self.user_features, self.item_features]

    def read(self) -> dict[str, Any]:
        from pmfkit.data import read_features

        return {
            f"{side}_features": read_features(path, side=side, id=self.id_column, categories=self.categories or ())
            for side, path in zip(("user", "item"), self.paths, strict=True)
            if path is not None
        }


def _setting(name: str, text: str, metavar: str | None = None) -> Any:
    """An option of one or more methods. Its help says which, and their defaults."""
    takers = {key: getattr(kind, name) for key, kind in METHODS.items() if name in kind.__dataclass_fields__}
    return _option(f"{text} [{', '.join(k if v is None else f'{k}: {v}' for k, v in takers.items())}]", metavar)


@dataclass(frozen=True)
class MethodOptions:
    method: Annotated[str | None, _option("gibbs (the default), als, sgd or implicit.", "NAME")] = None
    rank: Annotated[int | None, _setting("rank", "Latent dimensions.")] = None
    sweeps: Annotated[int | None, _setting("sweeps", "How many sweeps to run.")] = None
    burn_in: Annotated[int | None, _setting("burn_in", "How many sweeps to discard.")] = None
    likelihood: Annotated[str | None, _setting("likelihood", "gaussian, ordinal or binary.")] = None
    biases: Annotated[bool | None, _setting("biases", "A level for each user and item.")] = None
    user_noise: Annotated[bool | None, _setting("user_noise", "A noise level for each user.")] = None
    item_noise: Annotated[bool | None, _setting("item_noise", "A noise level for each item.")] = None
    exposure_features: Annotated[bool | None, _setting("exposure_features", "Learn from who rated what.")] = None
    regularization: Annotated[str | None, _setting("regularization", "Lambda, or one for each side.", "L[,L]")] = None
    regularization_per_rating: Annotated[
        str | None, _setting("regularization_per_rating", "A lambda scaled by each row's count.", "L[,L]|auto")
    ] = None
    noise_std: Annotated[float | None, _setting("noise_std", "With the next two, instead of lambda.")] = None
    user_prior_std: Annotated[float | None, _setting("user_prior_std", "The spread of the users' prior.")] = None
    item_prior_std: Annotated[float | None, _setting("item_prior_std", "The spread of the items' prior.")] = None
    prior: Annotated[str | None, _setting("prior", "gaussian, spherical, diagonal, laplace, ard or nuclear.")] = None
    constrained: Annotated[bool | None, _setting("constrained", "Constrained PMF.")] = None
    early_stopping: Annotated[bool | None, _setting("early_stopping", "Stop at the least held-out error.")] = None
    epochs: Annotated[int | None, _setting("epochs", "How many epochs to run.")] = None
    learning_rate: Annotated[str | None, _setting("learning_rate", "The first step size.", "RATE")] = None
    link: Annotated[str | None, _setting("link", "identity or logistic.")] = None
    loss: Annotated[str | None, _setting("loss", "squared or hinge.")] = None

    def build(self) -> Method | None:
        """None, if nothing is set, leaves the choice to the data."""
        if not (settings := _given(self)):
            return None
        checks.choice("--method", name := settings.pop("method", "gibbs"), tuple(METHODS))
        for option in settings:
            if option not in METHODS[name].__dataclass_fields__:
                takers = " or ".join(key for key, kind in METHODS.items() if option in kind.__dataclass_fields__)
                raise PmfkitError(
                    f"--{option.replace('_', '-')} is not supported by {name}: it needs --method {takers}"
                )
            if option in ("regularization", "regularization_per_rating", "learning_rate"):
                settings[option] = numbers(settings[option])
        return METHODS[name](**settings)


@dataclass(frozen=True)
class FitOptions:
    scale: Annotated[
        str | None, _option("The possible ratings. By default, the data's range.", "LOW,HIGH|unbounded")
    ] = None
    seed: Seed = 0
    threads: Annotated[int | None, _option("By default, all that the process, or each worker, may use.")] = None
    quiet: Quiet = False

    @property
    def keywords(self) -> dict[str, Any]:
        scale = {} if self.scale is None else {"scale": numbers(self.scale)}
        return {**scale, "seed": self.seed, "threads": self.threads, "progress": not self.quiet}


@dataclass(frozen=True)
class ClusterOptions:
    backend: Annotated[str, _option("cpu (the default), or ray for a cluster.", "NAME")] = "cpu"
    address: Annotated[str | None, _option("The Ray head. By default, a local cluster.", "HOST:PORT|auto")] = None
    workers: Annotated[int | None, _option("Ray workers. By default, one for each node.")] = None

    def __post_init__(self) -> None:
        checks.choice("--backend", self.backend, ("cpu", "ray"))
        if self.backend == "cpu" and (self.address is not None or self.workers is not None):
            raise PmfkitError("--address and --workers need --backend ray")

    @contextlib.contextmanager
    def connect(self, threads: int | None = None, method: Method | None = None) -> "Iterator[Cluster | None]":
        """None stands for this machine."""
        if self.backend == "cpu":
            yield None
            return
        from pmfkit import cluster

        cluster.check_method(method)
        with cluster.connect(self.address, self.workers, threads) as joined:
            yield joined


def numbers(text: str) -> Any:
    """One number, or several between commas. Anything else is left for the library to judge."""
    try:
        values = tuple(map(float, text.split(",")))
    except ValueError:
        return text
    return values if len(values) > 1 else values[0]
