"""The sampler, its checkpoints and its models need nothing of a prior but the `Prior` interface."""

from dataclasses import dataclass

import numpy as np
import pytest
from support import predictions, quietly, rmse

import pmfkit
from pmfkit.backends import Conditional
from pmfkit.inference.gibbs import run
from pmfkit.priors.base import FittedPrior, Prior, PriorState
from pmfkit.priors.row_prior import RowPrior

METHOD = pmfkit.Gibbs(rank=3, sweeps=60, exposure_features=False)


@dataclass(frozen=True)
class SphericalState(PriorState):
    variance: float


class SphericalPrior(Prior):
    """x_i ~ N(0, v I), where 1/v ~ Gamma(1, 1)."""

    def start(self, size, precision):
        return SphericalState(precision * np.eye(size), 1 / precision)

    def conditional(self, state, others):
        return Conditional(others=others, precision=state.precision)

    def draw_shared(self, state, rows, rng, hold_precision):
        if hold_precision:
            return state
        size = len(state.precision)
        squares = np.square(rows[:, :size]).sum(dtype=np.float64)
        return self.start(size, rng.standard_gamma(1 + len(rows) * size / 2) / (1 + squares / 2))

    def fitted(self, last, kept, rotations, stand_in):
        covariance = np.mean([state.variance for state in kept]) * np.eye(len(last.precision))
        return FittedPrior(RowPrior(np.linalg.inv(covariance), np.zeros((1, len(covariance)))), covariance)


@pytest.fixture(autouse=True)
def spherical_prior(monkeypatch):
    monkeypatch.setattr(run, "choose_prior", lambda *_: SphericalPrior())


@pytest.fixture(scope="module")
def ratings():
    return pmfkit.split(pmfkit.datasets.simulate(100, 60, 4000, rank=2, noise_std=0.3).ratings)


def test_a_new_prior_fits_saves_and_places_a_new_user(ratings, tmp_path):
    train, test = ratings
    others = train.to_frame().filter(train.to_frame()["user"] >= 20)
    quietly(pmfkit.fit, others, METHOD).save(tmp_path / "model.pmf")
    model = pmfkit.load(tmp_path / "model.pmf")
    assert rmse(model.update(train), test) < 0.35 < rmse(model, test)


def test_a_new_priors_state_resumes_from_a_checkpoint(ratings, tmp_path):
    def interrupt(step):
        if step.sweep == 33:
            raise KeyboardInterrupt

    (train, test), seen = ratings, []
    with pytest.raises(KeyboardInterrupt):
        pmfkit.fit(train, METHOD, checkpoint=tmp_path / "state", progress=interrupt)
    resumed = quietly(pmfkit.fit, train, METHOD, checkpoint=tmp_path / "state", progress=seen.append)
    assert seen[0].sweep == 34
    np.testing.assert_array_equal(predictions(resumed, test), predictions(quietly(pmfkit.fit, train, METHOD), test))
