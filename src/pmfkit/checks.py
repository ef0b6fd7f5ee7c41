"""Checks on the arguments that users pass. Each failure names the argument."""

import math
import numbers
from typing import Any

from pmfkit.errors import PmfkitError


def whole_number(name: str, value: Any, low: int, high: int = 2**63 - 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not low <= int(value) <= high:
        span = f"from {low:,} to {high:,}" if high < 2**31 else f"of at least {low:,}, under 2⁶³"
        raise PmfkitError(f"{name} must be a whole number {span}, not {value!r}")
    return int(value)


def number(name: str, value: Any, above: float = -math.inf, below: float = math.inf) -> float:
    """A finite number strictly between the bounds."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not above < float(value) < below:
        bounds = [f" {word} {at:g}" for word, at in (("above", above), ("below", below)) if math.isfinite(at)]
        raise PmfkitError(f"{name} must be a finite number{' and'.join(bounds)}, not {value!r}")
    return float(value)


def choice(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    if not any(value is option or (isinstance(value, str) and value == option) for option in choices):
        raise PmfkitError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
