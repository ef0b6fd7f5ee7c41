"""A cell such as "<0.4" is filled with a value beyond its limit."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats
from support import quietly

import pmfkit
from pmfkit import PmfkitError
from pmfkit.impute.censored import scores_between
from pmfkit.imputer import Imputer

ROWS, LOW, HIGH = 400, 0.5, 4.0


@pytest.fixture(scope="module")
def truth():
    rng = np.random.default_rng(0)
    severity = rng.normal(size=ROWS)
    columns = {name: severity + rng.normal(0, 0.5, ROWS) for name in ("a", "b", "c")}
    return pl.DataFrame(columns | {"crp": np.exp(severity + rng.normal(0, 0.4, ROWS))})


@pytest.fixture(scope="module")
def table(truth):
    """A quarter of the last column is under one limit, a tenth is over another, and its first cell is blank."""
    crp = pl.col("crp")
    text = pl.when(crp < LOW).then(pl.lit(f"<{LOW}")).when(crp > HIGH).then(pl.lit(f">{HIGH}")).otherwise(crp)
    return truth.with_columns(crp=pl.when(pl.int_range(ROWS) > 0).then(text))


def sides_of(table):
    return (table["crp"].str.starts_with(sign).fill_null(False).to_numpy() for sign in "<>")


def test_scores_between_limits_are_the_quantiles_of_a_truncated_normal():
    scores = np.array([-3.0, 0.0, 1.5])
    for limit in -8.0, 0.3, 8.0:
        for ends in (-np.inf, limit), (limit, np.inf), (limit, limit + 1):
            found = scores_between(scores, *np.array(ends))
            np.testing.assert_allclose(found, stats.truncnorm.ppf(stats.norm.cdf(scores), *ends), atol=1e-9)


@pytest.mark.parametrize("options", [{}, {"method": pmfkit.Gibbs(rank=2, heavy_tails=False)}], ids=["default", "fit"])
def test_fills_intervals_and_draws_lie_beyond_the_limit(table, truth, options):
    filled = quietly(pmfkit.complete, table, **options)
    below, above = sides_of(table)
    is_exact = ~(below | above | table["crp"].is_null().to_numpy())
    for frame in filled.values, filled.low, filled.high, *filled.draws(3):
        cells = frame["crp"].to_numpy()
        assert 0 <= cells[below].min() <= cells[below].max() < LOW
        assert (cells[above] > HIGH).all()
        np.testing.assert_array_equal(cells[is_exact], truth["crp"].to_numpy()[is_exact])
    np.testing.assert_array_equal(filled.stds["crp"].to_numpy() == 0, is_exact)


def test_fills_beat_half_the_limit_and_their_intervals_hold_the_truth(table, truth):
    filled, crp = pmfkit.complete(table), truth["crp"].to_numpy()
    below, above = sides_of(table)
    errors = filled.values["crp"].to_numpy() - crp
    assert np.square(errors[below]).mean() < np.square(LOW / 2 - crp[below]).mean()
    is_held = truth["crp"].is_between(filled.low["crp"], filled.high["crp"]).to_numpy()[below | above]
    assert is_held.mean() == pytest.approx(0.9, abs=3 * np.sqrt(0.9 * 0.1 / len(is_held)))


def test_a_point_mass_at_the_limit_does_not_stop_a_fill(truth):
    rounded = (2 * truth["crp"]).round() / 2
    cells = ["<0.5" if value < 0.5 else value for value in rounded]
    filled = pmfkit.complete(pd.DataFrame({"a": truth["a"].to_numpy(), "crp": cells}))
    fills = filled.values["crp"][rounded.to_numpy() < 0.5]
    assert 0 < fills.min() <= fills.max() < 0.45


def test_an_ambiguous_limit_is_refused():
    with pytest.raises(PmfkitError, match="row 1, column 'x': '>1,000' may have decimals or thousands"):
        pmfkit.complete(pl.DataFrame({"x": ["3", ">1,000"]}))


def test_bands_stay_labels():
    bands = pl.DataFrame({"age": ["<50", ">=50", None] * 9, "kids": ["0", "1", ">=2"] * 9, "x": [1.5, 9.5, 2.5] * 9})
    filled = pmfkit.complete(bands, kinds={"kids": "ordinal"}).values
    assert set(filled["age"]) <= {"<50", ">=50"}
    assert filled["kids"].equals(bands["kids"])
    with pytest.raises(PmfkitError, match="'kids' cannot be count, as it has cells with < or >"):
        pmfkit.complete(bands, kinds={"kids": "count"})


@pytest.mark.parametrize(
    "options", [{}, {"sample_posterior": True}, {"method": pmfkit.Gibbs(rank=1, sweeps=20, item_noise=False)}]
)
def test_the_imputer_fills_new_rows_beyond_their_own_limits(table, options):
    imputer = quietly(Imputer(**options).fit, table.to_numpy())
    (*_, low), (*_, high), exact = imputer.transform([[0, 0, 0, "<0.3"], [0, 0, 0, ">9"], [1, 2, 3, 4]])
    assert low < 0.3 < 9 < high
    assert exact.tolist() == [1, 2, 3, 4]


def test_a_file_s_bounds_are_read_with_its_decimal_mark(tmp_path):
    (path := tmp_path / "labs.csv").write_text("id;crp\n1;< 0,4\n2;1.250\n3;NA\n4;2,5\n5;3\n")
    assert pmfkit.read_features(path, bounds=True)["crp"].to_list() == ["< 0.4", "1250", None, "2.5", "3"]
    with pytest.raises(PmfkitError, match="'< 0,4' is a bound"):
        pmfkit.read_features(path)


def test_a_far_bound_or_a_far_group_does_not_spoil_a_column():
    rng = np.random.default_rng(0)
    x, is_blank, in_group = rng.normal(size=500), np.arange(500) % 5 == 4, np.arange(500) % 24 == 0
    values = 5 + x + 0.2 * rng.normal(size=500)
    cells = [">10000", *(None if blank else str(value) for value, blank in zip(values[1:], is_blank[1:], strict=True))]
    filled = pmfkit.complete(pl.DataFrame({"x": x, "v": cells})).values["v"].to_numpy()
    assert filled[0] >= 10000
    assert np.std(filled[is_blank] - values[is_blank]) < 0.4
    grouped = pl.DataFrame({"x": x, "group": in_group, "v": np.where(is_blank, np.nan, values * (1 + 99 * in_group))})
    assert pmfkit.complete(grouped).values["v"].to_numpy()[is_blank & in_group].min() > 100
