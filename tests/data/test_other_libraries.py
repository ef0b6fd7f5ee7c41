"""What pandas, Arrow, SciPy and SQLite hold is read as they would show it, and the caller's process is left alone."""

import datetime
import os
import pickle
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse

import pmfkit
from pmfkit import PmfkitError, read_features, read_pairs, read_ratings, read_titles
from pmfkit.cli import run
from pmfkit.io.formats import opened
from pmfkit.io.options import FormatOptions


def rows(source, **options):
    return read_ratings(source, **options).to_frame().rows()


@pytest.fixture(params=["parquet", "feather", "folder", "arrow", "frame"])
def stored(request, tmp_path):
    """Keep a pandas frame in each of the ways that preserve its index."""

    def store(frame):
        path = tmp_path / request.param
        if request.param == "folder":
            path.mkdir(exist_ok=True)
            frame.iloc[:2].to_parquet(path / "part-0.parquet")
            frame.iloc[2:].to_parquet(path / "part-1.parquet")
        elif request.param in ("parquet", "feather"):
            getattr(frame, f"to_{request.param}")(path)
        else:
            return pa.Table.from_pandas(frame) if request.param == "arrow" else frame
        return path

    return store


# pandas keeps evenly spaced ids in the file's metadata, and other ids in its last column.
@pytest.mark.parametrize("ids", [[7, 3, 9, 4], range(10, 18, 2), ["d", "a", "c", "b"]], ids=str)
@pytest.mark.parametrize("name", ["item", "ref", None])
class TestTheIndexIsTheId:
    def test_of_features(self, stored, ids, name):
        source = stored(pd.DataFrame({"year": [1990, 1991, 1993, 1992]}, pd.Index(ids, name=name)))
        expected = list(zip(ids, [1990, 1991, 1993, 1992], strict=True))
        assert read_features(source).rows() == read_features(source, side="item").rows() == expected

    def test_of_titles(self, stored, ids, name):
        frame = pd.DataFrame({"year": [1, 2, 3, 4], "title": list("WXYZ")}, pd.Index(ids, name=name))
        assert read_titles(stored(frame)).rows() == list(zip(ids, "WXYZ", strict=True))

    def test_of_a_wide_table(self, stored, ids, name):
        cells = np.where(np.eye(4), [5, 4, 3, 2], np.nan)
        frame = pd.DataFrame(cells, pd.Index(ids, name=name), list("wxyz"))
        sides = ("wxyz", ids) if name == "item" else (ids, "wxyz")
        assert rows(stored(frame)) == sorted(zip(*sides, [5, 4, 3, 2], strict=True))


def test_the_index_holds_the_ids_of_ratings_and_pairs(stored):
    triples = [(1, 8, 5), (1, 9, 3), (2, 7, 4), (3, 9, 1)]
    source = stored(pd.DataFrame(triples, columns=["who", "what", "mark"]).set_index(["who", "what"]))
    assert rows(source) == triples
    assert read_pairs(source).rows() == [triple[:2] for triple in triples]


def test_a_named_index_comes_before_another_column_of_ids(stored):
    frame = pd.DataFrame({"ref": [5, 2, 9], "maker_id": [1, 2, 3], "artist": list("abc")}).set_index("ref")
    assert read_features(stored(frame))[:, 0].to_list() == [5, 2, 9]


@pytest.mark.parametrize("index", ["sample", None])
def test_a_table_is_completed_under_its_index(tmp_path, index):
    cells = np.random.default_rng(0).normal(size=(12, 3))
    cells[2, 0] = np.nan
    names = [f"s{number}" for number in range(12)]
    pd.DataFrame(cells, pd.Index(names, name=index), list("abc")).to_parquet(tmp_path / "table.parquet")
    assert not run(["complete", str(tmp_path / "table.parquet"), "-o", str(tmp_path / "full.parquet"), "-q"])
    full = pl.read_parquet(tmp_path / "full.parquet")
    assert full.columns == [index or "id", "a", "b", "c"]
    assert full[:, 0].to_list() == names
    assert not full["a"].has_nulls()


def test_row_numbers_left_by_a_filter_change_nothing(tmp_path):
    frame = pd.DataFrame({"a": [1, 1, 2, 2], "b": [80, 90, 80, 90], "c": [5, 4, 3, 2]}).iloc[[0, 1, 3]]
    frame.to_parquet(path := tmp_path / "a.parquet")
    assert rows(path) == rows(path, user=1, item=2, rating=3) == [(1, 80, 5), (1, 90, 4), (2, 90, 2)]


def test_an_index_that_no_longer_fits_its_rows_is_not_used():
    frame = pd.DataFrame({"id": [4, 8, 6], "size": [1, 2, 3]}, pd.RangeIndex(1, 4, name="item"))
    assert read_features(pa.Table.from_pandas(frame).slice(1)).rows() == [(8, 2), (6, 3)]


MATRIX = np.array([[1, 0, 2, 0], [0, 3, 0, 0], [4, 0, 5, 0], [0, 0, 0, 1]])
CELLS = [(0, 0, 1), (0, 2, 2), (1, 1, 3), (2, 0, 4), (2, 2, 5), (3, 3, 1)]


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("format", ["coo", "csr", "csc", "dok", "lil", "dia", "bsr"])
def test_every_scipy_format(format, kind):
    matrix = getattr(scipy.sparse, f"{format}_{kind}")(MATRIX, **{"blocksize": (2, 2)} if format == "bsr" else {})
    stored_cells = matrix.nnz
    assert rows(matrix) == rows(matrix, implicit=True) == CELLS
    assert matrix.nnz == stored_cells


@pytest.mark.parametrize("blank", [0, np.nan])
def test_sparse_columns_hold_only_their_stored_cells(blank):
    frame = pd.DataFrame(np.where(MATRIX, MATRIX, blank), list("abcd"), list("wxyz"))
    frame = frame.astype(pd.SparseDtype(float, blank))
    assert rows(frame) == [("abcd"[user], "wxyz"[item], value) for user, item, value in CELLS]
    assert rows(frame.rename_axis("movie")) == sorted(("wxyz"[u], "abcd"[i], value) for i, u, value in CELLS)
    assert rows(frame, layout="matrix") == CELLS


def test_elsewhere_a_sparse_columns_fill_is_a_value():
    assert rows(pd.DataFrame(CELLS, columns=["user", "item", "rating"]).astype(pd.SparseDtype(int, 0))) == CELLS
    flags = pd.get_dummies(pd.Series(["a", "b"], ["x", "y"]), sparse=True)
    assert read_features(flags).rows() == [("x", 1, 0), ("y", 0, 1)]


def test_sparse_columns_are_completed():
    cells = np.random.default_rng(0).normal(size=(12, 3))
    cells[2, 0] = np.nan
    filled = pmfkit.complete(pd.DataFrame(cells).astype(pd.SparseDtype(float))).values
    assert np.array_equal(filled.to_numpy(), pmfkit.complete(pd.DataFrame(cells)).values.to_numpy())


@pytest.mark.parametrize("make", [np.array, scipy.sparse.csr_array, scipy.sparse.dok_array, pd.DataFrame])
def test_a_negative_count_is_shown_by_its_cell(make):
    layout = {"layout": "matrix"} if make is pd.DataFrame else {}
    with pytest.raises(PmfkitError, match=r"cell \(2, 1\): a count .* not -5.*implicit=False"):
        read_ratings(make(np.array([[1, 0], [0, 2], [3, -5]])), implicit=True, **layout)


class TestSQLite:
    @pytest.fixture
    def path(self, tmp_path):
        with closing(sqlite3.connect(path := tmp_path / "my #1?.db")) as database:
            database.executescript(
                """
                CREATE TABLE ratings (item, user, stars);
                INSERT INTO ratings VALUES (7, 1, 4), (8, 1, 3.5), (7, 2, NULL), (9, 2, 5);
                CREATE TABLE movies (id INTEGER PRIMARY KEY AUTOINCREMENT, title);
                INSERT INTO movies VALUES (7, 'Heat');
                CREATE VIEW "the ""best"" one" AS SELECT * FROM ratings WHERE stars = 5;
                """
            )
        return path

    def test_each_reader_finds_its_table(self, path):
        assert rows(path) == [(1, 7, 4), (1, 8, 3.5), (2, 9, 5)]
        assert read_ratings(path).source.format == "SQLite table 'ratings'"
        assert read_titles(path).rows() == [(7, "Heat")]

    def test_member_names_a_table_or_a_view(self, path):
        with pytest.raises(PmfkitError, match=r"--member.*'movies', 'ratings'"):
            read_features(path)
        assert rows(path, member='the "best" one') == [(2, 9, 5)]

    def test_a_cursors_columns_have_their_names(self, path):
        with closing(sqlite3.connect(path)) as database:
            assert rows(database.execute("SELECT * FROM ratings WHERE stars > 4")) == [(2, 9, 5)]

    def test_a_damaged_file(self, path):
        path.write_bytes(path.read_bytes()[:200])
        with pytest.raises(PmfkitError, match="as a SQLite database"):
            read_ratings(path)


INDIA = datetime.timezone(datetime.timedelta(hours=5, minutes=30))
ZONED = pd.DataFrame(
    {"user": [1, 2, 3], "item": 7, "rating": 4, "time": pd.to_datetime([60] * 3, unit="s", utc=True).tz_convert(INDIA)}
)


def test_a_zone_that_polars_does_not_know(stored):
    source = stored(ZONED)
    assert rows(source) == rows(ZONED.drop(columns="time").assign(time=ZONED["time"].dt.tz_convert("UTC")))
    assert pmfkit.read_events(stored(ZONED.assign(event="buy")), {"buy": 4}).to_frame().rows() == rows(source)


def test_a_scan_of_such_a_zone_can_be_sent_to_a_worker(tmp_path):
    ZONED.to_parquet(tmp_path / "a.parquet")
    with opened(tmp_path / "a.parquet", FormatOptions(), "ratings") as table:
        sent = pickle.dumps((table.scan, table.sample))
    assert pickle.loads(sent)[1].height == 3


def in_a_new_process(code, *arguments):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("POLARS_")}
    done = subprocess.run([sys.executable, "-c", code, *arguments], env=environment, capture_output=True, text=True)
    assert not done.returncode, done.stderr


def test_reading_leaves_the_process_as_it_was(tmp_path):
    ZONED.to_parquet(tmp_path / "a.parquet")
    ZONED.to_feather(tmp_path / "a.feather")
    ZONED.to_csv(tmp_path / "a.csv")
    (tmp_path / "legacy.csv").write_bytes("user,item\n1,Amélie\n".encode("cp1252"))
    code = """
import csv, locale, logging, os, pathlib, signal, sys, warnings
import chardet, numpy as np, polars as pl, pyarrow, pytest

def state():
    return (
        dict(os.environ), list(warnings.filters), csv.field_size_limit(), np.geterr(), np.get_printoptions(),
        pl.Config.state(), locale.setlocale(locale.LC_ALL), signal.getsignal(signal.SIGINT), os.getcwd(),
        list(logging.root.handlers), sys.getrecursionlimit(), np.random.get_state()[1].tolist(),
    )

before = state()
import pmfkit
for path in pathlib.Path(sys.argv[1]).iterdir():
    pmfkit.read_ratings(path)
    with pytest.raises(pmfkit.PmfkitError):
        pmfkit.read_ratings(path, user="nobody")
assert state() == before
with pytest.raises(pl.exceptions.ComputeError):
    pl.Series([0], dtype=pl.Datetime("ms", "UTC")).dt.convert_time_zone("Europe/Pariss")
"""
    in_a_new_process(code, str(tmp_path))


def test_every_name_in_the_docs_needs_only_import_pmfkit():
    root = Path(__file__).parents[2]
    text = "".join(page.read_text(encoding="utf-8") for page in [root / "README.md", *root.glob("docs/**/*.md")])
    names = sorted(set(re.findall(r"(?<![\w/.-])pmfkit(?:\.[A-Za-z_]\w*)+", text)), key=len)
    assert "pmfkit.data.write_table" in names
    in_a_new_process("import pmfkit\n" + "\n".join(sorted(names, key=lambda name: "data." not in name)))
    assert not hasattr(pmfkit, "no_such_name")


def test_a_cursor_may_give_its_rows_as_dicts():
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = lambda cursor, row: dict(zip((each[0] for each in cursor.description), row, strict=True))
        cursor = database.execute("select 7 as item, 'ann' as user, 4 as rating")
        assert pmfkit.read_ratings(cursor).to_frame().rows() == [("ann", 7, 4)]


def test_row_numbers_that_a_sort_left_in_a_file_are_not_its_ids(tmp_path):
    table = pd.DataFrame({"code": list("abcd"), "title": list("BDAC")})
    table.sort_values("title").to_parquet(path := tmp_path / "titles.parquet")
    assert sorted(pmfkit.read_titles(path).rows()) == list(table.itertuples(index=False, name=None))
    assert sorted(pmfkit.read_features(path)[:, 0]) == list("abcd")


def test_arrow_data_that_is_no_table_or_has_foreign_metadata():
    with pytest.raises(pmfkit.PmfkitError, match="cannot read"):
        pmfkit.read_ratings(pa.chunked_array([[1, 2]]))
    table = pa.table({"user": [1], "item": [2], "rating": [3]}, metadata={"pandas": "not JSON"})
    assert pmfkit.read_ratings(table).to_frame().rows() == [(1, 2, 3)]
