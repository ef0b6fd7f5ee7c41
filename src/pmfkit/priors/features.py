"""Features of a row's prior mean that come from who rated what. What someone chose to rate says who they are."""

from dataclasses import dataclass

import numpy as np

_COUNT_WEIGHT = 0.4


@dataclass(frozen=True, eq=False)
class FeatureMap:
    """Turns a row's exposure vector and count into the features of its prior mean."""

    gain: float
    """It multiplies the exposure vectors, so that their features have a mean squared length of 1."""
    count_weight: float
    """It multiplies the log of the count."""
    center: np.ndarray
    """Each feature's mean over the fitted rows, but 0 for the leading 1."""


def learn(vectors: np.ndarray, counts: np.ndarray) -> FeatureMap:
    """The map that scales and centres the features of rows with these exposure `vectors` and `counts` of ratings."""
    mean_length = float(np.linalg.norm(vectors, axis=1).mean(dtype=np.float64))
    gain = (mean_length + 1e-20) ** -0.5
    uncentered = FeatureMap(gain, _COUNT_WEIGHT, np.zeros(2 + vectors.shape[1], np.float32))
    center = features(uncentered, vectors, counts).mean(axis=0, dtype=np.float64).astype(np.float32)
    center[0] = 0
    return FeatureMap(gain, _COUNT_WEIGHT, center)


def features(mapping: FeatureMap, vectors: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The features of each row: a 1, its centred log count, and its centred exposure vector.

    A vector is shortened to the root of its length. Rows with few ratings have short vectors, and that keeps them in
    play without trusting them like rows with many.
    """
    table = np.ones((len(vectors), 2 + vectors.shape[1]), np.float32)
    table[:, 1] = mapping.count_weight * np.log1p(counts)
    lengths = np.sqrt(np.einsum("ik,ik->i", vectors, vectors))
    np.multiply(vectors, (mapping.gain / np.sqrt(lengths + 1e-20))[:, None], out=table[:, 2:])
    table -= mapping.center
    return table
