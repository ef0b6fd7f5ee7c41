"""Numbers as people write them, at any size."""

import math

import numpy as np

_SUFFIXES = {2: "M", 3: "B", 4: "T"}


def figure(value: float, digits: int = 3) -> str:
    """Format a measurement to `digits` significant digits, keeping its trailing zeros: 0.500, 7,931, 12.3M."""
    return _written(value, digits, trim=False)


def plain(value: float, digits: int = 6) -> str:
    """Format a rating or an axis tick, with no trailing zeros: 0.5, 7,931, 12M."""
    return _written(value, digits, trim=True)


def percent(share: float) -> str:
    """Format a share as a percentage, which is never rounded to 0% or to 100%."""
    if 0 < share < 0.001:
        return f"{np.format_float_positional(100 * share, 2, fractional=False)}%"
    return "over 99.9%" if 0.999 < share < 1 else f"{share:.1%}"


def _written(value: float, digits: int, trim: bool) -> str:
    """Format a number in full, with a suffix such as M, or with an exponent, by its size.

    `trim` drops trailing zeros.
    """
    if not value or not math.isfinite(value):
        return f"{value + 0.0:g}".replace("inf", "∞")
    mantissa, _, exponent = f"{value:.{digits - 1}e}".partition("e")
    power = int(exponent)
    thousands, extra_digits = divmod(power, 3)
    if -5 <= power < 6:
        decimals = max(digits - 1 - power, 0)
        text, suffix = f"{value:,.{decimals}f}", ""
    elif thousands in _SUFFIXES:
        decimals = max(digits - 1 - extra_digits, 0)
        text, suffix = f"{value / 1000**thousands:.{decimals}f}", _SUFFIXES[thousands]
    else:
        text, suffix = mantissa, f"e{power}"
    if trim and "." in text:
        text = text.rstrip("0").rstrip(".")
    return text + suffix
