"""R-hat and the effective sample size (Gelman et al. 2013), of traces shaped (chains, draws, quantities)."""

import math

import numpy as np

_FEWEST_DRAWS = 4


def r_hat(trace: np.ndarray) -> float:
    """The largest R-hat of any quantity. Each chain is split in two, so that a single chain that drifts shows too."""
    if trace.shape[1] < _FEWEST_DRAWS:
        return math.inf
    within, pooled = _variances(_halves(trace))
    return float(np.sqrt(pooled / within).max())


def effective_sample_size(trace: np.ndarray) -> float:
    """The least effective sample size of any quantity.

    Autocorrelations are added in pairs, for as long as a pair is positive (Geyer 1992).
    """
    if trace.shape[1] < _FEWEST_DRAWS:
        return 0.0
    halves = _halves(trace)
    chains, length, _ = halves.shape
    within, pooled = _variances(halves)
    centered = halves - halves.mean(axis=1, keepdims=True)
    power = np.abs(np.fft.rfft(centered, 2 * length, axis=1)) ** 2
    autocovariances = np.fft.irfft(power, axis=1)[:, : length // 2 * 2].mean(axis=0) / (length - 1)
    autocorrelations = 1 - (within - autocovariances) / pooled
    pairs = autocorrelations.reshape(length // 2, 2, -1).sum(axis=1)
    correlation_times = 2 * np.minimum.accumulate(pairs).clip(0).sum(axis=0) - 1
    # Over-relaxed draws can be worth more than independent ones, but an estimate far beyond that is noise.
    shortest_time = 1 / math.log10(max(chains * length, 10))
    return float(chains * length / max(correlation_times.max(), shortest_time))


def _halves(trace: np.ndarray) -> np.ndarray:
    """The first and the last half of each chain, as chains of their own."""
    length = trace.shape[1] // 2
    return np.concatenate([trace[:, :length], trace[:, -length:]], dtype=np.float64)


def _variances(chains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each quantity's variance within a chain, and its variance over all of the chains."""
    length = chains.shape[1]
    within = chains.var(axis=1, ddof=1).mean(axis=0) + 1e-30
    between = chains.mean(axis=1).var(axis=0, ddof=1)
    return within, within * (length - 1) / length + between
