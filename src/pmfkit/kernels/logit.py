"""A softmax over each user's candidates, whose logits are Σ_t z_t (Σ_{s ≥ t} W_ts z_s + slope_t)."""

from typing import Any, NamedTuple

import numpy as np

from pmfkit.kernels.jit import kernel
from pmfkit.kernels.latent import exponential
from pmfkit.kernels.simd import WIDTH, Code, greatest, instruction, load, maximum, splat, store, total, vector

_NEGLIGIBLE = -30.0  # Products of smaller chances would be subnormal, and slow.


class Softmax(NamedTuple):
    """What `softmax` fills in: each candidate's probability, and the gradients of the log likelihood."""

    chances: np.ndarray  # (users, candidates)
    normalizers: np.ndarray  # (users,): the log of the sum that each user's chances were divided by.
    pulls: np.ndarray  # (users, signals): the gradient by the slopes.
    products: np.ndarray  # (signals, signals, WIDTH): the gradient by W, once its lanes are added. Comes in as zeros.


@instruction(vector)
def _exp(code: Code, value: Any) -> Any:
    return exponential(code, code.extreme(">", value, _NEGLIGIBLE))


@kernel
def softmax(
    logs: np.ndarray, weights: np.ndarray, slopes: np.ndarray, bases: np.ndarray, chosen: np.ndarray, out: Softmax
) -> float:
    """Return the log likelihood of the users' choices, and fill `out`.

    `logs` holds z, with shape (users, signals, candidates), and the candidates fill whole pairs of vectors. `bases` is
    added to the logits. `chosen` is each candidate's weight as a choice, or 0.
    """
    (users, signals, width), chances, likelihood = logs.shape, out.chances, 0.0
    for user in range(users):
        z, choices, gained, peak = logs[user], splat(0.0), splat(0.0), splat(-np.inf)
        for m in range(0, width, 2 * WIDTH):
            left, right = load(bases, user, m), load(bases, user, m + WIDTH)
            for t in range(np.uint64(signals)):
                first = second = splat(slopes[np.uint64(user), t])
                for s in range(t, np.uint64(signals)):
                    first += load(z, s, m) * weights[t, s]
                    second += load(z, s, m + WIDTH) * weights[t, s]
                left, right = left + load(z, t, m) * first, right + load(z, t, m + WIDTH) * second
            store(chances, user, m, left)
            store(chances, user, m + WIDTH, right)
            peak = maximum(maximum(left, right), peak)
        most, mass = greatest(peak), splat(0.0)
        for m in range(0, width, WIDTH):
            logits = load(chances, user, m) - most
            choices, gained, odds = (
                choices + load(chosen, user, m),
                gained + load(chosen, user, m) * logits,
                _exp(logits),
            )
            mass += odds
            store(chances, user, m, odds)
        count, whole = total(choices), total(mass)
        out.normalizers[user] = most + np.log(whole)
        likelihood += total(gained) - count * np.log(whole)
        for m in range(0, width, WIDTH):
            store(chances, user, m, load(chances, user, m) * (np.float32(1) / whole))
        for t in range(signals):
            pull = splat(0.0)
            for m in range(0, width, 2 * WIDTH):
                left = load(z, t, m) * (load(chosen, user, m) - load(chances, user, m) * count)
                right = load(z, t, m + WIDTH) * (load(chosen, user, m + WIDTH) - load(chances, user, m + WIDTH) * count)
                pull += left + right
                for s in range(t, signals):
                    sums = load(out.products, t, s) + left * load(z, s, m) + right * load(z, s, m + WIDTH)
                    store(out.products, t, s, sums)
            out.pulls[user, t] = total(pull)
    return likelihood


@kernel
def deviations(logs: np.ndarray, context: np.ndarray, chances: np.ndarray, roots: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` with a matrix X for which X Xᵀ is minus the Hessian of the log likelihood.

    Row f holds the feature that weight f multiplies, less its mean under the user's `chances`, times `roots`.
    """
    users, signals, width = logs.shape
    for user in range(users):
        z, f, start = logs[user], 0, user * width
        for t in range(signals):
            for s in range(t, signals + context.shape[1]):
                mean = splat(0.0)
                for m in range(0, width, WIDTH):
                    feature = load(z, t, m) * (load(z, s, m) if s < signals else splat(context[user, s - signals]))
                    mean += feature * load(chances, user, m)
                    store(out, f, start + m, feature)
                center = total(mean)
                for m in range(0, width, WIDTH):
                    store(out, f, start + m, (load(out, f, start + m) - center) * load(roots, user, m))
                f += 1
