"""The flags that choose a method and set its options."""

from dataclasses import dataclass
from typing import Annotated, TypeAlias, get_args

import typer

import pmfkit
from pmfkit import checks
from pmfkit.cli.shared.groups import given, option
from pmfkit.cli.shared.options import numbers
from pmfkit.errors import PmfkitError

Method: TypeAlias = pmfkit.Gibbs | pmfkit.ALS | pmfkit.SGD | pmfkit.Implicit
METHODS: dict[str, type[Method]] = {kind.name: kind for kind in get_args(Method)}


def _setting(name: str, text: str, metavar: str | None = None) -> typer.models.OptionInfo:
    """An option of one or more methods. Its help says which, and their defaults."""
    takers = {key: getattr(kind, name) for key, kind in METHODS.items() if name in kind.__dataclass_fields__}
    return option(f"{text} [{', '.join(k if v is None else f'{k}: {v}' for k, v in takers.items())}]", metavar)


@dataclass(frozen=True)
class MethodOptions:
    method: Annotated[str | None, option("gibbs (the default), als, sgd or implicit.", "NAME")] = None
    rank: Annotated[int | None, _setting("rank", "Latent dimensions, which gibbs and implicit learn.")] = None
    sweeps: Annotated[int | None, _setting("sweeps", "How many sweeps to run.")] = None
    burn_in: Annotated[int | None, _setting("burn_in", "How many sweeps to discard.")] = None
    chains: Annotated[int | None, _setting("chains", "How many chains to run, for R-hat.")] = None
    likelihood: Annotated[str | None, _setting("likelihood", "gaussian, ordinal or binary.")] = None
    warp: Annotated[str | None, _setting("warp", "The power to fit amounts at: 1 is none, 0 the log.", "POWER")] = None
    censoring: Annotated[bool | None, _setting("censoring", "Take a pile on a bound to lie beyond it.")] = None
    heavy_tails: Annotated[bool | None, _setting("heavy_tails", "Let some ratings be much noisier.")] = None
    heavy_tailed_prior: Annotated[bool | None, _setting("heavy_tailed_prior", "Let some rows lie far out.")] = None
    outliers: Annotated[bool | None, _setting("outliers", "Set aside far ratings that nothing foresees.")] = None
    biases: Annotated[bool | None, _setting("biases", "A level for each user and item.")] = None
    user_noise: Annotated[bool | None, _setting("user_noise", "A noise level for each user.")] = None
    item_noise: Annotated[bool | None, _setting("item_noise", "A noise level for each item.")] = None
    exposure_features: Annotated[bool | None, _setting("exposure_features", "Learn from who rated what.")] = None
    time_effects: Annotated[bool | None, _setting("time_effects", "Learn sessions and drift from times.")] = None
    regularization: Annotated[str | None, _setting("regularization", "Lambda, or one for each side.", "L[,L]")] = None
    regularization_per_rating: Annotated[
        str | None, _setting("regularization_per_rating", "A lambda scaled by each row's count.", "L[,L]|auto")
    ] = None
    noise_std: Annotated[float | None, _setting("noise_std", "With the next two, instead of lambda.")] = None
    user_prior_std: Annotated[float | None, _setting("user_prior_std", "The spread of the users' prior.")] = None
    item_prior_std: Annotated[float | None, _setting("item_prior_std", "The spread of the items' prior.")] = None
    prior: Annotated[str | None, _setting("prior", "gaussian, spherical, diagonal, laplace, ard or nuclear.")] = None
    nonnegative: Annotated[bool | None, _setting("nonnegative", "Keep the factors at 0 or above.")] = None
    constrained: Annotated[bool | None, _setting("constrained", "Constrained PMF.")] = None
    early_stopping: Annotated[bool | None, _setting("early_stopping", "Stop at the least held-out error.")] = None
    epochs: Annotated[int | None, _setting("epochs", "How many epochs to run.")] = None
    learning_rate: Annotated[str | None, _setting("learning_rate", "The first step size.", "RATE")] = None
    link: Annotated[str | None, _setting("link", "identity or logistic.")] = None
    loss: Annotated[str | None, _setting("loss", "squared or hinge.")] = None

    def build(self) -> Method | None:
        """None, if nothing is set, leaves the choice to the data."""
        if not (settings := given(self)):
            return None
        checks.choice("--method", name := settings.pop("method", "gibbs"), tuple(METHODS))
        for setting in settings:
            if setting not in METHODS[name].__dataclass_fields__:
                takers = " or ".join(key for key, kind in METHODS.items() if setting in kind.__dataclass_fields__)
                raise PmfkitError(
                    f"--{setting.replace('_', '-')} is not supported by {name}: it needs --method {takers}"
                )
            if setting in ("regularization", "regularization_per_rating", "learning_rate", "warp"):
                settings[setting] = numbers(settings[setting])
        return METHODS[name](**settings)
