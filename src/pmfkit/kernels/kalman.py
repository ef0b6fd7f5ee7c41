"""A Kalman smoother for each row's ratings in the order of time.

A target is z plus noise of variance 1/weight. z is the sum of STATES Ornstein–Uhlenbeck processes, of which number k
has the covariance variances[k] · exp(−rates[k] · gap). The last has the rate 0: it is the row's level. Its
variance is 0, or else wide, and then means and draws are about the row's own mean.
The capital letters, r, u and v are Durbin and Koopman's (2012, ch. 4).
"""

import math
from typing import Any, NamedTuple

import numpy as np

from pmfkit.kernels.jit import kernel, subroutine
from pmfkit.kernels.latent import exponential
from pmfkit.kernels.normals import normal_pair
from pmfkit.kernels.simd import WIDTH, Code, aligned_zeros, instruction, load, padded, splat, sqrt, store, total, vector

STATES = 8
LANES = padded(STATES)

# Rows of `Scratch.state`, after those of the covariance P, or of N on the way back.
MEAN, SIMULATED_MEAN, SIMULATED, GAIN, PULL, SIGNALS, CHANCES = range(STATES, STATES + 7)
# Columns of `Scratch.events`.
TARGET, WEIGHT, SIMULATED_TARGET, SIMULATED_Z, FORECAST, VARIANCE, PRECISION = range(7)
# Cells of the sums, after the gradient for each variance.
EVIDENCE, SQUARES, PLAIN_SQUARES, FREEDOM, SUMS = range(STATES, STATES + 5)

_FORGOTTEN = -14.0  # Beyond this a decay is exactly 0, since arithmetic on denormal numbers is slow.


class Problem(NamedTuple):
    """Row i's events are p in offsets[i] : offsets[i + 1], each gaps[p] after the one before.

    `targets`, `weights` and the results are indexed by places[p]. An event with no weight is only asked about.
    """

    offsets: np.ndarray
    places: np.ndarray
    gaps: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    settings: np.ndarray  # (2 + STATES, LANES): the rates, the variances and an identity matrix.
    key: int


class Smoothed(NamedTuple):
    """The posterior of z at each event."""

    means: np.ndarray
    variances: np.ndarray
    deviations: np.ndarray  # One joint draw less the mean (Durbin and Koopman 2002).


class Scratch(NamedTuple):
    state: np.ndarray
    steps: np.ndarray  # For each event, the decays and then P·1.
    events: np.ndarray
    lanes: np.ndarray


def scratch(longest: int) -> Scratch:
    lanes, events = np.arange(LANES, dtype=np.int32).reshape(-1, WIDTH), np.empty((longest, PRECISION + 1), np.float32)
    return Scratch(aligned_zeros(CHANCES + 1, LANES), aligned_zeros(longest, 2 * LANES), events, lanes)


@instruction(vector)
def _decay(code: Code, exponent: Any) -> Any:
    """Return exp(exponent), or exactly 0 where the exponent is below `_FORGOTTEN`."""
    is_kept = code.ir.fcmp_ordered(">", exponent, code.splat(_FORGOTTEN))
    return code.ir.select(is_kept, exponential(code, code.extreme(">", exponent, _FORGOTTEN)), code.splat(0.0))


@subroutine
def _clear(state: np.ndarray) -> None:
    for k in range(len(state)):
        for c in range(0, LANES, WIDTH):
            store(state, k, c, splat(0.0))


@subroutine
def _gather(problem: Problem, work: Scratch, start: int, count: int) -> tuple[float, float]:
    """Copy one row's events into `work`, and simulate z and targets for them from the prior.

    If the row has a level, the targets are centred on their weighted mean. Returns Σ w and Σ w y².
    """
    settings, state, events = problem.settings, work.state, work.events
    mass = level = simulated_level = z_level = 0.0
    for e in range(count):
        place, z, noise = np.uint64(problem.places[start + e]), splat(0.0), np.float32(0)
        for c in range(0, LANES, WIDTH):
            decay = _decay(load(settings, 0, c) * -problem.gaps[start + e]) if e else splat(0.0)
            shocks, spare = normal_pair(problem.key, 0, work.lanes, c // WIDTH, start + e)
            x = load(state, SIMULATED, c) * decay + shocks * sqrt(load(settings, 1, c) * (1.0 - decay * decay))
            store(state, SIMULATED, c, x)
            store(work.steps, e, c, decay)
            z, noise = z + x, total(spare * WIDTH**-0.5)
        weight, target, simulated = problem.weights[place], problem.targets[place], total(z)
        events[e, TARGET], events[e, WEIGHT], events[e, SIMULATED_Z] = target, weight, simulated
        events[e, SIMULATED_TARGET] = simulated + noise / np.sqrt(weight) if weight else 0
        mass, level = mass + weight, level + np.float64(weight) * target
        simulated_level, z_level = simulated_level + weight * events[e, SIMULATED_TARGET], z_level + weight * simulated
    if not mass:
        return 0.0, 0.0
    squares, share = 0.0, 1 / mass if settings[1, STATES - 1] else 0.0
    for e in range(count):
        events[e, TARGET] -= level * share
        events[e, SIMULATED_TARGET] -= simulated_level * share
        events[e, SIMULATED_Z] -= z_level * share
        squares += events[e, WEIGHT] * events[e, TARGET] ** 2
    return mass, squares


@subroutine
def _filter(settings: np.ndarray, work: Scratch, count: int) -> tuple[float, float]:
    """Run the Kalman filter forward over one row's events, and replace each target by its innovation.

    Returns yᵀC⁻¹y and log |WC|, where C is the targets' covariance and W is the diagonal of their weights.
    """
    state, steps, events = work.state, work.steps, work.events
    precision, determinant, log_determinant, squares = np.float32(0), 1.0, 0.0, 0.0
    for e in range(count):
        mean = simulated = spread = splat(0.0)
        for c in range(0, LANES, WIDTH):
            decay, before, gain = load(steps, e, c), load(state, GAIN, c) * precision, splat(0.0)
            fresh = load(settings, 1, c) * (1.0 - decay * decay)
            for k in range(STATES):
                row = (load(state, k, c) - before * state[GAIN, k]) * (decay * steps[e, k])
                row += fresh * load(settings, 2 + k, c)
                store(state, k, c, row)
                gain += row
            store(steps, e, LANES + c, gain)
            spread += gain
            mean += load(state, MEAN, c) * decay
            simulated += load(state, SIMULATED_MEAN, c) * decay
        variance, weight = max(total(spread), np.float32(0)), events[e, WEIGHT]
        precision = weight / (np.float32(1) + weight * variance)
        surprise, simulated_surprise = events[e, TARGET] - total(mean), events[e, SIMULATED_TARGET] - total(simulated)
        for c in range(0, LANES, WIDTH):
            decay, gain = load(steps, e, c), load(steps, e, LANES + c)
            store(state, GAIN, c, gain)
            store(state, MEAN, c, load(state, MEAN, c) * decay + gain * (precision * surprise))
            moved = load(state, SIMULATED_MEAN, c) * decay + gain * (precision * simulated_surprise)
            store(state, SIMULATED_MEAN, c, moved)
        events[e, SIMULATED_Z] -= total(simulated)
        events[e, TARGET], events[e, SIMULATED_TARGET] = surprise, simulated_surprise
        events[e, VARIANCE], events[e, PRECISION], events[e, FORECAST] = variance, precision, total(mean)
        squares += precision * surprise * surprise
        determinant *= 1.0 + weight * variance
        if determinant > 1e200:  # This saves a log for each event.
            determinant, log_determinant = 1.0, log_determinant + math.log(determinant)
    return squares, log_determinant + math.log(determinant)


@subroutine
def _smooth_back(problem: Problem, work: Scratch, start: int, count: int, out: Smoothed) -> None:
    """Run the smoother backward over one row's filtered events, and write z's posterior to `out`.

    The recursion carries r and N, which sum up the later events, in the rows that held the filter's means and P.
    At an event whose innovation v has the variance F, with `gain` = P·1 and `variance` = 1ᵀP1:

        precision = 1/F     pull = N·gain     known = gainᵀ·N·gain     later = gainᵀ·r     left = 1 − variance/F
        u = (v − later)/F   d = 1/F + known/F²
        z has the mean forecast + later + variance·u, and the variance left·(variance − left·known).

    The first inner loop reads r and N, and the second steps them back by one event. The simulated targets go through
    the same steps, and what the smoother then misses of the simulated z is a draw of z's deviation from its mean.
    For the gradient, this adds up yᵀC⁻¹KC⁻¹y in SIGNALS and tr(C⁻¹K) in CHANCES, where K is each process's
    covariance at unit variance and C is that of the targets y.
    """
    state, steps, events = work.state, work.steps, work.events
    for e in range(count - 1, -1, -1):
        later = simulated_later = known = splat(0.0)
        for c in range(0, LANES, WIDTH):
            gain, pull = load(steps, e, LANES + c), splat(0.0)
            for k in range(STATES):
                pull += load(state, k, c) * steps[e, LANES + k]
            store(state, PULL, c, pull)
            known += gain * pull
            later += gain * load(state, MEAN, c)
            simulated_later += gain * load(state, SIMULATED_MEAN, c)
        variance, precision, place = events[e, VARIANCE], events[e, PRECISION], np.uint64(problem.places[start + e])
        u = precision * (events[e, TARGET] - total(later))
        simulated_u = precision * (events[e, SIMULATED_TARGET] - total(simulated_later))
        d, left = precision + precision * precision * total(known), np.float32(1) - variance * precision
        out.means[place] = events[e, FORECAST] + total(later) + variance * u
        out.variances[place] = max(left * (variance - left * total(known)), 0)
        out.deviations[place] = events[e, SIMULATED_Z] - total(simulated_later) - variance * simulated_u
        for c in range(0, LANES, WIDTH):
            decay, change, diagonal = load(steps, e, c), d - load(state, PULL, c) * precision, splat(0.0)
            for k in range(STATES):
                row = load(state, k, c) + change - precision * state[PULL, k]
                diagonal += row * load(problem.settings, 2 + k, c)
                store(state, k, c, row * (decay * steps[e, k]))
            r, fresh = load(state, MEAN, c) + u, 1.0 - decay * decay
            store(state, SIGNALS, c, load(state, SIGNALS, c) + fresh * r * r)
            store(state, CHANCES, c, load(state, CHANCES, c) + fresh * diagonal)
            store(state, MEAN, c, r * decay)
            store(state, SIMULATED_MEAN, c, (load(state, SIMULATED_MEAN, c) + simulated_u) * decay)


@kernel
def smooth(problem: Problem, first: int, stop: int, work: Scratch, out: Smoothed, sums: np.ndarray) -> None:
    """Smooth rows `first` to `stop` into `out`, and add their evidence and its gradient to `sums`.

    The results of a row with no weight are left as they are.

    The evidence is the log likelihood ratio against a level alone, with a scale of its own for each row. Rows with
    long gaps are often noisier too, and with one scale for all that would pass for drift.
    """
    state = work.state
    for i in range(first, stop):
        start, count = problem.offsets[i], problem.offsets[i + 1] - problem.offsets[i]
        _clear(state)
        mass, plain_squares = _gather(problem, work, start, count)
        if not mass:
            continue
        squares, log_determinant = _filter(problem.settings, work, count)
        _clear(state)
        _smooth_back(problem, work, start, count, out)
        sums[SQUARES], sums[PLAIN_SQUARES] = sums[SQUARES] + squares, sums[PLAIN_SQUARES] + plain_squares
        sums[FREEDOM] += count - 1
        if count > 2 and squares > 0 and plain_squares > 0:
            log_determinant -= math.log1p(mass * problem.settings[1, STATES - 1])
            sums[EVIDENCE] += ((count - 1) * math.log(plain_squares / squares) - log_determinant) / 2
            for k in range(STATES):
                sums[k] += (state[SIGNALS, k] * (count - 1) / squares - state[CHANCES, k]) / 2
