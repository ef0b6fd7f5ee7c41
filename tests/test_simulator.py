import numpy as np
import pytest

from pmfkit import PmfkitError
from pmfkit.datasets import simulate


def test_ratings_follow_the_stated_truth():
    truth = simulate(noise_std=0.3, rank=4)
    table = truth.ratings.to_frame()
    users, items = table["user"].to_numpy(), table["item"].to_numpy()
    signal = (truth.user_factors[users] * truth.item_factors[items]).sum(axis=1)
    noise = table["rating"] - signal - truth.mean - truth.user_biases[users] - truth.item_biases[items]
    assert (noise.mean(), noise.std()) == pytest.approx((0, 0.3), abs=0.005)
    assert truth.user_factors.std() == pytest.approx(truth.prior_std, rel=0.03)
    assert signal.mean() > 0.1
    assert np.sort(np.bincount(items))[-100:].sum() > 0.35 * len(table)


@pytest.mark.parametrize("shape", [(1, 1, 1), (20, 10, 200), (50, 5000, 60), (300, 40, 9000)])
def test_sizes_are_exact_and_pairs_distinct(shape):
    table = simulate(*shape, stars=True).ratings.to_frame()
    assert table.select("user", "item").n_unique() == len(table) == shape[2]
    assert table.equals(table.sort("user", "item"))
    assert set(table["rating"]) <= {1, 2, 3, 4, 5}


def test_the_seed_decides():
    first, again, other = (simulate(50, 40, 500, seed=seed).ratings.to_frame() for seed in (1, 1, 2))
    assert first.equals(again)
    assert not first.equals(other)


def test_an_impossible_size_is_refused():
    with pytest.raises(PmfkitError, match="from 10 to 100 ratings"):
        simulate(10, 10, 101)
