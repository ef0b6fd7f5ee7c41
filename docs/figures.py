"""Draw the figures of internals/mathematics.md: python docs/figures.py"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import pmfkit

IMAGES = Path(__file__).parent / "images"


def priors() -> plt.Figure:
    figure, (density, penalty, estimate) = plt.subplots(1, 3, figsize=(10, 3), layout="constrained")
    x, rate = np.linspace(-3, 3, 601), np.sqrt(2)
    density.plot(x, np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi), label="Gaussian (L2)")
    density.plot(x, rate / 2 * np.exp(-rate * abs(x)), label="Laplace (L1)")
    density.set(title="Two priors of variance 1", xlabel="factor")
    density.legend(frameon=False, loc="upper left", fontsize=8)
    penalty.plot(x, x**2 / 2, x, rate * abs(x))
    penalty.set(title="Their penalties: −log density", xlabel="factor")
    estimate.plot(x, x / 2, x, np.sign(x) * (abs(x) - rate).clip(0))
    estimate.plot(x, x, ":", color="grey")
    estimate.set(title="The mode after one noisy look", xlabel="what was seen")
    return figure


def learning() -> plt.Figure:
    figure, (recovery, path) = plt.subplots(1, 2, figsize=(10, 3.4), layout="constrained")
    truths = [pmfkit.datasets.simulate(noise_std=noise, seed=1) for noise in np.geomspace(0.03, 1.5, 8)]
    true = [truth.regularization for truth in truths]
    recovery.loglog(true, true, ":", color="grey")
    recovery.loglog(true, [pmfkit.fit(truth.ratings).summary().lambda_user for truth in truths], "o")
    recovery.set(title="Gibbs learns λ", xlabel="true σ²/σ_prior²", ylabel="learned")

    train, test = pmfkit.split(pmfkit.datasets.simulate().ratings)
    grid, bayesian, chosen = np.geomspace(0.3, 40, 12), pmfkit.fit(train), pmfkit.fit(train, pmfkit.ALS())

    def rmse(model: pmfkit.Model) -> float | None:
        return pmfkit.evaluate(model, test).rmse

    path.semilogx(
        grid, [rmse(pmfkit.fit(train, pmfkit.ALS(regularization=value, sweeps=50))) for value in grid], label="ALS"
    )
    path.plot(chosen.summary().lambda_user, rmse(chosen), "o", label='ALS, regularization="auto"')
    path.plot(bayesian.summary().lambda_user, rmse(bayesian), "s", label="Gibbs, at its learned λ")
    path.set(title="A mode needs a larger λ than the true one", xlabel="λ", ylabel="test RMSE, rank 32")
    path.legend(frameon=False)
    return figure


if __name__ == "__main__":
    plt.rcParams.update({"axes.spines.top": False, "axes.spines.right": False, "axes.titlesize": 11})
    for draw in priors, learning:
        draw().savefig(IMAGES / f"{draw.__name__}.png", dpi=100)
