"""A run of ALS or SGD: choose λ and calibrate with some ratings held out, then finish on all of them.

The stages, of which a run has those that it needs:

    search          the path of λ, under a Gaussian prior
    warm-up         a few ridge sweeps, since an L1 penalty never leaves all zeros
    sparse search   the path of the L1 penalty
    validating      the first half of the sweeps, which gives the held-out errors that intervals come from
    fitting         the rest, on all the ratings
"""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from pmfkit.backends import ITEMS, SIDES, USERS, Backend
from pmfkit.backends.cpu import CpuBackend
from pmfkit.errors import PmfkitError
from pmfkit.likelihoods.ordinal import first_cuts
from pmfkit.likelihoods.response import Gaussian, Logistic, Ordinal, Response
from pmfkit.methods import nuclear, sgd
from pmfkit.methods.als import RidgeSweeper
from pmfkit.methods.calibration import Calibration, Validation
from pmfkit.methods.estimate import estimate
from pmfkit.methods.options import ALS, SGD
from pmfkit.methods.run import Task
from pmfkit.methods.search import Search
from pmfkit.posterior import Certificate, Posterior, Step
from pmfkit.priors import penalties
from pmfkit.priors.penalties import Penalty

_MOST_HELD_OUT = {"search": 20_000, "calibration": 4000}
_FEWEST_TO_SEARCH = 8
_FEWEST_FOR_BIASES = 500
_SWEEPS_PER_TRIAL = 3
_MOST_SWEEPS = 500
_SETTLED = {"validating": 1e-3, "fitting": 5e-5}  # The share by which a sweep must lower the objective.
_PATIENCE = 3
_HINGE_SPREAD = 1.5
_NUCLEAR_CHECK = 10
_PENALTY_RANGE = 1e-9, 1e12  # In standardised units. Beyond it float32 sees no difference, or overflows.


@dataclass
class PointState:
    rows: list[np.ndarray]
    response: Response
    lambdas: list[float]
    search: Search
    rate: float
    noise: float
    """The σ² that priors with learned variances are measured against."""
    bias_penalties: list[float]
    priors: list[Penalty]
    stage: int = 0
    sweep: int = 0
    stage_sweep: int = 0
    done: int = 0
    """Sweeps at the final λ."""
    objective: float = math.inf
    best_rows: list[np.ndarray] | None = None
    ridge_rows: list[np.ndarray] | None = None
    """Where each trial of an L1 penalty starts."""
    best_error: float = math.inf
    best_sweep: int = 0
    stopped_early: bool = False
    calibration: Calibration = dataclasses.field(default_factory=Calibration)
    certificate: Certificate | None = None
    doubt: str | None = None
    finished: bool = False

    def fits(self, start: "PointState") -> bool:
        width = self.rows[USERS].shape[-1]
        wanted = [((len(table), width), table.dtype) for table in start.rows]
        kept = [rows for rows in (self.rows, self.best_rows, self.ridge_rows) if rows is not None]
        cuts = [np.shape(getattr(state.response, "cuts", None)) for state in (self, start)]
        return cuts[0] == cuts[1] and all([(t.shape, t.dtype) for t in rows] == wanted for rows in kept)


class PointRun:
    def __init__(self, method: ALS | SGD, task: Task) -> None:
        backend, scale, seed, start = task.backend, task.scale, task.seed, task.start
        self._method, self._scale, self._seed, self._all = method, scale, seed, backend
        self._counts = counts = [backend.counts(side) for side in SIDES]
        ratings, rng = int(counts[USERS].sum()), np.random.default_rng([seed, 1])
        self._per_rating = method.regularization_per_rating is not None
        self._between = penalties.bias_variances(backend) if task.levels is None else [0.15, 0.15]
        self._length = method.sweeps if isinstance(method, ALS) else method.epochs or _default_epochs(ratings)

        given = method.penalties or (
            start and start.regularization and method.prior != "ard" and [start.regularization] * 2
        )
        held = min(ratings // 10, _MOST_HELD_OUT["calibration" if given else "search"])
        places = np.sort(rng.choice(ratings, held, replace=False))
        self._rest = backend.without(places)
        self._held_out = backend.sample(places)
        self._validation = Validation(self._held_out, self._rest, scale, task.levels)
        searching = not given and held >= _FEWEST_TO_SEARCH
        self._stages = ["search"] * searching
        if method.prior == "laplace":
            self._stages += ["sparse search"] if searching else ["warm-up"]
        self._stages += ["validating"] * (self._length != 1 and held > 0) + ["fitting"]
        self._prepared: Backend | None = None

        # Noise alone has singular values up to about here, so the path starts where only real structure survives.
        self._edge = sum(math.sqrt(np.average(side, weights=side)) for side in counts)
        self._typical = ratings / math.sqrt(len(counts[USERS]) * len(counts[ITEMS])) if self._per_rating else 1.0
        response = _response(method, task)
        self._unit = 1.0 if isinstance(response, Ordinal) else scale.unit
        first = self._edge * (1.2 if searching else 0.3) / self._typical
        lambdas = [first, first]
        if given:
            power = 1.5 if method.prior == "laplace" else 1
            lambdas = np.clip(np.divide(given, self._unit**power), *_PENALTY_RANGE).tolist()
        rows = [self._jolt(np.zeros((len(side), method.rank + 1), np.float32), 1, rng) for side in counts]
        if start is not None:
            rows = [np.where(old.any(axis=0), old, new) for old, new in zip(start.rows, rows, strict=True)]
        rate = 0.0
        if isinstance(method, SGD):
            rate = sgd.first_rate(self._length or 0) if method.learning_rate == "auto" else method.learning_rate
        noise = (method.noise_std / self._unit) ** 2 if method.noise_std else max(1 - sum(self._between), 0.1)
        self.state = PointState(
            rows,
            response,
            lambdas,
            Search(first),
            min(float(rate), 1.0),
            noise,
            penalties.bias_penalties(self._between),
            [],
        )

    def _jolt(self, rows: np.ndarray, size: float, rng: np.random.Generator) -> np.ndarray:
        """Factors that are all zero stay so, whatever the data says."""
        noise = rng.random(rows.shape, np.float32) - np.float32(0.5)
        noise[:, -1] = 0
        return rows + noise * np.float32(size * 0.15 * (32 / max(rows.shape[1], 16)) ** 0.5)

    def step(self) -> Step:
        state, stage = self.state, self._stages[self.state.stage]
        state.sweep, state.stage_sweep = state.sweep + 1, state.stage_sweep + 1
        state.done += stage in ("validating", "fitting")
        rng = np.random.default_rng([self._seed, 2, state.sweep])
        self._prepare(self._all if stage == "fitting" else self._rest)
        self._update_priors(stage)
        before, loss = state.objective, self._sweep(stage, rng)
        state.objective = loss + sum(
            state.priors[side].value(state.rows[side], self._backend.counts(side)) for side in SIDES
        )
        errors = None if stage == "fitting" else self._validation.squared_errors(state.rows, state.response)
        step = Step(
            stage=stage,
            sweep=state.sweep,
            total=state.sweep - state.done + max(self._length or state.done + 10, state.done),
            objective=state.objective * self._unit**2,
            validation_rmse=None if errors is None or not len(errors) else self._scale.unit * math.sqrt(errors.mean()),
            regularization=math.sqrt(math.prod(state.lambdas)) * self._unit ** (1.5 if state.priors[0].l1 else 1),
        )
        settled = state.stage_sweep > 1 and abs(before - state.objective) <= _SETTLED.get(stage, 0) * max(loss, before)
        if errors is None:
            state.finished = self._end_fitting(settled)
        elif self._end_validating(errors, settled) if stage == "validating" else self._end_trial(stage, errors, rng):
            state.stage, state.stage_sweep = state.stage + 1, 0
        return step

    def _prepare(self, backend: Backend) -> None:
        """Whatever is laid out for one set of ratings."""
        if backend is self._prepared:
            return
        self._prepared = self._backend = backend
        if backend is self._all:
            self._rest = backend  # Its copy of the ratings is no longer needed.
        method, self._gradient = self._method, None
        if isinstance(method, SGD):
            arguments = method.rank, method.biases, self._seed
            self._gradient = sgd.GradientSweeper(_local(backend), *arguments)
        self._pooling = penalties.Pooling(_local(backend).by_user) if method.constrained else None

    def _update_priors(self, stage: str) -> None:
        """Re-estimate whatever the prior learns, which like a sweep can only lower the objective."""
        state, method, threads = self.state, self._method, self._backend.threads
        final = stage in ("validating", "fitting")
        lambdas = [0.3 * self._edge] * 2 if stage == "warm-up" else state.lambdas
        laplace = method.prior == "laplace" and stage not in ("search", "warm-up")
        pruning = method.prior in ("ard", "nuclear") and final and state.sweep > 1
        if isinstance(method, ALS) and method.prior in ("gaussian", "ard", "nuclear") and not method.constrained:
            scales = [self._backend.counts(side) if self._per_rating else 1.0 for side in SIDES]
            weights = [scales[side] * lambdas[side] / math.sqrt(math.prod(lambdas)) for side in SIDES]
            if state.sweep > 1:
                state.rows, strengths = penalties.balanced(state.rows, weights, threads)
        if pruning:
            state.rows, strengths = penalties.pruned(state.rows, strengths)
        rank, old = state.rows[USERS].shape[1] - 1, state.priors
        biases = [min(state.bias_penalties[side] / self._typical, lambdas[side]) for side in SIDES]
        state.priors = [Penalty.fixed(rank, lambdas[s], biases[s], self._per_rating, laplace) for s in SIDES]
        if pruning and method.prior == "ard":
            state.priors = penalties.relevance(state.priors, strengths, sum(map(len, state.rows)), state.noise)

        pooled, pooled_means = None, [0.0, 0.0]
        if self._pooling:
            shape = len(state.rows[ITEMS]), rank + 1
            pooled = old[USERS].pooled if old else np.zeros(shape, np.float32)
            mean = old[USERS].mean if old and old[USERS].mean is not None else 0
            pooled = self._pooling.improved(pooled, np.float32(state.rows[USERS] - mean))
            pooled_means[USERS] = self._pooling.means(pooled)
            state.priors[USERS] = dataclasses.replace(state.priors[USERS], pooled=pooled, means=pooled_means[USERS])
        if method.prior in ("spherical", "diagonal") and state.sweep > 1:
            state.priors = [
                penalties.adapted(
                    state.priors[s], state.rows[s], pooled_means[s], state.noise, method.prior == "spherical"
                )
                for s in SIDES
            ]
        if self._pooling:
            users = state.priors[USERS]
            cost = self._pooling.ratio * float((np.square(pooled) @ users.precision).sum()) / 2
            state.priors[USERS] = dataclasses.replace(users, constant=users.constant + cost)

    def _sweep(self, stage: str, rng: np.random.Generator) -> float:
        state = self.state
        if self._gradient is None:
            state.rows, loss = RidgeSweeper(self._backend, self._method.biases).sweep(state.rows, state.priors)
            return loss
        length, done = (self._trial_length(), state.stage_sweep) if stage == "search" else (self._length, state.done)
        while True:
            rate = state.rate * (1 - (done - 1) % length / length)
            with np.errstate(all="ignore"):
                rows, response, loss = self._gradient.sweep(state.rows, state.priors, state.response, rate, rng)
            if self._gradient.is_sane(rows, response, loss):
                state.rows, state.response = rows, response
                return loss
            state.rate /= 2
            if state.rate < 1e-12:
                raise PmfkitError("SGD diverges at any learning_rate: check the weights, or use ALS")

    def _trial_length(self) -> int:
        if isinstance(self._method, SGD):
            return _default_epochs(int(self._counts[USERS].sum())) // 4
        return _SWEEPS_PER_TRIAL * (3 if self._stages[self.state.stage] == "sparse search" else 1)

    def _end_trial(self, stage: str, errors: np.ndarray, rng: np.random.Generator) -> bool:
        state, search = self.state, self.state.search
        if state.stage_sweep % self._trial_length():
            return False
        if stage == "warm-up":
            return True
        if stage == "search" and not search.tried and len(errors) >= _FEWEST_FOR_BIASES:
            state.bias_penalties = penalties.bias_penalties(self._between, max(float(errors.mean()), 1e-6))
        search.record(errors)
        if search.best == len(search.tried) - 1:
            state.best_rows = state.rows
        state.lambdas = [search.penalty] * 2
        if not search.done:
            size = 0.5 * math.sqrt(search.penalty / search.tried[0])
            state.rows = state.ridge_rows or [self._jolt(rows, size, rng) for rows in state.rows]
            return False
        state.rows, state.best_rows, state.ridge_rows = state.best_rows or state.rows, None, None
        if self._method.prior == "ard":
            state.noise = float(search.errors[search.best].mean())
        if self._method.prior == "laplace" and stage == "search":
            # An L1 penalty pulls on x as hard as a ridge penalty of l1/|x|. The path starts well above that.
            start = 3 * search.penalty * max(float(state.rows[ITEMS][:, :-1].std(axis=0).max(initial=0)), 1e-3)
            state.search, state.lambdas, state.ridge_rows = Search(start), [start, start], state.rows
        return True

    def _end_validating(self, errors: np.ndarray, settled: bool) -> bool:
        state, method = self.state, self._method
        if method.prior == "ard":
            state.noise = min(state.noise, float(errors.mean()))
        if method.early_stopping:
            if errors.mean() < state.best_error:
                state.best_rows, state.best_error, state.best_sweep = (
                    state.rows,
                    float(errors.mean()),
                    state.done,
                )
            state.stopped_early = state.done - state.best_sweep >= _PATIENCE
            over = state.stopped_early or state.done + 1 >= (self._length or _MOST_SWEEPS)
            if state.stopped_early and state.best_rows:
                state.rows = state.best_rows
        else:
            over = state.done >= (self._length or _MOST_SWEEPS) // 2
        if over := over or (settled and not self._length):
            state.calibration, state.best_rows = (
                self._validation.calibration(state.rows, state.response),
                None,
            )
        return over

    def _end_fitting(self, settled: bool) -> bool:
        state, method = self.state, self._method
        last = state.stopped_early or state.done >= (self._length or _MOST_SWEEPS)
        if method.prior == "nuclear":
            settled = False
            if last or state.stage_sweep % _NUCLEAR_CHECK == 0:
                arguments = state.rows, state.priors, state.lambdas, method.biases
                state.certificate, grown = nuclear.examine(_local(self._backend), *arguments)
                settled = nuclear.is_optimal(state.certificate)
                state.rows = state.rows if last else grown
                state.doubt = None if settled else "the optimum is not yet certified"
        elif not self._length:
            state.doubt = None if settled or state.stopped_early else "the objective was still falling"
        return last or (settled and not self._length)

    def doubt(self) -> str | None:
        return self.state.doubt

    def result(self) -> Posterior:
        state = self.state
        posterior = estimate(
            state.rows,
            state.priors,
            state.response,
            state.calibration,
            self._counts,
            self._held_out,
            self._method,
            self._unit,
            self._all.threads,
        )
        return dataclasses.replace(posterior, certificate=state.certificate)


def _default_epochs(ratings: int) -> int:
    return min(max(4_000_000 // ratings, 40), 400)


def _local(backend: Backend) -> CpuBackend:
    assert isinstance(backend, CpuBackend)
    return backend


def _response(method: ALS | SGD, task: Task) -> Response:
    scale, backend = task.scale, task.backend
    if isinstance(method, SGD) and method.link == "logistic":
        if not math.isfinite(scale.high - scale.low):
            raise PmfkitError("link='logistic' is not supported with an unbounded scale")
        low, span = (scale.low - scale.center) / scale.unit, (scale.high - scale.low) / scale.unit
        if span:
            return Logistic(low, span, math.log(-low / (low + span)) if method.biases else 0.0)
    if task.levels is not None:
        cuts = np.float32(_HINGE_SPREAD * first_cuts(_local(backend).by_user.values, len(task.levels)))
        return Ordinal(task.levels, np.tile(cuts, (len(backend.counts(USERS)) + 1, 1)))
    return Gaussian()
