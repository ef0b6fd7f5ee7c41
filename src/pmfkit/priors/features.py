"""Features from who rated what: what someone chose to rate says who they are."""

import numpy as np

from pmfkit.posterior import FeatureMap

_COUNT_WEIGHT = 0.4
_LIGHT_SHARE = 0.1


def lightest(counts: np.ndarray) -> np.ndarray:
    """Which rows are the least active. They are the best guide to a row that has not been seen."""
    place = int(_LIGHT_SHARE * len(counts))
    return counts <= np.partition(counts, place)[place]


def learn(vectors: np.ndarray, counts: np.ndarray) -> FeatureMap:
    gain = float(np.linalg.norm(vectors, axis=1).mean(dtype=np.float64) + 1e-20) ** -0.5
    raw, light = _raw(vectors, counts, gain), lightest(counts)
    center = raw.mean(axis=0, dtype=np.float64)
    center[0] = 0
    cold = raw[light].mean(axis=0, dtype=np.float64) - center
    return FeatureMap(gain, center.astype(np.float32), cold.astype(np.float32), float(counts[light].max()))


def features(mapping: FeatureMap, vectors: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """(rows, 2 + the vectors' length): a 1, the log count and the exposure vector, the last two centred."""
    raw = _raw(vectors, counts, mapping.gain)
    raw -= mapping.center
    return raw


def _raw(vectors: np.ndarray, counts: np.ndarray, gain: float) -> np.ndarray:
    """Taking the root of a vector's length keeps light rows in play without trusting them like heavy ones."""
    raw = np.ones((len(vectors), 2 + vectors.shape[1]), np.float32)
    raw[:, 1] = _COUNT_WEIGHT * np.log1p(counts)
    lengths = np.sqrt(np.einsum("ik,ik->i", vectors, vectors))
    np.multiply(vectors, (gain / np.sqrt(lengths + 1e-20))[:, None], out=raw[:, 2:])
    return raw
