"""The cut points of the ordinal likelihood. A rating says only which two cuts its latent Gaussian lies between."""

from statistics import NormalDist

import numpy as np

from pmfkit.backends import Sample


def plain_edges(levels: np.ndarray) -> np.ndarray:
    """What lies from edges[k] to edges[k + 1] is nearest to level k."""
    return np.concatenate([[-np.inf], (levels[1:] + levels[:-1]) / 2, [np.inf]])


def level_indexes(levels: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The place of the level nearest to each value, as float32."""
    return plain_edges(levels)[1:-1].searchsorted(values).astype(np.float32)


def shares_below(indexes: np.ndarray, levels: int) -> np.ndarray:
    """For each cut, the share of the ratings under it. None is 0 or 1."""
    counts = np.bincount(indexes.astype(np.int64), minlength=levels) + 0.5
    return counts.cumsum()[:-1] / counts.sum()


def first_cuts(indexes: np.ndarray, levels: int) -> np.ndarray:
    """Those that give a standard normal the levels' observed shares."""
    return np.array([NormalDist().inv_cdf(share) for share in shares_below(indexes, levels)])


def matched_cuts(
    cuts: np.ndarray, sample: Sample, rows: list[np.ndarray], precisions: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """The cuts at which ratings simulated from `rows` have the sample's share of each level.

    The outer two stay where they are: they fix the latent's origin and unit. Drawing a cut from its conditional
    would move it only as far as the nearest latent, which is nowhere once there are many ratings.
    """
    if len(cuts) < 3:
        return cuts
    latents = sample.scores(rows)
    latents += rng.standard_normal(len(latents), np.float32) / np.sqrt(precisions)
    latents.sort()
    places = shares_below(sample.values, len(cuts) + 1) * (len(latents) - 1)
    found = np.interp(places, np.arange(len(latents)), latents)
    return cuts[0] + (found - found[0]) * (cuts[-1] - cuts[0]) / (found[-1] - found[0])
