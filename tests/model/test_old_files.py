"""A file saved by a release opens whole in every later one. Never rewrite a fixture: a new version adds its own."""

import json

import polars as pl
import pytest
from answers import FIXTURES, answers
from polars.testing import assert_frame_equal
from support import quietly

import pmfkit
from pmfkit.persistence import schema
from pmfkit.priors import attributes, features

FILES = sorted(FIXTURES.glob("*.pmf"))


def assert_same(table, wanted, name):
    """A later release may add columns. Half-precision draws leave the spreads of new rows a little to chance."""
    wanted = pl.DataFrame(wanted)
    try:
        assert_frame_equal(
            pl.DataFrame(table).select(wanted.columns), wanted, check_dtypes=False, abs_tol=1e-3, rel_tol=1e-3
        )
    except AssertionError as error:
        raise AssertionError(f"{name}:\n{pl.DataFrame(table)}\n{wanted}") from error


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_a_file_gives_the_answers_that_its_release_gave(file):
    model, wanted = pmfkit.load(file), json.loads(file.with_suffix(".json").read_text())
    found = json.loads(json.dumps(quietly(answers, model)))
    if file.stem == "v3-ordinal":  # Its R-hat is 1.24, which its release did not judge for a single chain.
        wanted["summary"]["converged"] = False
    assert_same([found["summary"]], [wanted.pop("summary")], "summary")
    for name, table in wanted.pop("as_saved", {}).items():
        asked = {"recommend": lambda: model.recommend(n=2), "ratings": model.ratings.to_frame}
        assert_same(asked[name]() if name in asked else model.predict(table["user"], table["item"]), table, name)
    if file.stem == "v1-gibbs":  # Its typical weight is not 1, which is what its release gave a new rating.
        del wanted["updated_recommend"], wanted["updated_predict"]
    if not file.stem.startswith("v3"):  # A visitor's dislikes lower a list, and similarity shrinks for rare items.
        del wanted["similar_items"]
        if "predict" in wanted:
            del wanted["recommend_for"]
    for name, table in wanted.items():
        assert_same(found[name], table, name)


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_an_old_file_can_be_saved_again(file, tmp_path):
    model = pmfkit.load(file)
    model.save(tmp_path / "again.pmf")
    assert quietly(answers, pmfkit.load(tmp_path / "again.pmf")) == quietly(answers, model)


def test_there_is_a_fixture_of_each_format_version():
    assert {file.name.split("-")[0] for file in FILES} >= {f"v{n}" for n in range(1, schema.VERSION)}


def test_a_file_does_not_depend_on_the_constants_that_fitted_it(monkeypatch):
    def ask():
        model = pmfkit.load(FIXTURES / "v2-features.pmf")
        placed = model.update(item_features=pl.DataFrame({"item": [99], "year": [3.0], "genre": ["c"]}))
        return quietly(answers, model), placed.predict(1, 99).to_dicts()

    before = ask()
    monkeypatch.setattr(features, "_COUNT_WEIGHT", 4.0)
    monkeypatch.setattr(attributes, "_SIZES", dict.fromkeys(attributes._SIZES, 1.0))
    assert ask() == before
