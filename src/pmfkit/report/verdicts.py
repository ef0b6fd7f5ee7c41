"""What a test says of a model. A verdict needs a test that `evaluate` does not doubt, and two standard errors."""

import math

import polars as pl

from pmfkit import Evaluation, Model
from pmfkit.io.terminal import counted
from pmfkit.report import plots
from pmfkit.report.numbers import figure, percent
from pmfkit.report.section import Section

_NEEDS_TEST = "That takes ratings which the model was not fitted to: give --test FILE, or test= in Python."
_NO_RATINGS = "That does not apply: this model knows who interacted with what, and predicts no ratings."
_FEWEST_TO_QUOTE = 30
_FAIR_COVERAGE = 0.02  # Coverage this near to its level is no fault.
_POOR_COVERAGE = 0.05  # Intervals are called honest only if the test rules out a miss this large.


def accuracy(model: Model, scores: Evaluation | None) -> Section:
    """Make the section that compares the model's test RMSE with that of biases alone."""
    question = "How accurate is it?"
    if not model.has_ratings:
        return Section(question, _NO_RATINGS)
    if scores is None:
        return Section(question, _NEEDS_TEST)
    if not scores.can_judge_predictions or scores.rmse is None or scores.mae is None or scores.by_user_activity is None:
        return _no_verdict(question)
    answer = (
        f"On {counted(scores.ratings - scores.censored_ratings, 'test rating')}, its RMSE is "
        f"{_against(scores.rmse, scores.bias_rmse, scores.rmse_gain_se, 'that of user and item biases alone')}."
    )
    bands = scores.by_user_activity.filter(pl.col("ratings") >= _FEWEST_TO_QUOTE).to_dicts()
    if len(bands) > 1:
        light, heavy = (f"{figure(b['rmse'])} for users with {b['training_ratings']}" for b in (bands[0], bands[-1]))
        answer += f" It is {light} training ratings, and {heavy}."
    errors = {"this model": scores.rmse, "biases alone": scores.bias_rmse, "the mean": scores.mean_rmse}
    figures = {
        _with_error("RMSE", scores.rmse_se): figure(scores.rmse, 4),
        "MAE": figure(scores.mae, 4),
        "have a new user or item": percent(scores.cold_ratings / scores.ratings),
    }
    by_activity = [plots.errors_by_activity(*by) for by in _activity_tables(scores)]
    return Section(question, answer, figures, [plots.comparison("RMSE (lower is better)", errors), *by_activity])


def intervals(model: Model, scores: Evaluation | None) -> Section:
    """Make the section that judges whether the intervals hold as many test ratings as they promise."""
    question = "Are the intervals honest?"
    if not model.has_ratings:
        return Section(question, _NO_RATINGS)
    if scores is None:
        return Section(question, _NEEDS_TEST)
    if not scores.can_judge_predictions or scores.coverage is None or scores.calibration is None:
        return _no_verdict(question)
    level = scores.level
    excess = scores.coverage - level
    exact = scores.ratings - scores.censored_ratings
    error = math.sqrt(level * (1 - level) / exact)  # The standard error of honest intervals' coverage.
    if abs(excess) > max(2 * error, _FAIR_COVERAGE):
        verdict = "They err on the wide side" if excess > 0 else "No, they are too narrow"
    else:
        verdict = "Yes" if abs(excess) + 2 * error <= _POOR_COVERAGE else "There are too few test ratings to tell"
    answer = (
        f"{verdict}: the {level:.0%} intervals held {percent(scores.coverage)} of the test ratings "
        f"(standard error {percent(error)})."
    )
    by_activity = [plots.coverage_by_activity(*by, level) for by in _activity_tables(scores)]
    return Section(question, answer, {}, [plots.calibration(scores.calibration), *by_activity])


def lists(model: Model, scores: Evaluation | None) -> Section:
    """Make the section that compares the model's lists with the most popular items, for known and new users."""
    question = "How good are its recommendations?"
    if scores is None:
        return Section(question, _NEEDS_TEST)
    if not scores.can_judge_lists or scores.ndcg is None or scores.by_user_kind is None:
        return _no_verdict(question)
    n = scores.n
    users = counted(scores.known_users + scores.new_users, "user")
    wanted = ("liked" if model.has_ratings else "chose") + " next" * scores.recency
    answer = (
        f"At putting what {users} {wanted} into their top {n}, its nDCG is "
        f"{_against(scores.ndcg, scores.popularity_ndcg, scores.ndcg_gain_se, 'that of the most popular items')}."
    )
    if scores.recent_popularity_ndcg is not None:
        answer += f" What was popular lately scores {figure(scores.recent_popularity_ndcg)}."
    if scores.repeat_share:
        fate = (
            "Lists may hold those, as may the popular ones"
            if scores.repeats
            else "Lists leave those out, and so miss them"
        )
        answer += f" Of the test, {percent(scores.repeat_share)} are repeats of an item that the user has. {fate}."
    figures = {}
    for name, value, error in [
        ("nDCG", scores.ndcg, scores.ndcg_se),
        ("precision", scores.precision, scores.precision_se),
        ("recall", scores.recall, scores.recall_se),
    ]:
        assert value is not None
        figures[_with_error(f"{name}@{n}", error)] = figure(value)
    section = Section(question, answer, figures | {"of the items get listed": percent(scores.catalog_coverage or 0)})
    kinds = scores.by_user_kind.partition_by("user_kind", maintain_order=True)
    for kind in kinds:
        row = kind.filter(lists="model").row(0, named=True)
        who = counted(row["users"], f"{row['user_kind']} user")
        if row["users"] < _FEWEST_TO_QUOTE:
            section.answer += f" The test has {who}, too few to score apart."
            continue
        if len(kinds) > 1:
            section.answer += (
                f" For the {who} it is {figure(row['ndcg'])} (standard error {figure(row['ndcg_se'], 2)})."
            )
        gains = dict(kind["lists", "ndcg"].iter_rows())
        names = {"model": "this model", "popularity": "most popular", "recent_popularity": "popular lately"}
        section.plots.append(plots.comparison(f"nDCG@{n}, {who}", {names[key]: gains.get(key) for key in names}))
    return section


def _no_verdict(question: str) -> Section:
    return Section(question, "No verdict: this test cannot tell, for the reason given at the top of the page.")


def _activity_tables(scores: Evaluation) -> list[tuple[pl.DataFrame, str]]:
    """Return the tables of figures by user activity and by item activity, each with the name of its side."""
    return [(scores.tables()[f"by_{side}_activity"], side) for side in ("user", "item")]


def _with_error(name: str, error: float | None) -> str:
    """Add a figure's standard error to its label, if it has one."""
    return name if error is None else f"{name}, s.e. {figure(error, 2)}"


def _against(value: float, baseline: float | None, error: float | None, name: str) -> str:
    """Say how `value` compares with the baseline called `name`. `error` is the standard error of their difference."""
    assert baseline is not None
    assert error is not None
    difference = f"a difference of {figure(abs(value - baseline), 2)}, with a standard error of {figure(error, 2)}"
    if abs(value - baseline) <= 2 * error or math.isclose(value, baseline, rel_tol=1e-4, abs_tol=1e-12):
        relation = "not clearly different from"
    elif not baseline:
        relation = "above"
    elif value > 2 * baseline:
        relation = f"{figure(value / baseline, 2)} times"
    else:
        relation = f"{percent(abs(value / baseline - 1))} {'above' if value > baseline else 'below'}"
    return f"{relation} {name} ({difference})"
