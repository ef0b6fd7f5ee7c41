"""The command line gives what the library gives, in the form that the destination wants."""

import dataclasses
import io
import json
import os
import signal
import subprocess
import sys

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from support import fitted, stars

import pmfkit
from pmfkit.cli import run
from pmfkit.cli.options import MethodOptions
from pmfkit.methods.options import METHODS

PMFKIT = [sys.executable, "-m", "pmfkit"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, part in zip(("train.csv", "test.csv"), stars(), strict=True):
        part.to_frame().write_csv(name)
    fitted("gibbs").save("model.pmf")
    pl.DataFrame({"item": range(150), "title": [f"Film {k}" for k in range(150)]}).write_csv("titles.csv")
    return tmp_path


@pytest.fixture
def cli(capsys):
    def call(line, status=0):
        assert run(line.split()) == status, capsys.readouterr().err
        return capsys.readouterr()

    return call


def csv(result):
    return pl.read_csv(io.StringIO(result.out))


def same(found, wanted):
    assert_frame_equal(found, wanted, check_dtypes=False)


def test_demo_sets_what_it_learned_beside_the_truth(cli):
    out = cli("demo").out
    assert "simulated" in out
    learned, true = next(line for line in out.splitlines() if "noise std" in line).split()[-2:]
    assert float(learned) == pytest.approx(float(true), rel=0.05)


@pytest.mark.parametrize(
    ("flags", "method"),
    [
        ("", pmfkit.Gibbs()),
        ("--rank 3 --no-user-noise --likelihood ordinal", pmfkit.Gibbs(rank=3, user_noise=False, likelihood="ordinal")),
        ("--method als --regularization 2,3 --no-biases", pmfkit.ALS(regularization=(2, 3), biases=False)),
        ("--method sgd --link logistic --learning-rate 0.03", pmfkit.SGD(link="logistic", learning_rate=0.03)),
        ("--method implicit", pmfkit.Implicit()),
    ],
)
def test_fit_is_the_librarys(cli, folder, flags, method):
    result = cli(f"fit train.csv -o new.pmf --seed 3 --scale 0,5 --checkpoint state {flags}")
    assert result.out == ""
    assert "rating = 'rating'" in result.err
    pmfkit.fit("train.csv", method, seed=3, scale=(0, 5)).save("wanted.pmf")
    assert (folder / "new.pmf").read_bytes() == (folder / "wanted.pmf").read_bytes()
    assert not (folder / "state").exists()


def test_every_option_of_every_method_has_a_flag():
    names = {field.name for kind in METHODS.values() for field in dataclasses.fields(kind)}
    assert names | {"method"} == {field.name for field in dataclasses.fields(MethodOptions)}


def test_answers_are_the_librarys(cli):
    model, test = fitted("gibbs"), stars()[1].to_frame()
    same(csv(cli("predict model.pmf test.csv --level 0.5")), model.predict(test["user"], test["item"], 0.5))
    same(csv(cli("predict model.pmf --rate 1=5 --item 2 --item 3")), model.predict_for({1: 5}, [2, 3]))
    chances = csv(cli("predict model.pmf --user 1 --item 2 --probabilities --at-least 4"))
    assert chances["probability"][0] == pytest.approx(chances["p_4"][0] + chances["p_5"][0])
    same(csv(cli("recommend model.pmf -n 3 --by rating --exclude 4")), model.recommend(n=3, by="rating", exclude=4))
    same(csv(cli("recommend model.pmf --user 7 --explore --seed 0")), model.recommend(7, explore=0))
    same(csv(cli("recommend model.pmf --rate 1=5 --rate 2=1")), model.recommend_for({1: 5, 2: 1}))
    same(csv(cli("similar model.pmf 4 --item 5 -n 2")), model.similar_items([4, 5], 2))
    same(csv(cli("explain model.pmf --user 7 --item 3 -n 4")), model.explain(7, 3, 4))
    same(csv(cli("info model.pmf --table item_factors")), model.item_factors)
    assert json.loads(cli("info model.pmf --json").out)["lambda_user"] == model.summary().lambda_user
    assert csv(cli("info model.pmf"))["effective_rank"][0] == 3
    scores = json.loads(cli("evaluate model.pmf test.csv --json").out)
    assert scores["rmse"] == csv(cli("evaluate model.pmf test.csv"))["rmse"][0] == pmfkit.evaluate(model, test).rmse
    assert len(scores["calibration"]) == 7


def test_titles_and_output_files(cli):
    table = csv(cli("similar model.pmf 4 --items titles.csv"))
    assert table["neighbor_title"].to_list() == [f"Film {k}" for k in table["neighbor"]]
    cli("recommend model.pmf --items titles.csv -o lists.parquet")
    assert pl.read_parquet("lists.parquet").columns == ["user", "position", "item", "title", "score", "prediction"]
    assert len(json.loads(cli("recommend model.pmf --user 1 --json").out)) == 10


def test_update_split_cross_validate_and_complete(cli, folder):
    for flag in "", "--refit":
        cli(f"update model.pmf test.csv -o new.pmf {flag}")
        assert pmfkit.load("new.pmf").summary().ratings == 16_000
    cli("split train.csv a.csv b.parquet --test 0.2 --by user")
    assert len(pl.read_csv("a.csv")) + len(pl.read_parquet("b.parquet")) == len(stars()[0])
    assert csv(cli("cross-validate train.csv -k 2 --method als --rank 3"))["rmse"].max() < 0.8
    (folder / "table.csv").write_text(
        "name,a,b\n" + "".join(f"r{k},{k},{'' if k == 9 else 2 * k}\n" for k in range(30))
    )
    assert csv(cli("complete table.csv --stds stds.csv -q"))["b"][9] == pytest.approx(18, abs=3)
    assert (pl.read_csv("stds.csv")["b"] > 0).arg_true().to_list() == [9]


def test_a_terminal_gets_a_table_in_which_text_stays_text(cli, folder, monkeypatch):
    (folder / "titles.csv").write_text(
        "item,title\n4,[bold]\x1b[2J=cmd :smile:\n" + "".join(f"{k},Film {k}\n" for k in range(5, 99))
    )
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "dumb")
    out = cli("similar model.pmf 4 -n 1 --items titles.csv").out
    assert "─" in out
    assert "[bold]" in out
    assert ":smile:" in out
    assert "\x1b[2J" not in out
    assert "by user activity" in cli("evaluate model.pmf test.csv").out
    assert "mean" in cli("cross-validate train.csv -k 2 --method als --rank 3").out
    assert "Only the first 500 rows" in cli("recommend model.pmf").err


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("fit nothing.csv -o m.pmf", 1, "nothing.csv"),
        ("fit bad.csv -o m.pmf", 1, "five"),
        ("fit train.csv -o nowhere/m.pmf", 1, "there is no folder"),
        ("fit train.csv -o train.csv", 1, "is also an input"),
        ("fit train.csv -o m.pmf --checkpoint m.pmf", 1, "must be different files"),
        ("fit train.csv -o m.pmf --method als --link logistic", 1, "--link is not supported by als"),
        ("fit train.csv -o m.pmf --method svd", 1, "--method must be one of"),
        ("fit train.csv -o m.pmf --rank x", 2, "--rank"),
        ("fit train.csv", 2, "--output"),
        ("update model.pmf test.csv -o model.pmf", 1, "is also an input"),
        ("predict model.pmf", 1, "give a file of pairs"),
        ("predict model.pmf test.csv -o test.csv", 1, "is also an input"),
        ("recommend train.csv", 1, "not a pmfkit model"),
        ("recommend model.pmf -o lists.doc", 1, ".csv"),
        ("recommend model.pmf --rate 1", 1, "ITEM=RATING"),
        ("similar model.pmf nothing", 1, "no item 'nothing'"),
    ],
)
def test_bad_input_gets_one_line_and_loses_nothing(cli, folder, line, status, message):
    (folder / "bad.csv").write_text("user,item,rating\na,x,5\nb,y,five\n")
    before = {file: file.read_bytes() for file in folder.iterdir()}
    result = cli(line, status)
    assert (result.out, result.err.count("\n")) == ("", 1)
    assert result.err.startswith("error: ")
    assert message in result.err
    assert {file: file.read_bytes() for file in folder.iterdir()} == before


def test_warnings_go_to_standard_error(cli):
    assert cli("recommend model.pmf --user nobody").err.startswith("warning: the model knows none of these users")


def test_standard_input_and_a_reader_that_leaves_early():
    with open("test.csv") as pairs:
        pipes = {"stdin": pairs, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen([*PMFKIT, "predict", "model.pmf", "-"], **pipes) as process:
            assert process.stdout.readline().startswith(b"user,item,prediction")
            process.stdout.close()
            assert process.stderr.read() == b""


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_ctrl_c_stops_a_fit_quietly(folder):
    line = "fit train.csv -o new.pmf --sweeps 10000000 --checkpoint state"
    with subprocess.Popen([*PMFKIT, *line.split()], stderr=subprocess.PIPE, text=True) as process:
        while not (folder / "state").exists():
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.05)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 130
    assert not (folder / "new.pmf").exists()
