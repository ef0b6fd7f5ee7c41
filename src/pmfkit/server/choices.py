"""The ratings that the page offers."""

import math

from pmfkit import Model, Summary

_MOST_LEVELS = 11
_STEPS = 5


def rating_choices(model: Model, summary: Summary) -> list[float]:
    """Return the ratings to offer: the distinct values if they are few, or else round numbers across their range."""
    if not model.has_ratings:
        return [1]
    if (levels := model.levels) is not None and len(levels) <= _MOST_LEVELS:
        return list(levels)
    low, high = summary.usual_range
    if low == high:  # Nearly all ratings are one value.
        low, high = low - (abs(low) or 1), high + (abs(high) or 1)
    # The step is the nearest round number (1, 2 or 5 times a power of ten) to an even division of the range.
    exponent, rest = divmod(math.log10((high - low) / _STEPS), 1)
    factor = min(1, 2, 5, 10, key=lambda factor: abs(math.log10(factor) - rest))
    step = factor * 10**exponent
    multiples = range(round(low / step), round(high / step) + 1)
    ticks = (float(f"{k * factor}e{exponent:.0f}") for k in multiples)  # Through text, so that 3 × 0.1 is 0.3.
    lowest, highest = summary.scale
    return [tick for tick in ticks if lowest <= tick <= highest] or [summary.mean_rating]
