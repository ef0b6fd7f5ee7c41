"""The methods as users name them: frozen sets of options that check themselves."""

from dataclasses import dataclass
from typing import ClassVar

from pmfkit import checks
from pmfkit.errors import PmfkitError

MAX_RANK = 512


@dataclass(frozen=True, kw_only=True)
class Gibbs:
    """Bayesian PMF by Gibbs sampling. The priors and the noise are learned, so there is nothing to tune.

    With `biases`, `user_noise`, `item_noise` and `exposure_features` all off, it is plain Bayesian PMF.

    Args:
        rank: Latent dimensions, not counting the bias. Those that the data does not need shrink away.
        sweeps: How many to run, burn-in included. By default, until more would gain under 0.1% of RMSE.
        burn_in: How many of them to discard. By default, until the noise stops falling.
        biases: A level for each user and each item.
        user_noise: A noise level for each user.
        item_noise: A noise level for each item.
        exposure_features: Let who rated what inform the prior mean of each row.
    """

    name: ClassVar[str] = "gibbs"
    length_option: ClassVar[str] = "sweeps"

    rank: int = 32
    sweeps: int | None = None
    burn_in: int | None = None
    biases: bool = True
    user_noise: bool = True
    item_noise: bool = True
    exposure_features: bool = True

    def __post_init__(self) -> None:
        _check_shape(self, ["biases", "user_noise", "item_noise", "exposure_features"], sweeps=1, burn_in=0)
        if self.sweeps is not None and (self.burn_in or 0) >= self.sweeps:
            raise PmfkitError(f"burn_in ({self.burn_in}) must be less than sweeps ({self.sweeps})")


Method = Gibbs


def _check_shape(method: Method, switches: list[str], **least: int) -> None:
    """Check the rank, the options that are on or off, and the optional counts. NumPy's integers become ints."""
    for name in switches:
        checks.choice(name, getattr(method, name), (True, False))
    object.__setattr__(method, "rank", checks.whole_number("rank", method.rank, 1 - method.biases, MAX_RANK))
    for name, low in least.items():
        if (value := getattr(method, name)) is not None:
            object.__setattr__(method, name, checks.whole_number(name, value, low))
