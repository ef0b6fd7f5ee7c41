"""Checks on the arguments that users pass. Each failure names the argument."""

import difflib
import functools
import inspect
import math
import numbers
from annotationlib import Format
from collections.abc import Callable, Mapping, Sequence

from pmfkit.errors import PmfkitError


def whole_number(name: str, value: object, low: int, high: int = 2**63 - 1) -> int:
    """Return `value` as an int, if it is a whole number from `low` to `high` inclusive. A bool is refused."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not low <= int(value) <= high:
        span = f"from {low:,} to {high:,}" if high < 2**31 else f"of at least {low:,}, under 2⁶³"
        raise PmfkitError(f"{name} must be a whole number {span}, not {value!r}")
    return int(value)


def number(name: str, value: object, above: float = -math.inf, below: float = math.inf) -> float:
    """Return `value` as a float, if it is a finite number strictly between the bounds."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not above < float(value) < below:
        bounds = [f" {word} {at:g}" for word, at in (("above", above), ("below", below)) if math.isfinite(at)]
        raise PmfkitError(f"{name} must be a finite number{' and'.join(bounds)}, not {value!r}")
    return float(value)


def choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    """Refuse a `value` that is not among `choices`. Only text is compared by equality, so 1 is not True."""
    if not any(value is option or (isinstance(value, str) and value == option) for option in choices):
        raise PmfkitError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def known_keywords(function: str, given: Mapping[str, object], names: Sequence[str]) -> None:
    """Refuse a keyword in `given` that is not among `names`, and suggest the nearest one."""
    for name in given.keys() - names:
        near = difflib.get_close_matches(name, names, 1)
        advice = f"did you mean {near[0]}?" if near else f"it takes {', '.join(names)}"
        raise UnknownKeyword(f"{function} has no argument {name!r}: {advice}")


def keywords[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Have a public function answer a mistyped keyword with the ones that it takes."""
    # A method may be annotated with its own class, which does not exist yet.
    parameters = inspect.signature(function, annotation_format=Format.FORWARDREF).parameters.values()
    names = [each.name for each in parameters if each.name != "self"]

    @functools.wraps(function)
    def checked(*arguments: P.args, **given: P.kwargs) -> R:
        known_keywords(function.__qualname__.removesuffix(".__init__"), given, names)
        return function(*arguments, **given)

    return checked


class UnknownKeyword(PmfkitError, TypeError):
    """A function was given a keyword that it does not take. It is a TypeError too, as Python's own error is."""
