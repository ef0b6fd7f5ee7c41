"""The model of a table gives the posterior that it claims to, and inference from its draws is right."""

import numpy as np
import pytest
from scipy import special, stats

import pmfkit
from pmfkit.impute import kinds, sampler
from pmfkit.impute.latent_rows import LatentRows, parameters_of
from pmfkit.imputer import Imputer
from pmfkit.priors import mixture

QUICK = pmfkit.Gibbs(sweeps=16)


def correlated(rng, rows, columns=5):
    return rng.multivariate_normal(np.zeros(columns), 0.8 + 0.2 * np.eye(columns), rows)


@pytest.mark.parametrize(("rank", "width"), [(1, 3), (5, 7), (18, 21)])
def test_a_row_is_drawn_as_the_dense_formula_says(rank, width):
    rng, copies = np.random.default_rng(0), 4001
    columns, precisions = rng.standard_normal((width, rank + 1)), rng.uniform(0.5, 3, width)
    roots = np.eye(rank) + 0.5 / rank * rng.standard_normal((3, rank, rank))
    prior = mixture.Mixture(np.array([0.5, 0.3, 0.2]), rng.standard_normal((3, rank)) / rank, roots, 1.0, 1.0)
    cells, seen = rng.standard_normal(width), np.arange(width) % 3 > 0
    bounds = np.where(seen, cells, [[-np.inf], [np.inf]])[:, None].repeat(copies, axis=1)
    rows = LatentRows(bounds, rank, np.arange(copies), moments=True)
    rows.draw(parameters_of(columns, precisions, prior), key=1)

    loadings, chances = columns[:, :rank], []
    for k in range(3):
        center = loadings @ prior.means[k] + columns[:, rank]
        spread = loadings @ np.linalg.inv(roots[k] @ roots[k].T) @ loadings.T + np.diag(1 / precisions)
        chances.append(
            prior.weights[k] * stats.multivariate_normal.pdf(cells[seen], center[seen], spread[seen][:, seen])
        )
        gain = np.linalg.solve(spread[seen][:, seen], spread[seen][:, 0])
        mean, variance = center[0] + gain @ (cells - center)[seen], spread[0, 0] - gain @ spread[seen, 0]
        own = rows.labels == k
        np.testing.assert_allclose(rows.means[own, 0], mean, atol=1e-3)
        np.testing.assert_allclose(rows.variances[own, 0], variance, rtol=1e-3)
        assert stats.kstest(rows.latents[own, 0], stats.norm(mean, variance**0.5).cdf).pvalue > 1e-3
    assert stats.chisquare(np.bincount(rows.labels), copies * np.array(chances) / sum(chances)).pvalue > 1e-3


@pytest.mark.parametrize("is_broken", [False, True])
def test_the_mixture_keeps_its_prior(is_broken):
    """Geweke's test. Rows a little wider than their components stand in for a wrong conditional."""
    rng, rank, count, found = np.random.default_rng(0), 2, 3, []
    for _ in range(500):
        freedom, shrinkage = rank * np.exp(rng.uniform(np.log(1 / 8), np.log(128))), rng.exponential(10)
        roots = np.linalg.cholesky(stats.wishart.rvs(freedom + rank + 1, np.eye(rank) / freedom, count, rng))
        means = np.linalg.solve(roots.mT, rng.standard_normal((count, rank, 1)))[:, :, 0] / shrinkage**0.5
        states = [mixture.Mixture(rng.dirichlet([3] * count), means, roots, shrinkage, freedom)]
        for _ in range(4):
            labels = rng.choice(count, 6, p=(old := states[-1]).weights)
            offsets = np.linalg.solve(old.roots[labels].mT, rng.standard_normal((6, rank, 1)))[:, :, 0]
            states.append(
                mixture.draw(old, old.means[labels] + offsets * (1.25 if is_broken else 1), labels, count, rng)
            )
        first, last = (
            np.log(
                [s.freedom, s.shrinkage, s.weights.min(), np.abs(s.means).mean(), np.linalg.det(s.roots).prod() ** 2]
            )
            for s in (states[0], states[-1])
        )
        found.append(last - first)
    worst = np.abs(stats.ttest_1samp(found, 0).statistic).max()
    assert worst > 4 if is_broken else worst < 4


def test_clusters_are_found_without_being_asked_for():
    """The two columns are uncorrelated, so no linear model beats the mean."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 500)
    y = np.abs(x) - 1 + 0.1 * rng.standard_normal(500)
    filled = pmfkit.complete(np.column_stack([x, np.where(np.arange(500) < 100, np.nan, y)])).values
    assert np.std((filled[:, 1] - y)[:100]) < 0.3 * y.std()


def missing_at_random(seed, shift=0):
    """A table whose first column is mostly blank where the second is high, those rows, and a regression's design."""
    rng = np.random.default_rng(seed)
    gappy = correlated(rng, 2000)
    blank, design = rng.random(2000) < special.expit(3 * gappy[:, 1]), np.column_stack([np.ones(2000), gappy[:, 1:]])
    gappy[blank, 0] = np.nan
    return gappy + shift, blank, design


def fill_errors(tables, shift):
    """For each of so many fresh tables, how far the fills' mean is from that of least squares, which has no bias.

    The observed cells' own mean is off by 0.55. With a shift, a warp could follow their skew.
    """
    errors = []
    for seed in range(tables):
        gappy, blank, design = missing_at_random(seed, shift)
        least_squares = design[blank] @ np.linalg.lstsq(design[~blank], gappy[~blank, 0])[0]
        errors.append(pmfkit.complete(gappy, seed=seed).values[blank, 0].mean() - least_squares.mean())
    return errors


def is_biased(errors):
    error_std = 0.02  # Of one table's error, as measured.
    return abs(np.mean(errors)) > 3.5 * error_std / np.sqrt(len(errors))


@pytest.mark.parametrize("shift", [0, 5])
def test_values_missing_at_random_leave_no_bias(shift):
    errors = fill_errors(12, shift)
    assert not is_biased(errors)
    assert stats.ttest_1samp(errors, 0).pvalue >= 1e-3
    assert stats.sem(errors) < 0.01, "with fills this noisy, the test could miss a bias"


def test_a_bias_from_too_much_noise_is_caught(monkeypatch):
    """Noise of three times the true variance pulls the fills towards the observed cells' mean, by about 0.18."""
    monkeypatch.setattr(sampler, "_LEAST_NOISE", 0.6)
    assert is_biased(fill_errors(2, shift=5))


def test_blanks_in_one_column_do_not_warp_the_others():
    """Taken for their column's mean, the blanks would skew the residuals of every regression on it.

    Then 4 columns in 10 get a warp. Chance alone gives one to 1 in 20, since ¾ is so near to 1.
    """
    tables = (missing_at_random(seed, shift=5)[0] for seed in range(20))
    headings = [kinds.Heading("")] * 5
    chosen = (kinds.likelihoods_of(headings, table, np.zeros(table.shape, np.int8)) for table in tables)
    powers = [column.power for columns in chosen for column in columns]
    assert np.mean(np.equal(powers, 1)) > 0.85


def test_draws_count_the_doubt_about_the_regression():
    """Rubin's variance between imputations must count it, as well as the noise."""
    gappy, blank, design = missing_at_random(0)
    result = pmfkit.complete(gappy)
    leverage = design[blank].mean(axis=0) @ np.linalg.solve(
        design[~blank].T @ design[~blank], design[blank].mean(axis=0)
    )
    exact = np.sqrt((1 - 3.2 * 0.8 / 3.4) * (1 / blank.sum() + leverage))
    assert 0.8 < np.std([draw[blank, 0].mean() for draw in result.draws(100)]) / exact < 1.5


def test_draws_are_joint():
    full = correlated(np.random.default_rng(0), 1200, 7)
    gappy = full.copy()
    gappy[:700, :5] = np.nan
    result, truth = pmfkit.complete(gappy), full[:700, :5].sum(axis=1)
    low, high = np.quantile([draw[:700, :5].sum(axis=1) for draw in result.draws(200)], [0.05, 0.95], axis=0)
    assert 0.87 < np.mean((low < truth) & (truth < high)) < 0.93
    apart = 1.645 * np.sqrt(np.square(result.stds[:700]).sum(axis=1))
    assert np.mean(np.abs(result.values[:700, :5].sum(axis=1) - truth) < apart) < 0.8


@pytest.fixture(scope="module")
def gappy():
    rng = np.random.default_rng(0)
    full = correlated(rng, 700)
    full[:, 4] = full[:, 4] > 1
    return np.where(rng.random(full.shape) < 0.2, np.nan, full)


def test_the_seed_alone_decides_the_result(gappy):
    one, three, other = (pmfkit.complete(gappy, QUICK, threads=t, seed=s) for t, s in [(1, 5), (3, 5), (1, 6)])
    np.testing.assert_array_equal([one.values, one.low, *one.draws(2)], [three.values, three.low, *three.draws(2)])
    assert not np.array_equal(one.values, other.values)
    assert not np.array_equal(one.draws(1), one.draws(1, seed=1))


def test_the_imputer_fills_a_row_as_complete_does_whatever_comes_with_it(gappy):
    imputer, filled = Imputer(QUICK).fit(gappy), pmfkit.complete(gappy, QUICK).values
    np.testing.assert_array_equal(imputer.transform(gappy), filled)
    np.testing.assert_allclose(imputer.transform(gappy[30:10:-1]), filled[30:10:-1], atol=1e-12)
    assert np.isfinite(imputer.transform([[np.nan] * 5, [1e30, np.nan, -1e30, np.nan, 7]])).all()


def test_the_imputer_samples_from_the_posterior(gappy):
    imputer, result = Imputer(QUICK, sample_posterior=True).fit(gappy), pmfkit.complete(gappy, QUICK)
    first, second, blank = imputer.transform(gappy), imputer.transform(gappy), np.isnan(gappy[:, :4])
    assert set(first[:, 4]) == {0, 1}
    assert np.std((first - second)[:, :4][blank] / result.stds[:, :4][blank]) == pytest.approx(2**0.5, rel=0.1)
