"""The warp, which makes skewed values about Gaussian, and the search for the one that suits some values.

It is Box and Cox's (1964) transform with a shift: a power of the distance from an origin, which may lie on either side
of the values. A shift, a change of sign or a change of unit moves the origin with it, and so changes nothing.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pmfkit.likelihoods.normal import log_between, truncated_moments

POWERS = (1.0, 0.5, 0.25, 0.0)

_OFFSETS = np.geomspace(
    1e-3, 10, 17
)  # How far an origin may lie beyond the values, in distances from there to their median.
_END_VALUES = 5  # An end of the values is the mean of so many, so that a warp gives no one value away.
_REACH = 2.0  # A warp is a curve from the least distance over this to the greatest times this.
_NEAR_SHARE = 0.05  # If values lie on the origin, the curve starts at this quantile of the others.
_ALIKE = 0.997  # The correlation from which two warps count as one.
_TOBIT_STEPS = 12


@dataclass(frozen=True)
class Warp:
    """A rising function of a value x: sign · dᵖ, where d = sign · (x − origin). A power of 0 stands for the log."""

    power: float = 1.0
    origin: float = 0.0
    sign: int = 1
    """1 if the values' long tail is upward, and −1 if it is downward."""
    curved: tuple[float, float] = (0.0, math.inf)
    """The least and the greatest d between which it is a curve. It goes on straight beyond, and so takes any value."""

    @classmethod
    def over(cls, values: np.ndarray, power: float, origin: float = 0.0, sign: int = 1) -> Warp:
        """Return the warp that is a curve over these values. Some of them must lie beyond the origin."""
        if power == 1:
            return cls()
        distances = sign * (values - origin)
        least, greatest = _ends(distances)
        if distances.min() <= 0:
            least = _REACH * float(np.quantile(distances[distances > 0], _NEAR_SHARE))
        return cls(power, origin, sign, (least / _REACH, max(least, greatest) * _REACH))

    def __call__(self, values: np.ndarray) -> np.ndarray:
        if self.power == 1:
            return values
        distances = self.sign * (values - self.origin)
        near = distances.clip(*self.curved)
        with np.errstate(divide="ignore", invalid="ignore"):
            straight_part = np.where(distances == near, 0, self._slopes(near) * (distances - near))
            return self.sign * (self._curve(near) + straight_part)

    def inverse(self, warped: np.ndarray) -> np.ndarray:
        """Return the values whose warp is `warped`."""
        if self.power == 1:
            return warped
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            far = self.sign * warped
            near = far.clip(*self._curve(np.array(self.curved)))
            distances = near ** (1 / self.power) if self.power else np.exp(near)
            is_straight = far != near
            if is_straight.any():
                distances[is_straight] += (far - near)[is_straight] / self._slopes(distances[is_straight])
        return self.origin + self.sign * distances

    def slopes(self, values: np.ndarray) -> np.ndarray:
        """Return the warp's derivative at `values`."""
        return self._slopes((self.sign * (values - self.origin)).clip(*self.curved))

    def without_end(self) -> Warp:
        """Return the warp as a curve all along the long tail, so that a later record is not taken for a far one."""
        return Warp(self.power, self.origin, self.sign, (self.curved[0], math.inf))

    def differs_from(self, other: Warp, values: np.ndarray) -> bool:
        """Return whether the two are different curves over these values, by enough to matter."""
        warped = [warp(values) for warp in (self, other)]
        return bool(np.corrcoef([each / np.ptp(each) for each in warped])[0, 1] < _ALIKE)

    def description(self) -> str:
        return f"power warp of {self.power:g}" if self.power else "log warp"

    def _curve(self, distances: np.ndarray) -> np.ndarray:
        return distances**self.power if self.power else np.log(distances)

    def _slopes(self, distances: np.ndarray) -> np.ndarray:
        return (self.power or 1) * distances ** (self.power - 1)


def warps_for(values: np.ndarray, bounds: np.ndarray | None, power: float) -> list[Warp]:
    """Return the warps of this power among which to search. Their origins lie beyond the values' short tail.

    If `bounds` hide that tail, as "<0.4" does, nothing shows where it ends. Positive values then end at zero.
    """
    spread = np.abs(values - values.mean()).max()
    if power == 1 or not spread:
        return [Warp()]
    sign = 1 if np.mean(((values - values.mean()) / spread) ** 3) >= 0 else -1
    if bounds is not None and (bounds == -sign).any() and (sign * values).min() > 0:
        return [Warp.over(values, power, 0.0, sign)]
    end, _ = _ends(sign * values)
    beyond = sign * values[sign * values > end] - end
    if not len(beyond):
        return [Warp()]
    offsets = np.append(0, _OFFSETS * np.median(beyond))
    return [Warp.over(values, power, sign * (end - offset), sign) for offset in offsets.tolist()]


def log_likelihoods(warps: Sequence[Warp], values: np.ndarray, sides: np.ndarray, regressors: np.ndarray) -> np.ndarray:
    """Return how likely `values` are under each warp, as a linear function of `regressors` plus Gaussian noise.

    `sides` is −1 where the true value is below the one given, 1 where it is above, and otherwise 0. Each warp gets a
    Tobit regression, fitted by EM, and its likelihood includes the warp's Jacobian.
    """
    is_exact = sides == 0
    if len(warps) == 1 or len(np.unique(values[is_exact])) < 2:
        return np.zeros(len(warps))
    latents = np.column_stack([warp(values) for warp in warps])
    latents -= latents.mean(axis=0)
    sizes = np.abs(latents).max(axis=0)  # Or squares might overflow.
    latents /= sizes
    design = np.column_stack([regressors, np.ones(len(values))])
    projection = np.linalg.pinv(design)
    censored_sides = sides[~is_exact, None]
    expected = latents.copy()
    censored_variance = np.zeros(len(warps))
    for _ in range(1 if is_exact.all() else _TOBIT_STEPS):
        means = design @ (projection @ expected)
        stds = np.sqrt(np.square(expected - means).mean(axis=0) + censored_variance).clip(1e-9)
        errors = (latents - means) / stds
        limits = censored_sides * errors[~is_exact]
        beyond, variances = truncated_moments(limits)
        expected[~is_exact] = means[~is_exact] + censored_sides * stds * beyond
        censored_variance = stds**2 * variances.sum(axis=0) / len(values)
    log_jacobians = np.array([np.log(warp.slopes(values[is_exact])).sum() for warp in warps])
    log_densities = log_jacobians - (errors[is_exact] ** 2 / 2 + np.log(stds * sizes)).sum(axis=0)
    return np.asarray(log_densities + log_between(limits, np.inf).sum(axis=0))


def _ends(values: np.ndarray) -> tuple[float, float]:
    """Return the mean of the few least values, and that of the few greatest."""
    ordered = np.sort(values)
    count = max(1, min(_END_VALUES, len(values) // 4))
    low, high = ordered[:count], ordered[-count:]
    # Written so, the mean of equal values is exactly that value.
    return float(low[0] + (low - low[0]).mean()), float(high[0] + (high - high[0]).mean())
