import dataclasses
import functools
import html
import re
import subprocess
import sys

import matplotlib
import numpy as np
import polars as pl
import pytest
from support import BASE, METHODS, fitted, quietly, stars, unbiased

import pmfkit
from pmfkit.cli import run
from pmfkit.report import report, sections, verdicts
from pmfkit.report.item_map import item_coordinates
from pmfkit.report.numbers import figure


def answers(page):
    """By the question's last word."""
    return {word: html.unescape(text) for word, text in re.findall(r"(\w+)\?</h2>\s*<p>(.*?)</p>", page)}


def notes(page):
    return html.unescape(" ".join(re.findall(r'class="note">(.*?)</p>', page)))


def texts(page, plot):
    return re.findall(r">([^<]*)</text>", re.search(rf'aria-label="{plot}".*?</svg>', page, re.DOTALL)[0])


@pytest.mark.parametrize("method", ["gibbs", "ordinal", "nuclear", "sgd", "hinge"])
def test_it_gives_the_librarys_figures(method):
    model, test = fitted(method), stars()[1]
    page, summary, scores = report(model, test).html, model.summary(), pmfkit.evaluate(model, test)
    said = answers(page)
    assert said["converge"].startswith("Converged" if summary.converged else "Not converged")
    assert f"supports {summary.effective_rank}." in said["learned"]
    assert f"held {scores.coverage:.1%}" in said["honest"]
    assert f"{1 - scores.rmse / scores.bias_rmse:.1%} below" in said["it"]
    for text in f"{scores.rmse:#.4g}", f"{scores.ndcg:#.3g}", figure(summary.lambda_user), f"{summary.ratings:,}":
        assert f"<dd>{text}</dd>" in page
    assert "Map of the items" in page
    assert ("latent scale" in page) == (method in ("ordinal", "hinge"))


def test_a_model_of_interactions_is_judged_by_its_lists():
    page = report(pmfkit.fit(stars()[0], pmfkit.Implicit(rank=8)), stars()[1]).html
    assert "predicts no ratings" in answers(page)["honest"]
    assert "nDCG@10" in page
    assert "Map of the items" in page
    assert "RMSE" not in page


@pytest.mark.parametrize(
    ("rows", "method"),
    [
        (BASE[:1], None),
        (BASE, pmfkit.Gibbs(rank=1, sweeps=1)),
        (BASE, pmfkit.ALS(rank=1, regularization=0.1, biases=False)),
        (BASE, pmfkit.ALS(prior="nuclear", regularization=1e4)),
        (BASE, pmfkit.Implicit()),
        (BASE, pmfkit.ALS(rank=0)),
        ([(user, item, 3) for user, item, _ in BASE], pmfkit.Gibbs()),
    ],
)
def test_tiny_and_degenerate_models_have_every_answer(rows, method):
    table = pl.DataFrame(rows, ["user", "item", "rating"], orient="row")
    said = answers(quietly(report, quietly(pmfkit.fit, table, method), table).html)
    assert len(said) == 8
    assert not re.search(r"\b(nan|inf|None)\b", " ".join(said.values()))


@pytest.mark.usefixtures("undrawn_charts")
def test_a_run_cut_short_says_so_and_nothing_is_scored_without_a_test():
    page = report(quietly(pmfkit.fit, stars()[0], pmfkit.Gibbs(rank=5, sweeps=3))).html
    assert answers(page)["converge"].startswith("Not converged")
    assert 'class="note"' in page
    assert all("--test" in answers(page)[word] for word in ("it", "honest", "recommendations"))


@pytest.mark.parametrize(
    ("spoiled", "note"),
    [
        (lambda test: stars()[0], "pairs that the model was fitted to"),
        (lambda test: test.with_columns(pl.format("person-{}", "user")), "knows the user of none"),
        (lambda test: test.with_columns(pl.col("item") + 1000), "knows the item of none"),
        (lambda test: test[:1], "1 rating, too few to tell"),
    ],
)
@pytest.mark.usefixtures("undrawn_charts")
def test_a_test_in_doubt_gets_a_note_and_no_verdict(spoiled, note):
    page = quietly(report, fitted("als"), spoiled(stars()[1].to_frame())).html
    assert note in notes(page)
    assert all(answers(page)[word].startswith("No verdict") for word in ("it", "honest", "recommendations"))
    assert not re.search("nDCG|MAE|person-", page)


@functools.cache
def scores():
    return pmfkit.evaluate(fitted("gibbs"), stars()[1])


@pytest.mark.parametrize(
    ("ratings", "coverage", "verdict"),
    [
        (5000, 0.91, "Yes"),
        (5000, 0.8, "too narrow"),
        (5000, 0.97, "wide side"),
        (40, 0.85, "too few"),
        (150, 0.86, "too few"),
        (40, 0.6, "too narrow"),
    ],
)
def test_the_verdict_on_intervals_allows_for_chance(ratings, coverage, verdict):
    result = dataclasses.replace(scores(), ratings=ratings, coverage=coverage)
    assert verdict in verdicts.intervals(fitted("gibbs"), result).answer


@pytest.mark.parametrize(
    ("own", "error", "verdict"),
    [
        (0.45, 0.02, "10.0% below"),
        (0.45, 0.03, "not clearly different"),
        (0.55, 0.02, "10.0% above"),
        (0.5, 0.0, "not"),
    ],
)
def test_a_difference_counts_from_two_standard_errors(own, error, verdict):
    errors = dataclasses.replace(scores(), rmse=own, bias_rmse=0.5, rmse_gain_se=error)
    gains = dataclasses.replace(scores(), ndcg=own, popularity_ndcg=0.5, ndcg_gain_se=error)
    for section in verdicts.accuracy(fitted("gibbs"), errors), verdicts.lists(fitted("gibbs"), gains):
        assert f"is {verdict}" in section.answer
        assert f"with a standard error of {figure(error, 2)}" in section.answer


def test_known_and_new_users_are_scored_apart_and_each_term_has_its_worth():
    train, test = (part.to_frame() for part in stars())
    model = pmfkit.fit(train.filter(pl.col("user") >= 60), METHODS["als"])
    page, result, terms = report(model, test).html, pmfkit.evaluate(model, test), model.summary().terms
    assert f"{result.known_users} known users it is {figure(result.known_ndcg)}" in answers(page)["recommendations"]
    assert f"{result.new_users} new users it is {figure(result.new_ndcg)}" in answers(page)["recommendations"]
    assert terms
    assert {*terms, *map(figure, terms.values())} <= set(texts(page, "Worth, in nats for each interaction"))


def test_amounts_have_a_log_axis_and_their_noise_is_said_to_be_warped():
    train, _ = unbiased(150, 60, 0.4, shape=lambda values: 5000 * np.exp(2 * values))
    model = quietly(pmfkit.fit, train, pmfkit.Gibbs(rank=3, sweeps=40, warp=0))
    page = report(model).html
    assert "after a log warp" in answers(page)["learned"]
    assert f"{figure(model.summary().noise_std)} on the warped scale (log ratings)" in answers(page)["learned"]
    ticks = [float(text.replace(",", "").replace("M", "e6")) for text in texts(page, "The ratings")[:3]]
    assert ticks[2] / ticks[1] == pytest.approx(ticks[1] / ticks[0])


def test_censoring_is_told():
    train, _ = unbiased(150, 60, 0.4, shape=lambda values: values.clip(0))
    model = quietly(pmfkit.fit, train, pmfkit.Gibbs(rank=3, sweeps=40, warp=1, censoring=True))
    assert "censored at 0. Censoring" in sections.learned(model, model.summary()).answer


def test_outliers_are_told_and_left_out_of_the_chart():
    table = stars()[0].to_frame()
    model = quietly(pmfkit.fit, table.with_columns(table["rating"].scatter([9, 5000, 9000], 999)), METHODS["als"])
    page = report(model).html
    assert "sets aside 3 outliers" in answers(page)["learned"]
    assert "Apart from 3 outliers, ratings run from 1 to 5" in answers(page)["data"]
    assert "as far out as 999" in notes(page)
    assert "999" not in texts(page, "The ratings")


@pytest.mark.parametrize(
    ("share", "stds", "expected"),
    [(0.125, {"sessions": 0.2}, "Time explains 12.5%.*sessions 0.20"), (0.0, {}, "times explain none"), (None, {}, "")],
)
def test_what_time_explains_is_told_if_it_was_tried(share, stds, expected):
    summary = dataclasses.replace(fitted("gibbs").summary(), time_share=share, time_terms=stds)
    answer = sections.learned(fitted("gibbs"), summary).answer
    assert re.search(expected, answer)
    assert ("time" in answer.lower()) == (share is not None)


def test_the_noise_has_one_figure_and_a_second_lambda_has_its_reason():
    page = report(fitted("gibbs")).html
    assert "0%" in texts(page, "Noise, relative to where it ended")
    assert not any(re.fullmatch(r"0\.\d+", text) for text in texts(page, "Noise, relative to where it ended"))
    for method, differs in ("als", False), ("per-rating", True):
        answer = sections.learned(fitted(method), fitted(method).summary()).answer
        assert ("differs from the regularization" in answer) == differs


def test_a_model_without_its_users_is_refused(tmp_path):
    fitted("gibbs").save(tmp_path / "items.pmf", users=False)
    for test in None, stars()[1]:
        with pytest.raises(pmfkit.PmfkitError, match="saved with users=False"):
            report(pmfkit.load(tmp_path / "items.pmf"), test)


@pytest.mark.usefixtures("undrawn_charts")
def test_titles_of_other_items_get_a_warning_and_a_note():
    with pytest.warns(pmfkit.PmfkitWarning, match="no id in the titles"):
        page = report(fitted("als"), titles=pl.DataFrame({"item": ["tt01"], "title": ["Other"]})).html
    assert "they have 'tt01' where the model has '0'" in notes(page)


def test_the_map_is_the_principal_components_of_the_predicted_matrix():
    model, items = fitted("gibbs"), np.arange(60)
    users, factors = (table.select("^factor_.*$").to_numpy() for table in (model.user_factors, model.item_factors))
    matrix = (factors[items] - factors[items].mean(axis=0)) @ (users - users.mean(axis=0)).T
    left, sizes, _ = np.linalg.svd(matrix / np.sqrt(len(users)), full_matrices=False)
    expected = left[:, :2] * sizes[:2] * np.sign(left[0, :2])
    np.testing.assert_allclose(item_coordinates(model, items, 2), expected, atol=1e-4)


def test_odd_titles_stay_text_no_user_is_named_and_matplotlib_is_left_as_it_was():
    table = stars()[0].to_frame().with_columns(user="person-" + pl.col("user").cast(pl.String))
    odd = ["</svg><script>", r"$\bad{$", "千と千尋", "bell\x07\uffff", "{{ 7 }}", "x" * 500, "नमस्ते", "(1999)"]
    items = table["item"].value_counts(sort=True)["item"][: len(odd)]
    model, titles = pmfkit.fit(table, fitted("gibbs").method), pl.DataFrame({"item": items, "title": odd})
    with matplotlib.rc_context({"text.usetex": True}):
        page = quietly(report, model, table, titles).html
        assert matplotlib.rcParams["text.usetex"]
    assert "<script" not in page
    assert "person-" not in page
    assert all(title in html.unescape(page) for title in odd if "\x07" not in title)


def test_the_command_writes_the_same_page_and_spares_its_inputs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    fitted("als").save("model.pmf")
    stars()[1].to_frame().write_csv("test.csv")
    assert run(["report", "model.pmf", "--test", "test.csv", "-o", "report.html"]) == 0
    page, model = (tmp_path / "report.html").read_text("utf-8"), pmfkit.load("model.pmf")
    assert page == report(model, "test.csv", name="model.pmf").html
    assert f"model.pmf</bdi> (checksum {model.checksum[:12]})" in page
    assert "2,400 ratings from test.csv" in page
    capsys.readouterr()
    assert run(["report", str(tmp_path / "model.pmf"), "--test", str(tmp_path / "test.csv"), "-o", "-"]) == 0
    assert capsys.readouterr().out == page
    assert run(["report", "model.pmf", "-o", "report.pdf"]) == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.pmf", "report.html", "test.csv"]
    assert run(["report", "model.pmf", "--test", "test.csv", "-o", "test.csv"]) == 1
    assert "also an input" in capsys.readouterr().err
    with pytest.raises(pmfkit.PmfkitError, match="takes a fitted model"):
        report("model.pmf")


@pytest.mark.parametrize(("module", "command"), [("matplotlib", "report m -o r.html"), ("fastapi", "serve m")])
def test_a_missing_extra_is_named(module, command):
    script = f"import sys; sys.modules[{module!r}] = None; from pmfkit.cli import main; main()"
    result = subprocess.run([sys.executable, "-c", script, *command.split()], capture_output=True, text=True)
    assert result.returncode == 1
    assert f"'{command.split()[0]}' extra" in result.stderr
