"""The methods as users name them: frozen sets of options that check themselves."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, Literal, get_args

from pmfkit import checks
from pmfkit.errors import PmfkitError
from pmfkit.likelihoods.options import LikelihoodOptions

MAX_RANK = 512
MAX_CHAINS = 16
USUAL_RANK = 32
"""For a sampler that is given no rank, and cannot learn one."""
_BRIEF = 100  # Sweeps.

Switch = bool | Literal["auto"]
Warp = float | Literal["auto"]


def _help(text: str, metavar: str | None = None) -> dict[str, str | None]:
    """Return an option's metadata, from which the command line generates the help of its flag.

    `metavar` stands for the flag's value. An option that several methods take needs this only in the first of them,
    in the order of `Method`.
    """
    return {"help": text, "metavar": metavar}


def _checked_keywords[T](kind: type[T]) -> type[T]:
    """Make a method answer a mistyped option with the options that it takes."""
    kind.__init__ = checks.keywords(kind.__init__)  # type: ignore[method-assign]
    return kind


@_checked_keywords
@dataclass(frozen=True, kw_only=True)
class Gibbs:
    """Bayesian PMF by Gibbs sampling. The priors and the noise are learned, so there is nothing to tune.

    With `biases`, `user_noise`, `item_noise`, `exposure_features` and `time_effects` off, it is plain Bayesian PMF.

    Args:
        rank: Latent dimensions, not counting the bias. By default it is learned during burn-in, from 16 to 128.
            With a given `burn_in`, or under 100 `sweeps`, there is no room for that and it is 32.
        sweeps: How many to run, burn-in included. By default, until more would gain under 0.15% of RMSE.
        burn_in: How many of them to discard. By default, until the noise stops falling.
        chains: How many to run from different starts, and pool. `summary().r_hat` says whether they agree.
            A small fit of skewed or heavy-tailed values pools three for its mean, unless `sweeps` is given.
        likelihood: "ordinal" learns where the stars lie on a latent scale, which gives better probabilities.
            "binary" is the same for two values. By default it is chosen on held-out ratings, as the next three are.
        warp: The power that amounts are raised to before fitting: from 1, which is none, to 0, which is the log.
            A learned warp measures them from an origin of its own, and a given one from zero.
        censoring: Take a point mass of ratings on a bound, such as zeros, to lie anywhere beyond it.
        heavy_tails: Let some ratings have much more noise than the rest.
        heavy_tailed_prior: Let some users and items lie far from the rest. It is on, except in the plain model.
        outliers: Set aside far ratings that nothing foresees, such as 999 for 5, and keep an account that
            gives everything one rating from swaying the others.
        biases: A level for each user and each item.
        user_noise: A noise level for each user.
        item_noise: A noise level for each item.
        exposure_features: Let who rated what inform the prior mean of each row.
        time_effects: If the ratings have times, learn sessions and the drift of each user's and item's level.
    """

    name: ClassVar[str] = "gibbs"
    length_option: ClassVar[str] = "sweeps"

    rank: int | None = field(default=None, metadata=_help("Latent dimensions, which gibbs and implicit learn."))
    sweeps: int | None = field(default=None, metadata=_help("How many sweeps to run."))
    burn_in: int | None = field(default=None, metadata=_help("How many sweeps to discard."))
    chains: int = field(default=1, metadata=_help("How many chains to run, for R-hat."))
    likelihood: Literal["auto", "gaussian", "ordinal", "binary"] = field(
        default="auto", metadata=_help("The model of the noise.")
    )
    warp: Warp = field(
        default="auto", metadata=_help("The power to fit amounts at: 1 is none, 0 the log.", metavar="POWER")
    )
    censoring: Switch = field(default="auto", metadata=_help("Take a point mass on a bound to lie beyond it."))
    heavy_tails: Switch = field(default="auto", metadata=_help("Let some ratings be much noisier."))
    heavy_tailed_prior: Switch = field(default="auto", metadata=_help("Let some rows lie far out."))
    outliers: bool = field(default=True, metadata=_help("Set aside far ratings that nothing foresees."))
    biases: bool = field(default=True, metadata=_help("A level for each user and item."))
    user_noise: bool = field(default=True, metadata=_help("A noise level for each user."))
    item_noise: bool = field(default=True, metadata=_help("A noise level for each item."))
    exposure_features: bool = field(default=True, metadata=_help("Learn from who rated what."))
    time_effects: bool = field(default=True, metadata=_help("Learn sessions and drift from times."))

    def __post_init__(self) -> None:
        _check_common(
            self,
            ["biases", "user_noise", "item_noise", "exposure_features", "time_effects"],
            sweeps=1,
            burn_in=0,
        )
        checks.choice("likelihood", self.likelihood, ("auto", "gaussian", "ordinal", "binary"))
        _check_option(self, "chains", partial(checks.whole_number, low=1, high=MAX_CHAINS))
        for name in "censoring", "heavy_tails", "heavy_tailed_prior":
            checks.choice(name, getattr(self, name), ("auto", True, False))
        if self.likelihood in ("ordinal", "binary") and (
            self.warp not in ("auto", 1) or True in (self.censoring, self.heavy_tails)
        ):
            raise PmfkitError(f"warp, censoring and heavy_tails are not supported with likelihood={self.likelihood!r}")
        if self.sweeps is not None and (self.burn_in or 0) >= self.sweeps:
            raise PmfkitError(f"burn_in ({self.burn_in}) must be less than sweeps ({self.sweeps})")

    @property
    def is_brief(self) -> bool:
        """Whether so few sweeps were asked for that there is no room to learn the rank."""
        return self.sweeps is not None and self.sweeps < _BRIEF

    @property
    def has_heavy_tailed_prior(self) -> bool:
        """Whether the rows' prior has heavy tails. By default it does, except in plain Bayesian PMF."""
        is_plain = not (self.user_noise or self.item_noise or self.exposure_features)
        return not is_plain if self.heavy_tailed_prior == "auto" else self.heavy_tailed_prior

    @property
    def likelihood_options(self) -> LikelihoodOptions:
        """The options that bear on the choice of likelihood, with None in place of "auto"."""
        values: list[Any] = [self.likelihood, self.warp, self.censoring, self.heavy_tails]
        name, power, censoring, heavy_tails = (None if value == "auto" else value for value in values)
        return LikelihoodOptions(
            name=name, power=power, censoring=censoring, heavy_tails=heavy_tails, outliers=self.outliers
        )


Regularization = float | tuple[float, float] | Literal["auto"]
PriorName = Literal["gaussian", "spherical", "diagonal", "laplace", "ard", "nuclear"]


@dataclass(frozen=True, kw_only=True)
class PointEstimate:
    """The options that `ALS` and `SGD` share. Both minimise, in the units of the ratings,

        E = ½ Σ (r_ij − u_i·v_j)² + (λ_U/2) ‖U‖² + (λ_V/2) ‖V‖²

    Args:
        regularization: λ, or (λ_U, λ_V). "auto" chooses it on held-out ratings.
        regularization_per_rating: Instead, a λ that each row pays once for every rating that it has.
        noise_std, user_prior_std, item_prior_std: Instead, all three spreads: λ_U = σ²/σ_U².
        prior: "gaussian" gives E. "spherical" and "diagonal" learn their mean and variances. ALS also has
            "laplace" (λ‖U‖₁, with exact zeros), "ard" (prunes unused dimensions) and "nuclear" (grows the rank
            until the fit is provably the best of any rank).
        constrained: Centre each user's prior on the mean of learned vectors for the items that they rated.
        biases: Add the mean rating and a level for each user and item. Without them, nothing is centred.
        early_stopping: Stop where the held-out error is least, short of the minimum of E.
        warp, outliers: As for `Gibbs`. By default there is no warp with a given λ, and neither without biases.
    """

    priors: ClassVar[tuple[str, ...]]

    rank: int = 32
    regularization: Regularization = field(
        default="auto", metadata=_help("Lambda, or one for each side.", metavar="L[,L]")
    )
    regularization_per_rating: Regularization | None = field(
        default=None, metadata=_help("A lambda scaled by each row's count.", metavar="L[,L]|auto")
    )
    noise_std: float | None = field(default=None, metadata=_help("With the next two, instead of lambda."))
    user_prior_std: float | None = field(default=None, metadata=_help("The spread of the users' prior."))
    item_prior_std: float | None = field(default=None, metadata=_help("The spread of the items' prior."))
    prior: PriorName = field(default="gaussian", metadata=_help("The factors' prior."))
    constrained: bool = field(default=False, metadata=_help("Constrained PMF."))
    biases: bool = True
    early_stopping: bool = field(default=False, metadata=_help("Stop at the least held-out error."))
    warp: Warp = "auto"
    outliers: bool = True

    def __post_init__(self) -> None:
        _check_common(self, ["biases", "constrained", "early_stopping"])
        checks.choice("prior", self.prior, get_args(PriorName))
        _check_option(self, "regularization", _penalty)
        _check_option(self, "regularization_per_rating", _penalty, optional=True)
        spreads = ["noise_std", "user_prior_std", "item_prior_std"]
        for name in spreads:
            _check_option(self, name, lambda name, value: checks.number(name, value, 1e-60, 1e60), optional=True)
        given = [name for name in [*spreads, "regularization_per_rating"] if getattr(self, name) is not None]
        if 0 < len(set(given) & set(spreads)) < len(spreads):
            raise PmfkitError("give all of noise_std, user_prior_std and item_prior_std, or none")
        ways = [name for name in given if name not in spreads[1:]]
        if self.regularization != "auto":
            ways.append("regularization")
        if len(ways) > 1:
            raise PmfkitError(f"{ways[0]} and {ways[1]} both set the penalty: give one")
        if self.prior not in self.priors:
            raise PmfkitError(f"prior={self.prior!r} is not supported by {type(self).__name__}: use ALS")
        for option in _CLASHES.get(self.prior, ()):
            if option in ways or getattr(self, option) is True:
                raise PmfkitError(f"prior={self.prior!r} is not supported with {option}")

    @property
    def likelihood_options(self) -> LikelihoodOptions:
        """The options that bear on the choice of likelihood.

        A given λ is in the ratings' units, so by default it rules out a warp. Without biases the objective is the
        textbook's, which takes the ratings as they are.
        """
        link = getattr(self, "link", "identity")
        name = "gaussian" if link == "identity" else link
        if getattr(self, "loss", "") == "hinge":
            name = "hinge"
        default_power = 1 if self.penalties or not self.biases else None
        power = default_power if self.warp == "auto" else self.warp
        outliers = self.outliers and self.biases
        return LikelihoodOptions(
            name=name, centered=self.biases, power=power, censoring=False, heavy_tails=False, outliers=outliers
        )

    @property
    def has_fixed_length(self) -> bool:
        """Whether a run ends after so many sweeps, and not at a sign of the optimum."""
        return self.prior != "nuclear" and getattr(self, "sweeps", True) is not None

    @property
    def penalties(self) -> tuple[float, float] | None:
        """(λ_U, λ_V) however they were given, or None if they are to be chosen."""
        if self.noise_std and self.user_prior_std and self.item_prior_std:
            return (self.noise_std / self.user_prior_std) ** 2, (self.noise_std / self.item_prior_std) ** 2
        value = self.regularization_per_rating or self.regularization
        if isinstance(value, str):
            return None
        return value if isinstance(value, tuple) else (value, value)


_CLASHES = {
    "spherical": ["regularization_per_rating"],
    "diagonal": ["regularization_per_rating"],
    "laplace": ["regularization_per_rating", "noise_std", "constrained"],
    "ard": ["regularization_per_rating", "regularization", "noise_std", "constrained"],
    "nuclear": ["regularization_per_rating", "constrained", "early_stopping"],
}
"""The options that cannot be set together with each prior."""


@_checked_keywords
@dataclass(frozen=True, kw_only=True)
class ALS(PointEstimate):
    """The posterior's mode by alternating least squares. See `PointEstimate` for the shared options.

    Args:
        sweeps: How many to run once λ is known. By default, until the objective stops falling.
        nonnegative: Keep every factor at 0 or above, as in non-negative matrix factorization (NMF). Biases are free.
    """

    name: ClassVar[str] = "als"
    length_option: ClassVar[str] = "sweeps"
    priors: ClassVar[tuple[str, ...]] = get_args(PriorName)

    sweeps: int | None = None
    nonnegative: bool = field(default=False, metadata=_help("Keep the factors at 0 or above."))

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_common(self, ["nonnegative"], sweeps=1)
        if self.nonnegative and (self.constrained or self.prior not in ("gaussian", "laplace")):
            clash = "constrained" if self.constrained else f"prior={self.prior!r}"
            raise PmfkitError(f"nonnegative is not supported with {clash}")

    @property
    def is_inexact(self) -> bool:
        """Whether a sweep only improves each row, by cheap steps that reach the same optimum sooner."""
        is_ridge = self.prior in ("gaussian", "nuclear") and not self.constrained
        return is_ridge and (self.nonnegative or not self.has_fixed_length)


@_checked_keywords
@dataclass(frozen=True, kw_only=True)
class SGD(PointEstimate):
    """The posterior's mode by stochastic gradient descent. See `PointEstimate` for the shared options.

    Args:
        epochs: How many to run once λ is known. By default 40, and more on small data.
        learning_rate: The first step, for standardised ratings. It falls to zero, and halves if it diverges.
        link: "logistic" squashes the score into the ratings' scale.
        loss: "hinge" is maximum-margin factorisation, with thresholds between the stars for each user.
    """

    name: ClassVar[str] = "sgd"
    length_option: ClassVar[str] = "epochs"
    priors: ClassVar[tuple[str, ...]] = ("gaussian", "spherical", "diagonal")

    rank: int = 64
    epochs: int | None = field(default=None, metadata=_help("How many epochs to run."))
    learning_rate: float | Literal["auto"] = field(
        default="auto", metadata=_help("The first step size.", metavar="RATE")
    )
    link: Literal["identity", "logistic"] = field(
        default="identity", metadata=_help("What turns a score into a rating.")
    )
    loss: Literal["squared", "hinge"] = field(default="squared", metadata=_help("What is minimised."))

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_common(self, [], epochs=1)
        if self.learning_rate != "auto":
            _check_option(self, "learning_rate", lambda name, value: checks.number(name, value, 0))
        checks.choice("link", self.link, ("identity", "logistic"))
        checks.choice("loss", self.loss, ("squared", "hinge"))
        if self.loss == "hinge" and self.link == "logistic":
            raise PmfkitError("loss='hinge' is not supported with link='logistic': its thresholds are the link")
        if self.warp not in ("auto", 1) and self.likelihood_options.name != "gaussian":
            raise PmfkitError(f"warp is not supported with the {self.likelihood_options.name} model")


@_checked_keywords
@dataclass(frozen=True, kw_only=True)
class Implicit:
    """For implicit feedback: clicks, purchases or plays. It recommends, and predicts no ratings.

    Args:
        rank: The rank of the exposure model. By default it is chosen on held-out interactions.
        sweeps: How many to run once its settings have been chosen on held-out interactions.
    """

    name: ClassVar[str] = "implicit"
    length_option: ClassVar[str] = "sweeps"
    biases: ClassVar[bool] = True

    rank: int | None = None
    sweeps: int = 6

    def __post_init__(self) -> None:
        _check_option(self, "rank", partial(checks.whole_number, low=1, high=MAX_RANK), optional=True)
        _check_option(self, "sweeps", partial(checks.whole_number, low=1))


Method = Gibbs | ALS | SGD | Implicit
METHODS: dict[str, type[Method]] = {kind.name: kind for kind in get_args(Method)}


def _check_option(method: object, name: str, check: Callable[[str, Any], object], optional: bool = False) -> None:
    """Replace an option by its checked form, in which NumPy's numbers are Python's."""
    if not (optional and getattr(method, name) is None):
        object.__setattr__(method, name, check(name, getattr(method, name)))


def _penalty(name: str, value: Any) -> Regularization:
    """Check a penalty, which is "auto", one number, or a pair of numbers for the users and the items."""
    if isinstance(value, str) and value == "auto":
        return "auto"
    pair = isinstance(value, tuple | list) and len(value) == 2
    users, items = (checks.number(f"{name}, if not 'auto',", part, 0) for part in (value if pair else [value] * 2))
    return (users, items) if pair else users


def _check_common(method: Gibbs | PointEstimate, switches: list[str], **least: int) -> None:
    """Check the warp, the rank, the on-or-off `switches`, and each optional count in `least` against its minimum."""
    if method.warp != "auto":
        _check_option(method, "warp", checks.number)
        if not 0 <= method.warp <= 1:
            raise PmfkitError(f"warp must be 'auto' or a power from 0 (the log) to 1 (none), not {method.warp!r}")
    for name in [*switches, "outliers"]:
        checks.choice(name, getattr(method, name), (True, False))
    least_rank = 0 if method.biases else 1  # The biases alone are a model.
    check_rank = partial(checks.whole_number, low=least_rank, high=MAX_RANK)
    _check_option(method, "rank", check_rank, optional=isinstance(method, Gibbs))
    for name, low in least.items():
        _check_option(method, name, partial(checks.whole_number, low=low), optional=True)
