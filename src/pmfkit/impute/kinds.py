"""Find each column's kind and warp from its cells, or check the kind that the caller gave."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import log_ndtr

from pmfkit import checks
from pmfkit.errors import PmfkitError, warn
from pmfkit.impute.columns import AmountColumn, CategoryColumn, ColumnLikelihood, OrdinalColumn
from pmfkit.io.terminal import counted, listed, quoted

KINDS = "continuous", "count", "binary", "ordinal", "categorical", "ignored"
FEW_LEVELS = 20
_MOST_LEVELS = 100  # Each category costs as much as a column.

_CELLS_PER_LEVEL = 3  # With fewer, the next cell may well have a value that none has had.
_POWERS = 1.0, 0.75, 0.5, 0.25, 0.0
_WARP_ROWS, _WARP_REGRESSORS = 4000, 16  # The size of the regression by which a warp is chosen.
_WARP_ROUNDS = 2
_TOBIT_STEPS = 20
_FAR_SHARE = 0.005  # The share of the distinct values at each end that is left out of a column's usual range.
_FAR_RANGES = 2  # An outlier lies this many usual ranges beyond that range.
_FAR_LEVELS = 10  # A column with fewer distinct values has no outliers.


@dataclass(frozen=True)
class Heading:
    """What is known of a column apart from its cells."""

    title: str
    """How messages name the column."""
    kind: str | None = None
    """One of `KINDS`, or None if it is to be found from the cells."""


def title_of(name: Hashable) -> str:
    return f"column {name if isinstance(name, int) else quoted(name)}"


def given_kinds(kinds: Mapping[Any, str] | None, names: Sequence[Hashable]) -> list[str | None]:
    """Check the caller's `kinds`, and return the kind that they give each column, or None where they give none."""
    if not isinstance(kinds := {} if kinds is None else kinds, Mapping):
        raise PmfkitError(f"kinds must be a dict such as {{'stage': 'ordinal'}}, not {type(kinds).__name__}")
    for name, kind in kinds.items():
        if name not in names:
            raise PmfkitError(f"a kind is given for {title_of(name)}, but the columns are {listed(names)}")
        checks.choice(f"the kind of {title_of(name)}", kind, KINDS)
    return [kinds.get(name) for name in names]


def limits_of(heading: Heading, cells: np.ndarray) -> tuple[float, float]:
    """Return the range outside which a cell is an outlier, such as 9999 for a blank, and warn of any that are.

    It reaches twice the usual values' range beyond them. Amounts are measured by their fourth roots for the upper
    limit, which leaves room for a log-normal's tail.
    """
    distinct = np.unique(cells[~np.isnan(cells)])
    if len(distinct) < _FAR_LEVELS or heading.kind in ("ordinal", "categorical"):
        return -np.inf, np.inf
    trim = int(np.ceil(_FAR_SHARE * len(distinct)))
    usual = distinct[[trim, -1 - trim]]
    power = 1 / 4 if usual[0] >= 0 else 1
    low = usual[0] - _FAR_RANGES * np.diff(usual)[0]
    high = (usual[1] ** power + _FAR_RANGES * np.diff(usual**power)[0]) ** (1 / power)
    low = min(low, 0) if usual[0] >= 0 else low
    if len(far := np.flatnonzero((cells < low) | (cells > high))):
        warn(
            f"{heading.title} has {counted(len(far), 'outlier')}, such as {cells[far[0]]:g} in row {far[0]}, where "
            f"the rest run from about {usual[0]:g} to {usual[1]:g}. If that stands for a missing value, make it a blank"
        )
    return low, high


def likelihoods_of(headings: Sequence[Heading], matrix: np.ndarray) -> list[ColumnLikelihood]:
    """Choose a likelihood for each column of `matrix`, with the best warp for each column of amounts.

    A warp is chosen first by its column's own shape, and then by the residuals of a regression on the others.

    That is Box and Cox's likelihood. Unlike the shape, it is not misled when the high values are the missing ones. For
    the same reason, a column's blanks are drawn from its own regression before it serves in another's.
    """
    choices = [_choices(heading, cells[~np.isnan(cells)]) for heading, cells in zip(headings, matrix.T, strict=True)]
    chosen = [options[0] for options in choices]
    some = matrix[:: 1 + len(matrix) // _WARP_ROWS]
    scores = np.zeros(some.shape, order="F")  # Each column's latents, standardised and with no blanks.
    rng = np.random.default_rng(0)
    for turn in range(1 + _WARP_ROUNDS):
        for j, options in enumerate(choices):
            seen = ~np.isnan(some[:, j])
            if len(cells := some[seen, j]) < 3 or cells.min() == cells.max():
                continue
            scores[:, j] = 0  # A column is no regressor of its own.
            amounts = [each for each in options if isinstance(each, AmountColumn)]
            if len(amounts) > 1:
                regressors = scores[seen] if turn else scores[seen, :0]
                chosen[j] = _likeliest(amounts, cells, regressors)
            likelihood = chosen[j]
            latents = likelihood.latents(cells) if isinstance(likelihood, AmountColumn) else cells / np.ptp(cells)
            scores[:, j] = _completed((latents - latents.mean()) / latents.std(), seen, scores, rng)
    return chosen


def _completed(latents: np.ndarray, seen: np.ndarray, others: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a standardised column: `latents` where it is `seen`, and elsewhere draws from a regression on `others`."""
    design = np.column_stack([others[:, _closest(latents, others[seen])], np.ones(len(seen))])
    column = design @ np.linalg.lstsq(design[seen], latents)[0]
    noise_std = np.std(latents - column[seen], ddof=design.shape[1])
    column[~seen] += noise_std * rng.standard_normal(len(seen) - len(latents))
    column[seen] = latents
    return (column - column.mean()) / column.std()


def _closest(latents: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the indexes of the standardised columns of `others` that correlate most with `latents`, best first."""
    covariances = np.abs((latents - latents.mean()) @ others)
    return covariances.argsort()[::-1][: min(_WARP_REGRESSORS, len(latents) // 4)]


def _likeliest(options: list[AmountColumn], cells: np.ndarray, others: np.ndarray) -> AmountColumn:
    """Return the option whose warp gives `cells` the highest likelihood.

    Each option's latents get a Tobit regression, fitted by EM, on the columns of `others` that are closest to them.
    """
    latents = np.column_stack([option.latents(cells) for option in options])
    closest = _closest(latents[:, len(options) // 2], others)
    design = np.column_stack([others[:, closest], np.ones(len(cells))])
    projection = np.linalg.pinv(design)
    # This is 1 for a cell that is censored at the ceiling, −1 at the floor, and otherwise 0.
    sides = ((cells == options[0].ceiling).astype(int) - (cells == options[0].floor))[:, None]
    uncensored = sides[:, 0] == 0
    expected = latents
    censored_variance = np.zeros(len(options))
    for _ in range(_TOBIT_STEPS if sides.any() else 1):
        means = design @ (projection @ expected)
        stds = np.sqrt(np.square(expected - means).mean(axis=0) + censored_variance).clip(1e-9)
        errors = (latents - means) / stds
        beyond = (sides * errors)[~uncensored].clip(-30, 30)
        hazards = np.exp(-(beyond**2) / 2 - log_ndtr(-beyond)) / np.sqrt(2 * np.pi)
        expected = latents.copy()
        expected[~uncensored] = means[~uncensored] + sides[~uncensored] * stds * hazards
        censored_variance = stds**2 * (1 + hazards * (beyond - hazards)).sum(axis=0) / len(cells)
    log_likelihoods = log_ndtr(-beyond).sum(axis=0) - (errors[uncensored] ** 2 / 2 + np.log(stds)).sum(axis=0)
    return options[np.argmax(log_likelihoods + [option.log_jacobian(cells[uncensored]) for option in options])]


def _choices(heading: Heading, values: np.ndarray) -> Sequence[ColumnLikelihood]:
    """Return the likelihoods that a column may have: one for each power if it holds amounts, and otherwise one."""
    distinct = np.unique(values)
    fractions = distinct[distinct != distinct.round()]
    kind = heading.kind
    if kind is None:
        is_few = len(distinct) <= min(FEW_LEVELS, len(values) / _CELLS_PER_LEVEL) or distinct.tolist() == [0, 1]
        is_whole = not len(fractions) and np.abs(distinct).max() < 2**53
        kind = "ordinal" if is_few else "count" if is_whole else "continuous"
    if kind == "count" and len(fractions):
        raise PmfkitError(f"{heading.title} cannot be a count, as it holds {fractions[0]:g}: make it continuous")
    if kind in ("continuous", "count"):
        powers = _POWERS if distinct[0] >= 0 and len(distinct) > 2 else _POWERS[:1]
        return [AmountColumn.of(values, kind == "count", power) for power in powers]
    if len(distinct) > (most := 2 if kind == "binary" else _MOST_LEVELS):
        raise PmfkitError(
            f"{heading.title} cannot be {kind}: it has {len(distinct):,} different values, and {most} is the most"
        )
    return [CategoryColumn.of(values) if kind == "categorical" and len(distinct) > 2 else OrdinalColumn.of(values)]
