"""R-hat and the effective sample size (Gelman et al. 2013), of traces shaped (chains, draws, quantities)."""

import math

import numpy as np

_FEWEST = 4


def r_hat(trace: np.ndarray) -> float:
    """The worst one. Each chain is split in two, so that a single chain that drifts shows too."""
    if trace.shape[1] < _FEWEST:
        return math.inf
    within, pooled = _variances(_halves(trace))
    return float(np.sqrt(pooled / within).max())


def effective_sample_size(trace: np.ndarray) -> float:
    """The least one. Autocorrelations are added in pairs, for as long as a pair is positive (Geyer 1992)."""
    if trace.shape[1] < _FEWEST:
        return 0.0
    halves = _halves(trace)
    (within, pooled), (chains, length, _) = _variances(halves), halves.shape
    power = np.abs(np.fft.rfft(halves - halves.mean(axis=1, keepdims=True), 2 * length, axis=1)) ** 2
    covariances = np.fft.irfft(power, axis=1)[:, : length // 2 * 2].mean(axis=0) / (length - 1)
    pairs = (1 - (within - covariances) / pooled).reshape(length // 2, 2, -1).sum(axis=1)
    time = 2 * np.minimum.accumulate(pairs).clip(0).sum(axis=0) - 1
    # Over-relaxed draws can be worth more than independent ones, but an estimate far beyond that is noise.
    return float(chains * length / max(time.max(), 1 / math.log10(max(chains * length, 10))))


def _halves(trace: np.ndarray) -> np.ndarray:
    length = trace.shape[1] // 2
    return np.concatenate([trace[:, :length], trace[:, -length:]], dtype=np.float64)


def _variances(chains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Within a chain, and over all of them."""
    within, length = chains.var(axis=1, ddof=1).mean(axis=0) + 1e-30, chains.shape[1]
    return within, within * (length - 1) / length + chains.mean(axis=1).var(axis=0, ddof=1)
