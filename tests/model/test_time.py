"""Sessions and drift in predicted ratings."""

import datetime

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import pmfkit
from pmfkit import Gibbs, PmfkitError
from pmfkit.cli import app

START, DAY = 1_600_000_000, 86_400
NOISE, SESSION = 0.4, 0.5


def simulated(session=SESSION, trend=0.0, aging=0.0, seed=0):
    """150 users rate 60 of 120 items each, in six sessions over 1,000 days. `mood` is what time adds."""
    rng = np.random.default_rng(seed)
    users = np.repeat(np.arange(150), 60)
    items = np.concatenate([rng.permutation(120)[:60] for _ in range(150)])
    sessions = np.arange(len(users)) // 10
    days = rng.integers(1000, size=900)[sessions]
    mood = session * rng.normal(size=900)[sessions]
    mood += (trend * np.where(users % 2, 1, -1) + aging * np.where(items % 2, 1, -1)) * (days / 1000 - 0.5)
    tastes = np.einsum("pk,pk->p", rng.normal(size=(150, 2))[users], rng.normal(size=(120, 2))[items]) / 2
    ratings = 10 + tastes + mood + NOISE * rng.normal(size=len(users))
    times = START + DAY * days + rng.integers(1200, size=len(users))
    table = pl.DataFrame({"user": users, "item": items, "rating": ratings, "time": times})
    held = rng.random(len(users)) < 0.2
    return table.filter(~held), table.filter(held)


def fit(train, *, time_effects=True, threads=None, seed=0, **options):
    return pmfkit.fit(train, Gibbs(rank=4, sweeps=60, time_effects=time_effects, **options), threads=threads, seed=seed)


def predicted(model, test, times="time", **options):
    times = test[times] if isinstance(times, str) and times in test.columns else times
    return model.predict(test["user"], test["item"], times=times, **options)


def rmse(model, test, times="time"):
    return float(np.sqrt(np.square(predicted(model, test, times)["prediction"] - test["rating"]).mean()))


def coverage(table, test):
    return test["rating"].is_between(table["low"], table["high"]).mean()


@pytest.fixture(scope="module")
def data():
    return simulated()


@pytest.fixture(scope="module")
def model(data):
    return fit(data[0])


@pytest.fixture(scope="module")
def plain(data):
    return fit(data[0], time_effects=False)


def test_sessions_are_learned_and_used(model, plain, data):
    test, summary = data[1], model.summary()
    assert rmse(model, test) < 1.2 * NOISE < 0.8 * rmse(plain, test)
    # The likelihood foresees each rating from the earlier ones alone, and a test rating has later ones too.
    assert 0.6 < summary.time_share / (1 - (rmse(model, test) / rmse(plain, test)) ** 2) < 1
    assert np.hypot(*[summary.time_terms[name] for name in ("sessions", "user drift")]) == pytest.approx(
        SESSION, rel=0.2
    )
    assert "item drift" not in summary.time_terms
    assert pmfkit.evaluate(model, test).rmse == pytest.approx(rmse(model, test))


def test_with_no_time_a_session_is_part_of_the_interval(model, plain, data):
    test = data[1]
    timed, now = predicted(model, test), predicted(model, test, None)
    assert rmse(model, test, None) < rmse(plain, test) + 0.003
    assert timed["std"].mean() < 0.8 * now["std"].mean()
    assert coverage(timed, test) == pytest.approx(0.9, abs=0.03)
    assert coverage(now, test) == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize("side", ["user", "item"])
def test_drift_is_followed_and_now_is_its_end(side):
    train, _ = simulated(session=0, **{"trend" if side == "user" else "aging": 2.0})
    model, rising = fit(train), np.arange(1, 100, 2)
    pairs = (rising, 0) if side == "user" else (0, rising)
    early, middle, late, now, far = (
        model.predict(*pairs, times=time)["prediction"].mean()
        for time in (START + 100 * DAY, START + 500 * DAY, START + 900 * DAY, None, "9999-12-31")
    )
    assert 1.0 < late - early < 1.7  # It is 1.6, and shrunk where a user has no session nearby.
    assert middle + 0.15 < now < late + 0.2
    assert far == pytest.approx(middle, abs=0.25)
    assert max(model.summary().time_terms.items(), key=lambda term: term[1])[0] == f"{side} drift"


def test_a_trend_that_all_share_is_counted_once():
    rise = 4 * (pl.col("time") - START) / (1000 * DAY)
    train, test = (part.with_columns(rating=pl.col("rating") + rise) for part in simulated(session=0))
    assert rmse(fit(train), test) < 1.3 * NOISE


@pytest.mark.parametrize("times", ["shuffled", "equal"])
def test_times_that_say_nothing_change_nothing(plain, data, times):
    train, test = data
    model = fit(train.with_columns(time=pl.col("time").shuffle(0) if times == "shuffled" else START))
    assert (model.has_time_effects, model.summary().time_share, model.summary().time_terms) == (False, 0, {})
    assert predicted(model, test).equals(predicted(plain, test, None))


def test_the_switch_gives_the_model_that_has_no_times(plain, data):
    untimed = fit(data[0].drop("time"))
    assert predicted(plain, data[1]).equals(predicted(untimed, data[1]))
    assert plain.summary().time_share is untimed.summary().time_share is None


@pytest.mark.parametrize(
    "time",
    [
        pl.from_epoch("time").dt.date(),
        pl.col("time") * 1000,
        pl.col("time") * 10**9,
        (pl.col("time") - START) // DAY,
        pl.when(pl.col("user") + pl.col("item") == 9).then(4 * 10**9).otherwise("time"),
    ],
    ids=["dates", "milliseconds", "nanoseconds", "day counts", "strays"],
)
def test_any_clock_will_do(model, data, time):
    train, test = (part.with_columns(time=time) for part in data)
    assert rmse(fit(train), test) < rmse(model, data[1]) + 0.015


def test_blanks_are_not_one_session(data):
    train, test = (part.with_columns(time=pl.when(pl.col("item") % 3 > 0).then("time")) for part in data)
    train = train.with_columns(time=pl.when(pl.col("time") > START + 2 * DAY).then("time"))
    model, blank = fit(train), test.filter(pl.col("time").is_null())
    assert rmse(model, test.drop_nulls()) < 1.3 * NOISE
    assert predicted(model, blank).equals(predicted(model, blank, None))
    assert pmfkit.evaluate(model, test).rmse == pytest.approx(rmse(model, test))


def test_every_form_of_a_time_means_the_same(model, data):
    pd = pytest.importorskip("pandas")
    user, item, _, seconds = data[1].row(0)
    aware = datetime.datetime.fromtimestamp(seconds, datetime.timezone(datetime.timedelta(hours=-5)))
    naive = aware.astimezone(datetime.UTC).replace(tzinfo=None)
    forms = [float(seconds), str(seconds), seconds * 1000, aware, naive, aware.isoformat(), np.datetime64(naive, "ns")]
    forms += [
        pd.Timestamp(aware),
        pd.Series([aware]),
        pd.DatetimeIndex([naive]),
        pl.Series([aware]),
        np.array([seconds]),
    ]
    expected = model.predict(user, item, times=seconds)
    assert not expected.equals(model.predict(user, item))
    for form in [*forms, [naive], (seconds,)]:
        assert model.predict(user, item, times=form).equals(expected), form
    midnight = model.predict(user, item, times=seconds - seconds % DAY)
    for form in naive.date(), int(f"{naive:%Y%m%d}"), f"{naive:%d %B %Y}":
        assert model.predict(user, item, times=form).equals(midnight), form
    for blank in None, float("nan"), "", pd.NaT, pd.NA:
        both = model.predict(user, [item, item], times=[naive, blank])
        assert both.equals(pl.concat([expected, model.predict(user, item)])), blank


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ("soon", "'soon' is not a date"),
        ([START, "soon"], r"times\[1\]"),
        ([START, "2024-01-31"], r"times\[0\] is a number and times\[1\] is a date"),
        ("01/02/2024", "day or the month"),
        (True, "type bool"),
        (float("inf"), "not a time"),
        ([1e30], "times"),
        (datetime.timedelta(1), "type timedelta"),
        (pl.Series([datetime.time(3)]), "type Time"),
        ({1: START}, "type dict"),
        ([[START, START]], "flat"),
        ([START] * 3, "3 times for 2 pairs"),
    ],
)
def test_what_is_no_time_is_refused(model, plain, times, message):
    for call in model.predict, model.draws, plain.predict:
        with pytest.raises(PmfkitError, match=message):
            call(1, [1, 2], times=times)


def test_a_batch_equals_its_single_pairs_and_unknown_ids_get_the_prior(model, data):
    test = pl.concat([data[1][::200], data[1][:2].with_columns(user=pl.Series([1, 999]), item=pl.Series([999, 1]))])
    with pytest.warns(UserWarning, match="knows none"):
        singles = pl.concat(predicted(model, test[row]) for row in range(len(test)))
    batch = predicted(model, test)
    assert batch["prediction", "std"].to_numpy() == pytest.approx(singles["prediction", "std"].to_numpy(), abs=1e-3)
    assert batch["std"][-1] == pytest.approx(predicted(model, test, None)["std"][-1], rel=0.1)
    assert len(predicted(model, test[:0])) == 0


def test_draws_and_probabilities_agree_with_predict(model, data):
    test = data[1][:30]
    pairs, table = (test["user"], test["item"]), predicted(model, test)
    drawn = model.draws(*pairs, 400, times=test["time"])
    assert np.std(drawn.mean(axis=0) - table["prediction"].to_numpy()) < 0.05
    assert drawn.std(axis=0).mean() == pytest.approx(table["std"].mean(), rel=0.06)
    edge = table["prediction"][0]
    assert model.probabilities(*pairs, edge, times=test["time"])["probability"][0] == pytest.approx(0.5, abs=0.01)


def test_draws_in_one_new_session_move_together(model):
    times = [START + 2000 * DAY] * 2 + [START + 3000 * DAY]
    correlations = np.corrcoef(model.draws(3, [1, 2, 4], 400, times=times, noise=False).T)
    assert correlations[0, 1] > 0.75
    assert correlations[0, 2] < 0.45


def test_an_update_counts_at_once_and_forgetting_leaves_the_rest(model, data):
    evening = START + 1100 * DAY
    items = np.setdiff1d(np.arange(120), data[0].filter(user=3)["item"])[:9]
    before = model.predict(3, items, times=evening)["prediction"]
    newer = pl.DataFrame({"user": 3, "item": items[1:], "rating": before[1:] + 1, "time": evening})
    after = model.update(pl.concat([newer, newer.with_columns(user=pl.lit(500, newer["user"].dtype))]))
    assert after.predict(3, items[0], times=evening)["prediction"][0] - before[0] == pytest.approx(0.9, abs=0.2)
    assert after.predict(3, items[0])["prediction"][0] - before[0] < 0.4
    rest = data[1].filter(pl.col("user") > 3)
    for other in after, model.forget(users=[0, 3]):
        assert predicted(other, rest)["prediction"].to_numpy() == pytest.approx(
            predicted(model, rest)["prediction"], abs=0.1
        )


def test_files_and_thread_counts_give_the_same_model(model, data, tmp_path):
    model.save(tmp_path / "whole.pmf")
    model.save(tmp_path / "items.pmf", users=False)
    for other in pmfkit.load(tmp_path / "whole.pmf"), fit(data[0], threads=1), fit(data[0], threads=3):
        assert predicted(other, data[1]).equals(predicted(model, data[1]))
    shared = pmfkit.load(tmp_path / "items.pmf")
    assert shared.predict_for({1: 11.0}, [2, 3]).equals(model.predict_for({1: 11.0}, [2, 3]))
    assert shared.summary().time_share == model.summary().time_share
    assert len(shared.fitted.rating_model.drifts[0].present) == 1


@pytest.mark.parametrize(
    ("rating", "options"),
    [
        (pl.col("rating").round().clip(8, 12), {"likelihood": "ordinal"}),
        ((pl.col("rating") > 10).cast(float), {"likelihood": "binary"}),
        (pl.col("rating").clip(10) - 10, {"censoring": True, "warp": 1}),
        ((pl.col("rating") / 2).exp(), {"warp": 0}),
        (pl.col("rating"), {"heavy_tails": True, "heavy_tailed_prior": True, "exposure_features": False}),
    ],
    ids=["ordinal", "binary", "censored", "warped", "heavy"],
)
def test_every_likelihood_gains(data, rating, options):
    train, test = (part.with_columns(rating=rating) for part in data)
    model = fit(train, **options)
    timed, now = (pmfkit.evaluate(model, part) for part in (test, test.drop("time")))
    assert timed.rmse < 0.9 * now.rmse
    assert timed.log_loss < now.log_loss - 0.05
    assert timed.coverage > 0.87


@pytest.mark.parametrize("seed", [0, 5, 6])
def test_weights_and_outliers_are_heeded(model, data, seed):
    """Each seed holds out only a few of the outliers, and the others must go with their kind."""
    train, test = data
    rating = pl.when(pl.int_range(pl.len()) % 500 == 0).then(9999 + 50 * pl.col("user") ** 2).otherwise("rating")
    with pytest.warns(UserWarning, match="set aside|outlier"):
        other = fit(train.with_columns(rating=rating, weight=100 + pl.col("item") % 2), seed=seed)
    assert other.outliers["rating"].gt(9000).sum() == 15
    assert rmse(other, test) < rmse(model, test) + 0.01


def test_the_command_line_uses_the_times(model, data, tmp_path):
    test, path, pairs = data[1][:5], str(tmp_path / "model.pmf"), str(tmp_path / "pairs.csv")
    model.save(path)
    test.with_columns(pl.from_epoch("time")).write_csv(pairs)

    def column(*arguments):
        result = CliRunner().invoke(app, ["predict", path, *arguments, "-o", str(tmp_path / "out.csv")])
        assert result.exit_code == 0, result.output
        return pytest.approx(pl.read_csv(tmp_path / "out.csv")["prediction"].to_list(), abs=1e-3)

    assert column(pairs) == predicted(model, test)["prediction"].to_list()
    assert column(pairs, "--time-column", "none") == predicted(model, test, None)["prediction"].to_list()
    user, item, _, time = map(str, test.row(0))
    assert column("--user", user, "--item", item, "--time", time) == predicted(model, test[0])["prediction"].to_list()


def test_pairs_have_times_only_on_request(tmp_path):
    (path := tmp_path / "pairs.csv").write_text("user,item,date\n1,2,01/02/1970\n1,3,\n")
    assert pmfkit.read_pairs(path).columns == ["user", "item"]
    assert pmfkit.read_pairs(path, time=None, day_first=True)["time"].to_list() == [31 * DAY, None]
    with pytest.raises(PmfkitError, match=r"line 2.*day or the month"):
        pmfkit.read_pairs(path, time="date")
