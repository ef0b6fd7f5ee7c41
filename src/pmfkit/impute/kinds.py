"""Find each column's kind and warp from its cells, or check the kind that the caller gave."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pmfkit import checks
from pmfkit.errors import PmfkitError, warn
from pmfkit.impute.columns import AmountColumn, CategoryColumn, ColumnLikelihood, OrdinalColumn
from pmfkit.io.terminal import counted, listed, quoted
from pmfkit.likelihoods.outliers import usual_range
from pmfkit.likelihoods.warp import POWERS, Warp, log_likelihoods, warps_for

KINDS = "continuous", "count", "binary", "ordinal", "categorical", "ignored"
FEW_LEVELS = 20
_MOST_LEVELS = 100  # Each category costs as much as a column.

_CELLS_PER_LEVEL = 3  # With fewer, the next cell may well have a value that none has had.
_WARP_ROWS, _WARP_REGRESSORS = 3000, 16  # The size of the regression by which a warp is chosen.
_WARP_ROUNDS = 2
_FAR_SHARE = 0.005  # Of the distinct values. More may be a group of rows that the other columns foresee.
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
    """Return the range outside which a cell is an outlier, such as 9999 for a blank, and warn of any that are."""
    values = cells[~np.isnan(cells)]
    distinct = np.unique(values)
    if len(distinct) < _FAR_LEVELS or heading.kind in ("ordinal", "categorical"):
        return -np.inf, np.inf
    low, high = usual_range(distinct, _FAR_SHARE)
    if len(far := np.flatnonzero((cells < low) | (cells > high))):
        usual = values[(low <= values) & (values <= high)]
        warn(
            f"{heading.title} has {counted(len(far), 'outlier')}, such as {cells[far[0]]:g} in row {far[0]}, where "
            f"the rest run from {usual.min():g} to {usual.max():g}. If that stands for a missing value, make it a blank"
        )
    return low, high


def likelihoods_of(headings: Sequence[Heading], matrix: np.ndarray, bounds: np.ndarray) -> list[ColumnLikelihood]:
    """Choose a likelihood for each column of `matrix`, with the best warp for each column of amounts.

    A warp is chosen first by its column's own shape, and then by the residuals of a regression on the others.

    That is Box and Cox's likelihood. Unlike the shape, it is not misled when the high values are the missing ones. For
    the same reason, a column's blanks are drawn from its own regression before it serves in another's.
    """
    observed = [cells[~np.isnan(cells)] for cells in matrix.T]
    chosen = [_unwarped(*column) for column in zip(headings, matrix.T, bounds.T, strict=True)]
    warps = [_warps(*column) for column in zip(chosen, matrix.T, bounds.T, strict=True)]
    some, some_bounds = (table[:: 1 + len(matrix) // _WARP_ROWS] for table in (matrix, bounds))
    scores = np.zeros(some.shape, order="F")  # Each column's latents, standardised and with no blanks.
    rng = np.random.default_rng(0)
    for turn in range(1 + _WARP_ROUNDS):
        for j, column in enumerate(chosen):
            seen = ~np.isnan(some[:, j])
            if len(cells := some[seen, j]) < 3 or cells.min() == cells.max():
                continue
            scores[:, j] = 0  # A column is no regressor of its own.
            if isinstance(column, AmountColumn):
                others = scores[seen]
                regressors = others[:, _closest(column.latents(cells), others)] if turn else others[:, :0]
                sides = np.where(some_bounds[seen, j], some_bounds[seen, j], column.sides(cells))
                warp = _likeliest(warps[j], cells / column.unit, sides, regressors)
                chosen[j] = column = column.with_warp(warp, observed[j])
            latents = column.latents(cells) if isinstance(column, AmountColumn) else cells / np.ptp(cells)
            scores[:, j] = _completed((latents - latents.mean()) / latents.std(), seen, scores, rng)
    return chosen


def _warps(column: ColumnLikelihood, cells: np.ndarray, bounds: np.ndarray) -> list[Warp]:
    """Return the warps that a column with these cells may have. Only amounts have any.

    If no value is negative, neither is an origin, and zero is among them.
    """
    if not isinstance(column, AmountColumn):
        return []
    values, bounds = cells[~np.isnan(cells)] / column.unit, bounds[~np.isnan(cells)]
    if len(np.unique(values)) < 3:
        return [Warp()]
    warps = [warp for power in POWERS[1:] for warp in warps_for(values, bounds, power)]
    if values.min() >= 0:
        warps = [warp for warp in warps if warp.origin > 0] + [Warp.over(values, power) for power in POWERS[1:]]
    some = values[:: 1 + len(values) // _WARP_ROWS]
    return [Warp(), *(warp for warp in warps if np.ptp(some) and warp.differs_from(Warp(), some))]


def _likeliest(warps: list[Warp], values: np.ndarray, sides: np.ndarray, regressors: np.ndarray) -> Warp:
    """Return the best warp by the Bayesian information criterion, which charges for a power and for an origin."""
    parameters = np.array([(warp.power != 1) + (warp.origin != 0) for warp in warps])
    scores = log_likelihoods(warps, values, sides, regressors) - parameters * np.log(len(values)) / 2
    return warps[scores.argmax()]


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


def _unwarped(heading: Heading, cells: np.ndarray, bounds: np.ndarray) -> ColumnLikelihood:
    """Return the likelihood of a column's kind, with no warp."""
    values, bounds = cells[~np.isnan(cells)], bounds[~np.isnan(cells)]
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
        return AmountColumn.of(values, bounds, kind == "count")
    if len(distinct) > (most := 2 if kind == "binary" else _MOST_LEVELS):
        raise PmfkitError(
            f"{heading.title} cannot be {kind}: it has {len(distinct):,} different values, and {most} is the most"
        )
    return CategoryColumn.of(values) if kind == "categorical" and len(distinct) > 2 else OrdinalColumn.of(values)
