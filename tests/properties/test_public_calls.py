"""Every public call, on many small and awkward logs, gives a sane answer or a `PmfkitError`.

PMFKIT_TEST_SEEDS=500 tries more logs.
"""

import inspect
import os

import pytest
from properties.logs import Log, log_of
from properties.model_calls import ask_everything
from properties.public_calls import make_every_call
from properties.trial import Trial
from support import METHODS, fitted, stars

import pmfkit
from pmfkit.server import create_app

SEEDS = int(os.environ.get("PMFKIT_TEST_SEEDS", "26"))
REPORT_EVERY = 8

NOT_CALLED = {
    "PmfkitError": "every attempt catches it",
    "PmfkitWarning": "every attempt lets it pass",
    "Model.fitted": "it is for pmfkit's own layers",
    "movielens": "it downloads",
}


@pytest.mark.parametrize("seed", range(SEEDS))
def test_every_call_answers_or_refuses(seed, tmp_path):
    log, trial = log_of(seed), Trial(seed, tmp_path)
    make_every_call(trial, log, with_report=seed % REPORT_EVERY == 0)
    assert not trial.faults, f"{log.description}, with {log.method}\n\n" + "\n".join(trial.faults)


@pytest.fixture(scope="module")
def answered(tmp_path_factory):
    """The calls that answer on ordinary logs. A call that is only ever refused has not been tested."""
    rows, trial = stars()[0].to_frame().head(500), Trial(0, tmp_path_factory.mktemp("trial"))
    for method in METHODS["gibbs"], METHODS["textbook"], METHODS["sgd"], pmfkit.Implicit(rank=4):
        make_every_call(trial, Log(rows, method, "stars"), with_report=method.name == "gibbs")
    assert not trial.faults, "\n".join(trial.faults)
    return trial.answered


def members_of_model():
    return {f"Model.{name}": member for name, member in vars(pmfkit.Model).items() if not name.startswith("_")}


def test_no_public_name_is_left_out(answered):
    names = {*pmfkit.__all__, *pmfkit.datasets.__all__, *members_of_model(), "write_table", "report", "create_app"}
    names -= {"data", "datasets"}  # They are modules, and what the docs offer from them is named above.
    paths = create_app(fitted("textbook")).openapi()["paths"]
    routes = {f"{method.upper()} {path}" for path, methods in paths.items() for method in methods}
    assert (names | routes) - answered.keys() == NOT_CALLED.keys()


def test_no_option_of_a_model_is_left_out(answered):
    for name, member in members_of_model().items():
        if callable(member):
            parameters = list(inspect.signature(member).parameters.values())[1:]
            assert {each.name for each in parameters if each.kind != each.VAR_KEYWORD} <= answered[name], name


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("recommend_for", lambda table: table["no such column"]),
        ("recommend_for", lambda table: table.with_columns(item=table["item"].first())),
        ("predict", lambda table: table.with_columns(low=table["high"], high=table["low"])),
        ("score", lambda table: table.with_columns(score=float("nan"))),
    ],
    ids=["a crash", "a list with repeats", "an interval upside down", "a NaN"],
)
def test_a_broken_call_is_caught(name, spoil, monkeypatch, tmp_path):
    call, trial = getattr(pmfkit.Model, name), Trial(0, tmp_path)
    monkeypatch.setattr(pmfkit.Model, name, lambda *given, **options: spoil(call(*given, **options)))
    ask_everything(trial, fitted("textbook"))
    assert any(fault.startswith(f"{name}\n") for fault in trial.faults)
