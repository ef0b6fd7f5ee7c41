"""The command line gives what the library gives, in the form that the destination wants."""

import dataclasses
import functools
import inspect
import io
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import zipfile
from unittest import mock

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from support import fitted, stars

import pmfkit
from pmfkit.cli import run
from pmfkit.cli.shared.methods import MethodOptions
from pmfkit.cli.shared.pairs import TimedPairsOptions
from pmfkit.cli.shared.reading import FeatureFileOptions, RatingsOptions, TitleFileOptions
from pmfkit.inference.options import METHODS
from pmfkit.io.given_times import as_times
from pmfkit.io.options import FormatOptions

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


@pytest.mark.parametrize(
    ("flags", "method"),
    [
        ("--warp 0.5 --no-censoring --chains 2", pmfkit.Gibbs(warp=0.5, censoring=False, chains=2)),
        ("--warp auto --heavy-tails", pmfkit.Gibbs(heavy_tails=True)),
        ("--method als --regularization-per-rating auto", pmfkit.ALS(regularization_per_rating="auto")),
        ("--method als --prior laplace --nonnegative", pmfkit.ALS(prior="laplace", nonnegative=True)),
        (
            "--method sgd --noise-std 0.5 --user-prior-std 1 --item-prior-std 2",
            pmfkit.SGD(noise_std=0.5, user_prior_std=1, item_prior_std=2),
        ),
    ],
)
def test_a_flag_takes_the_forms_of_its_option(cli, monkeypatch, flags, method):
    monkeypatch.setattr("pmfkit.fit", fit := mock.Mock(side_effect=pmfkit.PmfkitError("stop")))
    cli(f"fit train.csv -o new.pmf {flags}", 1)
    assert fit.call_args.args[1] == method


def test_an_option_of_other_methods_names_them(cli):
    error = cli("fit train.csv -o new.pmf --method implicit --no-biases", 1).err
    assert "--biases is not supported by implicit: it needs --method gibbs or als or sgd" in error


@pytest.mark.parametrize(
    ("read", "flags", "set_by_the_command"),
    [
        (pmfkit.read_ratings, RatingsOptions, set()),
        (pmfkit.read_pairs, TimedPairsOptions, set()),
        (pmfkit.read_titles, TitleFileOptions, {"title"}),
        (pmfkit.read_features, FeatureFileOptions, {"side", "bounds"}),
    ],
)
def test_every_reading_option_has_a_flag(read, flags, set_by_the_command):
    keywords = {name for name, p in inspect.signature(read).parameters.items() if p.kind is p.KEYWORD_ONLY}
    keywords |= {field.name for field in dataclasses.fields(FormatOptions)} - {"as_lists"}
    assert {field.name.removesuffix("_column") for field in dataclasses.fields(flags)} >= keywords - set_by_the_command


def advised_flag(result):
    return re.search(r"\((--[\w-]+)", result.err)[1]


@pytest.mark.parametrize(
    "line",
    [
        "predict model.pmf test.csv",
        "recommend model.pmf --user 1",
        "similar model.pmf 4",
        "explain model.pmf --user 1 --item 4",
        "report model.pmf -o -",
    ],
)
def test_the_flags_that_a_titles_error_names_read_the_titles(cli, folder, line):
    with zipfile.ZipFile("titles.zip", "w") as archive:
        for name in "a.csv", "b.csv":
            archive.writestr(name, "item,title,title\n" + "".join(f"{k},Film {k},Kino {k}\n" for k in range(150)))
    line += " --items titles.zip"
    line += f" {advised_flag(cli(line, 1))} b.csv"
    out = cli(f"{line} --title-column 3").out
    assert "Kino" in out
    assert "Film" not in out


def test_titles_of_other_items_get_a_warning(cli, folder):
    (folder / "titles.csv").write_text("item,code,title\ntt1,4,Film\ntt2,5,Kino\n")
    line = "similar model.pmf 4 --items titles.csv"
    assert "no id in titles.csv is an item of the model" in cli(line).err
    result = cli(f"{line} --items-item-column code")
    assert (result.err, csv(result)["title"][0]) == ("", "Film")


def test_the_flags_that_a_features_error_names_read_that_file_alone(cli, folder):
    (folder / "users.csv").write_text("user,age\n" + "".join(f"{k},{20 + k % 9}\n" for k in range(400)))
    (folder / "items.csv").write_text("item,shelf\n0,top\n" + "".join(f"{k},{k % 3}\n" for k in range(1, 150)))
    line = "fit train.csv -o new.pmf --rank 2 --sweeps 4 -q --user-features users.csv --item-features items.csv"
    assert advised_flag(cli(line, 1)) == "--item-features-categories"
    cli(f"{line} --item-features-categories shelf")


def test_a_flag_in_a_file_s_own_text_is_quoted_as_it_is(cli, folder):
    (folder / "items.csv").write_text("item,shelf\n0,--sheet\n" + "".join(f"{k},{k % 3}\n" for k in range(1, 150)))
    assert "'--sheet'" in cli("fit train.csv -o new.pmf --item-features items.csv", 1).err


def test_a_dash_is_standard_output(cli, folder):
    before = set(folder.iterdir())
    assert cli("similar model.pmf 4 -o -").out == cli("similar model.pmf 4").out
    assert json.loads(cli("info model.pmf -o - --json").out)["rank"] == 5
    assert len(csv(cli("split train.csv - held.csv"))) + len(pl.read_csv("held.csv")) == len(stars()[0])
    assert set(folder.iterdir()) == before | {folder / "held.csv"}


def test_update_replaces_its_own_model(cli):
    cli("update model.pmf test.csv -o model.pmf")
    assert pmfkit.load("model.pmf").summary().ratings == 16_000


def test_update_reads_a_file_as_the_model_s_own_kind(cli, folder):
    pmfkit.fit(stars()[0].to_frame().rename({"rating": "plays"}), pmfkit.Implicit(rank=2)).save("plays.pmf")
    (folder / "ones.csv").write_text("user,item,value\n" + "".join(f"900,{k},1\n" for k in range(20)))
    (folder / "more.csv").write_text("user,item,rating\n900,1,50\n900,2,3\n")
    for model, ratings, wanted in ("plays.pmf", "more.csv", [50, 3]), ("model.pmf", "ones.csv", [1] * 20):
        cli(f"update {model} {ratings} -o {model}")
        assert pmfkit.load(model).ratings.to_frame().filter(user=900)[:, 2].to_list() == wanted


def test_serve_passes_its_flags_on(cli, folder, monkeypatch):
    (folder / "titles.csv").write_text("item,title,title\n1,Film,Kino\n")
    monkeypatch.setattr("pmfkit.server.serve", serve := mock.Mock())
    cli("serve model.pmf --workers 3 --port 0 --items titles.csv --title-column 3")
    assert (serve.call_args.args[1], serve.call_args.kwargs["title_options"]) == ("titles.csv", {"title": "3"})
    assert serve.call_args.kwargs.items() >= {"workers": 3, "port": 0, "host": "127.0.0.1"}.items()


def test_the_demo_serves_a_model_of_stars(cli, monkeypatch):
    served = []
    monkeypatch.setattr("pmfkit.server.serve", lambda model, *_, **__: served.append(model.levels))
    monkeypatch.setattr("pmfkit.datasets.simulate", functools.partial(pmfkit.datasets.simulate, 200, 100, 5000))
    cli("demo --serve")
    assert served == [(1, 2, 3, 4, 5)]


def test_answers_are_the_librarys(cli):
    model, test = fitted("gibbs"), stars()[1].to_frame()
    same(csv(cli("predict model.pmf test.csv --level 0.5")), model.predict(test["user"], test["item"], 0.5))
    same(csv(cli("predict model.pmf --rate 1=5 --item 2 --item 3")), model.predict_for({1: 5}, [2, 3]))
    chances = csv(cli("predict model.pmf --user 1 --item 2 --probabilities --at-least 4"))
    assert chances["probability"][0] == pytest.approx(chances["p_4"][0] + chances["p_5"][0])
    same(csv(cli("recommend model.pmf -n 3 --by rating --exclude 4")), model.recommend(n=3, by="rating", exclude=4))
    same(csv(cli("recommend model.pmf --user 7 --explore --seed 0")), model.recommend(7, explore=0))
    same(csv(cli("recommend model.pmf --rate 1=5 --rate 2=1")), model.recommend_for({1: 5, 2: 1}))
    same(csv(cli("recommend model.pmf --rate 1=>=4 --rate 2=<2")), model.recommend_for({1: ">=4", 2: "<2"}))
    same(csv(cli("similar model.pmf 4 --item 5 -n 2")), model.similar_items([4, 5], 2))
    same(csv(cli("explain model.pmf --user 7 --item 3 -n 4")), model.explain(7, 3, 4))
    same(csv(cli("info model.pmf --table item_factors")), model.item_factors)
    assert json.loads(cli("info model.pmf --json").out)["lambda_user"] == model.summary().lambda_user
    assert csv(cli("info model.pmf"))["effective_rank"][0] == 3
    scores = json.loads(cli("evaluate model.pmf test.csv --json").out)
    assert scores["rmse"] == csv(cli("evaluate model.pmf test.csv"))["rmse"][0] == pmfkit.evaluate(model, test).rmse
    assert len(scores["calibration"]) == 7


def test_the_options_of_lists_are_the_librarys(cli):
    model, test = fitted("gibbs"), stars()[1].to_frame()
    same(csv(cli("score model.pmf test.csv --novelty 0.5")), model.score(test["user"], test["item"], novelty=0.5))
    same(csv(cli("recommend model.pmf --candidate-pairs test.csv -n 2")), model.recommend(n=2, candidates=test))
    same(
        csv(cli("recommend model.pmf --exclude-pairs test.csv --repeats")), model.recommend(exclude=test, repeats=True)
    )
    same(csv(cli("recommend-users model.pmf 4 5 -n 3")), model.recommend_users([4, 5], 3))
    same(csv(cli("info model.pmf --table item_vectors")), model.item_vectors)
    reasons = model.recommend(7, novelty=0.3, reasons=2)["reasons"].to_list()
    line = "recommend model.pmf --user 7 --novelty 0.3 --reasons 2"
    assert [row["reasons"] for row in json.loads(cli(f"{line} --json").out)] == reasons
    assert csv(cli(line))["reasons"].to_list() == ["|".join(map(str, own)) for own in reasons]
    scores = json.loads(cli("evaluate model.pmf test.csv --novelty 1 --json").out)
    assert scores["ndcg"] == pmfkit.evaluate(model, test, novelty=1).ndcg
    assert "not both" in cli("recommend model.pmf --exclude 1 --exclude-pairs test.csv", 1).err


def test_titles_and_output_files(cli):
    table = csv(cli("similar model.pmf 4 --items titles.csv"))
    assert table["neighbor_title"].to_list() == [f"Film {k}" for k in table["neighbor"]]
    cli("recommend model.pmf --items titles.csv -o lists.parquet")
    assert pl.read_parquet("lists.parquet").columns == [
        "user",
        "position",
        "item",
        "title",
        "score",
        "prediction",
        "known_user",
    ]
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
        ("fit train.csv -o -", 1, "--output needs a file"),
        ("fit train.csv -o m.pmf --checkpoint -", 1, "--checkpoint needs a file"),
        ("update model.pmf test.csv -o test.csv", 1, "is also an input"),
        ("update model.pmf bad.csv -o model.pmf", 1, "five"),
        ("report model.pmf -o x.pdf", 1, "name it .html"),
        ("split train.csv - -", 1, "must be different files"),
        ("complete titles.csv --stds -", 1, "must be different files"),
        ("similar model.pmf --title-column 2", 1, "name one with --items"),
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


def shell(line, first=":"):
    """The exit status and standard error."""
    result = subprocess.run(f"{first}; {shlex.join(PMFKIT)} {line}", shell=True, capture_output=True, text=True)
    return result.returncode, result.stderr


needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs a shell and /dev/full")


@needs_linux
@pytest.mark.parametrize("streams", ["2>&1 | head -1", "2>/dev/full", "<&- >&- 2>&-"])
def test_a_fit_outlives_its_notes(streams):
    assert shell(f"fit train.csv -o new.pmf --rank 2 --sweeps 4 {streams}") == (0, "")
    assert pmfkit.load("new.pmf").summary().sweeps == 4


@needs_linux
@pytest.mark.parametrize("line", ["info model.pmf >&-", "info model.pmf --json >/dev/full", "--version >/dev/full"])
def test_standard_output_that_fails_gets_one_line(line):
    status, errors = shell(line)
    assert (status, errors.count("\n")) == (1, 1)
    assert errors.startswith("error: cannot write to standard output")


@needs_linux
@pytest.mark.parametrize(
    "line",
    ["recommend model.pmf -o a.xlsx", "recommend model.pmf -o a.parquet", "split train.csv a.csv b.csv --test 0.9"],
)
def test_a_full_disk_gets_one_line_and_changes_no_file(folder, line):
    for name in "a.csv", "b.csv", "a.xlsx", "a.parquet":
        (folder / name).write_text("earlier")
    before = {file: file.read_bytes() for file in folder.iterdir()}
    status, errors = shell(f"{line} {'-q' * line.startswith('split')}", f"export TMPDIR={folder}; ulimit -f 60")
    assert (status, errors.count("\n")) == (1, 1)
    assert errors.startswith("error: cannot write")
    assert {file: file.read_bytes() for file in folder.iterdir()} == before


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


def test_an_unreadable_time_is_quoted_whole():
    with pytest.raises(pmfkit.PmfkitError, match=r"times\[0\]: 'noon: set later' is not a date or a time: give"):
        as_times("noon: set later")
