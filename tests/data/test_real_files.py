"""Files in the layouts of public data sets and of common exports. The rows are invented."""

import contextlib
import datetime
import decimal
import io
import json
import tracemalloc
import uuid

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from pmfkit.data import read_features, read_pairs, read_ratings, read_titles
from pmfkit.errors import PmfkitError, PmfkitWarning
from pmfkit.io import decoding, delimited

ROWS = [(user, item, 1 + (3 * user + item * item) % 5) for user in range(1, 9) for item in range(1, 6)]
FRAME = pl.DataFrame(ROWS, ["user", "item", "rating"], orient="row")


def rows(source, **options):
    return read_ratings(source, **options).to_frame().rows()


def lines(cells, header="user,item,rating", separator=","):
    return "".join(f"{line}\n" for line in [header][: bool(header)] + [separator.join(map(str, row)) for row in cells])


def valued(values):
    return [(at // 5, at % 5, value) for at, value in enumerate(values)]


class TestEncodings:
    def test_ascii_is_utf8(self, saved):
        assert read_ratings(saved(lines(ROWS))).source.format == "text separated by commas"

    @pytest.mark.usefixtures("small_parts")
    def test_an_accent_beyond_the_judged_text(self, saved):
        assert "José" in read_ratings(saved(lines([*ROWS, ("José", 1, 4)]))).users.values

    @pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
    def test_a_large_file_is_not_copied(self, saved, monkeypatch, encoding):
        monkeypatch.setattr(delimited, "PART_BYTES", 1 << 18)
        padding = "x" * 1000
        path = saved(lines([(n, 1, 2, padding) for n in range(20_000)], "user,item,rating,text"), encoding=encoding)
        assert path.stat().st_size > decoding.JUDGED_BYTES
        read_ratings(saved("é,x,1", "loads the reader.csv"))
        tracemalloc.start()
        try:
            assert len(read_ratings(path)) == 20_000
            assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 2
        finally:
            tracemalloc.stop()

    @pytest.mark.parametrize("text", ["é", "Ã©", "+AGE-", "~{<:Ky~}", "<meta charset=windows-1251> é", "\x1b$B\x01"])
    def test_valid_utf8_is_never_taken_for_anything_else(self, saved, text):
        assert read_ratings(saved(lines([(text, 1, 4)]))).users.values.to_list() == [text]

    @pytest.mark.parametrize("read", [read_ratings, read_pairs, read_titles, read_features])
    def test_a_detected_code_page_is_shown_with_what_it_gives(self, saved, read):
        path = saved("user,item,title\n1,1,Człowiek z żelaza\n2,2,Popiół i diament\n", encoding="cp1250")
        with pytest.warns(
            PmfkitWarning, match=r"cp1250, which gives 'Człowiek', 'żelaza', 'Popiół'.*--(items-)?encoding"
        ):
            read(path)

    @pytest.mark.parametrize("name", ["Amélie", "José", "Müller", "François"])
    def test_one_western_name_among_plain_rows(self, saved, name):
        path = saved(lines([*((f"u{n}", n % 17, 1 + n % 5) for n in range(200)), (name, 1, 4)]), encoding="cp1252")
        with pytest.warns(PmfkitWarning, match=name):
            assert name in read_ratings(path).users.values

    @pytest.mark.parametrize("plain_rows", [0, 200, 5000])
    @pytest.mark.parametrize(
        ("encoding", "names"),
        [
            ("cp1252", ["Søren Kjær", "Åse"]),
            ("cp1252", ["François", "Hélène", "Noël"]),
            ("cp1252", ["João", "Conceição"]),
            ("cp1252", ["Muñoz", "Peña", "José"]),
            ("cp1252", ["Björk", "Åsa"]),
            ("cp1252", ["Crème brûlée"]),
            ("mac_roman", ["Hélène", "François"]),
            ("cp1250", ["Łukasz", "Małgorzata"]),
            ("cp1250", ["Jiří Dvořák"]),
            ("cp1253", ["Γιώργος", "Ελένη"]),
            ("cp1255", ["אברהם כהן"]),
            ("cp1256", ["محمد", "فاطمة"]),
            ("cp1257", ["Jānis Bērziņš"]),
            ("cp874", ["สมชาย ใจดี"]),
            ("cp949", ["김민준", "이서연"]),
        ],
    )
    def test_ids_and_numbers_do_not_drown_a_few_names(self, saved, encoding, names, plain_rows):
        rows = [(f"u{n}", n % 17, 1 + n % 5) for n in range(plain_rows)] + [(name, 1, 4) for name in names]
        with pytest.warns(PmfkitWarning, match="is not UTF-8 and does not say what it is"):
            users = read_ratings(saved(lines(rows), encoding=encoding)).users.values
        assert set(users) == {user for user, _, _ in rows}

    @pytest.mark.parametrize(("encoding", "name"), [("cp1252", "Søren"), ("cp1250", "Sřren"), ("cp850", "S°ren")])
    def test_a_given_code_page_overrides_it(self, saved, encoding, name):
        ratings = read_ratings(saved(b"user,item,rating\nS\xf8ren,1,4\n"), encoding=encoding)
        assert ratings.users.values.to_list() == [name]
        assert ratings.source.format.endswith(encoding)


class TestCodesForNotRated:
    @pytest.mark.parametrize("code", [-1, 99, -99, 999, 9, 98, 255])
    @pytest.mark.parametrize("share", [0.005, 0.05, 0.9])
    def test_a_code_among_stars(self, code, share):
        values = np.resize(np.arange(1, 6), 2000)
        values[: int(2000 * share)] = code
        values[-1] = 12345 if code == 99 else 5
        with pytest.raises(PmfkitError, match=f"missing={code} "):
            read_ratings(valued(values))

    def test_minus_one_beside_zero_may_be_a_rating(self):
        with pytest.warns(PmfkitWarning, match="missing=-1 "):
            read_ratings(valued([*range(-1, 11)] * 5))

    def test_mostly_zeros(self):
        with pytest.warns(PmfkitWarning, match="60% of the ratings are 0.*missing=0 "):
            read_ratings(valued([0] * 24 + [5, 7, 8, 10] * 4))

    @pytest.mark.parametrize(
        "values",
        [
            *([*scale] * 30 for scale in ([-1, 1], [-1, 0, 1], [-1, 1, 2], [0, 1], [1, 3, 9], [-2, -1, 1, 2])),
            *([*range(low, high + 1)] * 10 for low, high in ((-10, 10), (0, 100), (0, 99), (1, 9), (-9, 9), (0, 10))),
            [1, 2, 3, 4, 5] * 100 + [999] * 3,
            [0] * 300 + [1] * 50 + [2] * 20 + [3] * 9 + [7] * 2,
            np.random.default_rng(0).lognormal(3, 2, 2000).round().clip(0, 999),
        ],
    )
    def test_real_scales_and_a_few_typing_errors_are_read(self, values):
        frame = pl.DataFrame(valued(values), ["user", "item", "rating"], orient="row")
        assert read_ratings(frame).values.tolist() == list(values)


class TestColumns:
    @pytest.mark.parametrize("header", ["who,what,howmuch", "a,b,c", "country,year,gdp", "Kunde,Artikel,Punkte", ""])
    def test_three_plain_columns(self, saved, header):
        assert rows(saved(lines(ROWS, header))) == ROWS

    def test_a_guess_is_shown_with_a_value(self, saved):
        shown = read_ratings(saved("B001,A7,4.0,1464119222\n")).source.lines()[1]
        assert "user = column 1 (by position) like 'B001', item = column 2 (by position) like 'A7'" in shown

    @pytest.mark.parametrize(
        ("header", "cells", "message"),
        [
            ("", [(u, i, 2520000 + i % 2) for u, i, _ in ROWS], "column 3 .* look like ids"),
            ("", [(u, i, 20 + 3 * u) for u, i, _ in ROWS], "column 3 .* look like ids"),
            ("user,item,category", ROWS, "'category' was taken for the rating"),
            ("user,age,rating", ROWS, "'age' was taken for the item"),
            ("", [(u % 2, r, i) for u, i, r in ROWS], "most rows then repeat"),
        ],
    )
    def test_an_implausible_guess(self, saved, header, cells, message):
        with pytest.warns(PmfkitWarning, match=message):
            read_ratings(saved(lines(cells, header)))

    @pytest.mark.parametrize("name", ["Hours", "weight", "minutes_watched", "view_count", "n_clicks", "playtime"])
    def test_names_of_counts(self, saved, name):
        ratings = read_ratings(saved(lines(ROWS, f"User_ID\tGame_ID\t{name}", "\t")))
        assert ratings.implicit
        assert ratings.to_frame().rows() == ROWS

    def test_amazon_reviews(self, saved):
        review = {"overall": 4.0, "reviewTime": "07 24, 2016", "reviewerID": "A1", "asin": "B1", "vote": "15"}
        text = "\n".join(json.dumps(review | {"asin": item, "unixReviewTime": 1486576303}) for item in ("B1", "B2"))
        assert rows(saved(text)) == [("A1", "B1", 4, 1486576303), ("A1", "B2", 4, 1486576303)]

    @pytest.mark.parametrize("day", [45322, 20240131])
    def test_a_number_that_is_a_date(self, saved, day):
        assert read_ratings(saved(f"user,item,rating,date\na,x,1,{day}\n")).times.tolist() == [1706659200]
        assert read_ratings(saved("user,item,rating,time\na,x,1,45322\n")).times.tolist() == [45322]

    def test_returns_net_out_and_guests_are_skipped(self, saved):
        orders = [("", "tea", 5), ("", "mug", 1), (7, "tea", 6), (7, "tea", -2), (7, "mug", 1), (7, "mug", -1)]
        ratings = read_ratings(saved(lines([*orders, (8, "pot", -3)], "CustomerID,StockCode,Quantity")))
        assert ratings.to_frame().rows() == [(7, "tea", 4)]
        assert ratings.source.skipped == {"blank user": 2, "returned in full": 1, "more returned than bought": 1}
        later = read_ratings(saved(lines([(7, "tea", -3), (7, "pot", 2)], "CustomerID,StockCode,Quantity")))
        assert ratings.merged(later).to_frame().rows() == [(7, "pot", 2), (7, "tea", 1)]
        assert ratings.merged(later).merged(later).to_frame().rows() == [(7, "pot", 4)]

    def test_users_under_merged_cells_are_not_guests(self, saved):
        with pytest.raises(PmfkitError, match="the user is blank"):
            read_ratings(saved("user,item\nann,x\n,y\nbo,x\n,z\n"))

    def test_ids_that_a_spreadsheet_rounded(self, saved):
        with pytest.raises(PmfkitError, match="lost digits"):
            read_ratings(saved("user,isbn,rating\n1,9.78031E+12,4\n"))


class TestLayouts:
    WIDE = tuple((f"P{user}", *(r for u, _, r in ROWS if u == user)) for user in range(1, 9))
    LONG = tuple((f"P{user}", "ABCDE"[item - 1], rating) for user, item, rating in ROWS)

    def test_age_is_not_an_item(self, saved):
        path = saved(
            lines([(name, 30 + at, *rest) for at, (name, *rest) in enumerate(self.WIDE)], "Name,Age,A,B,C,D,E")
        )
        with pytest.warns(PmfkitWarning, match="'Age'"):
            assert rows(path) == list(self.LONG)

    def test_a_forms_timestamp_is_not_the_user(self, saved):
        answers = [(f"7/2{at}/2015 02:57:18", *row) for at, row in enumerate(self.WIDE)]
        assert rows(saved(lines(answers, "Timestamp,What is your name?,A,B,C,D,E"))) == list(self.LONG)

    def test_r_writes_row_names_without_a_header(self, saved):
        cells = [(f'"{2 * at}"', *row) for at, row in enumerate(ROWS)]
        assert rows(saved(lines(cells, '"user" "item" "rating"', " "))) == ROWS

    def test_libfm(self, saved):
        assert rows(saved("2 0:1 8:1\n4.5 1:1 9:1\n")) == [(0, 8, 2), (1, 9, 4.5)]
        with pytest.raises(PmfkitError, match=r"line 2: this is libFM"):
            read_ratings(saved("2 0:1 8:1\n4 1:1 9:1 20:0.5\n"))

    def test_matrix_market_array(self, saved):
        path = saved("%%MatrixMarket matrix array real general\n2 3\n1\n2\n3\n4\n5\n6\n")
        assert rows(path) == [(0, 0, 1), (0, 1, 3), (0, 2, 5), (1, 0, 2), (1, 1, 4), (1, 2, 6)]

    def test_quotes_after_a_backslash(self, saved):
        text = '"ISBN";"Book-Title";"Year"\n"01";"The \\"Lost\\" Garden; a tale";"1991"\n"02";"Say \\"when\\"";"1993"\n'
        assert read_titles(saved(text)).rows() == [("01", 'The "Lost" Garden; a tale'), ("02", 'Say "when"')]
        assert read_titles(saved('id,title\n1,"C:\\"\n2,"a ""b"""\n')).rows() == [(1, "C:\\"), (2, 'a "b"')]

    def test_titles_with_bare_commas(self, saved):
        titles = [(1, "Lock, Stock, and Barrel"), (2, "Up"), (3, "20,000 Leagues"), (4, "Heat"), (5, "I, Robot")]
        assert read_titles(saved(lines([(n, 2003, title) for n, title in titles], ""))).rows() == titles
        with pytest.raises(PmfkitError, match="line 3: 4 cells where 3"):
            read_titles(saved("id,title,genres\n1,Up,Comedy\n2,I, Robot,Action\n"))

    @pytest.mark.parametrize("text", ["item,year\n1,1999\n", "item,genres\n1,Drama\n", "1,1999\n2,2000\n"])
    def test_no_title_column(self, saved, text):
        with pytest.raises(PmfkitError, match="which column is the title"):
            read_titles(saved(text))

    def test_each_users_items_in_a_dict(self):
        assert read_pairs({1: [10, 20], 2: [47]}).rows() == [(1, 10), (1, 20), (2, 47)]
        assert rows({"ann": [("Up", 4)], "bo": [("Up", 2)]}) == [("ann", "Up", 4), ("bo", "Up", 2)]

    @pytest.mark.parametrize(
        ("source", "options"),
        [
            ({"Heat": 5, "Up": 3}, {}),
            ({"ann": ["Heat", "Up"], "bo": ["Heat", "Ran"]}, {}),
            ((np.array([1, 2, 3]), np.array([4, 5, 6]), np.array([5, 3, 1])), {}),
            ([list(column) for column in zip(*ROWS, strict=True)], {}),
            ([{1, 2, 3}], {}),
            (FRAME, {"skip_rows": 1}),
            (FRAME, {"layout": "lists"}),
        ],
    )
    def test_a_shape_that_could_be_mistaken(self, source, options):
        with pytest.raises(PmfkitError):
            read_ratings(source, **options)


class TestParquet:
    def write(self, path, frame):
        path.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(frame.to_arrow() if isinstance(frame, pl.DataFrame) else pa.table(frame), path)
        return path

    def test_only_folders_below_the_given_one_count(self, tmp_path):
        folder = tmp_path / "rating=9" / "table"
        for item in "007", "7", "a%2Fb":
            self.write(folder / f"item={item}" / "0.parquet", {"user": [1], "rating": [4]})
        assert rows(folder) == [(1, "007", 4), (1, "7", 4), (1, "a/b", 4)]

    def test_a_delta_table_is_refused(self, tmp_path):
        self.write(tmp_path / "part-0.parquet", FRAME)
        (tmp_path / "_delta_log").mkdir()
        with pytest.raises(PmfkitError, match="Delta Lake"):
            read_ratings(tmp_path)

    @pytest.mark.parametrize("name", ["{}.parquet", "{}-00000-of-00001.parquet", "{}/part-0.parquet"])
    def test_training_and_test_sets_are_not_mixed(self, tmp_path, name):
        self.write(tmp_path / name.format("train"), FRAME[:30])
        self.write(tmp_path / name.format("test"), FRAME[30:])
        with pytest.raises(PmfkitError, match=r"--member.*'test', 'train'"):
            read_ratings(tmp_path)
        assert rows(tmp_path, member="train") == rows(tmp_path, member=name.format("train")) == ROWS[:30]

    def test_unusual_types(self, tmp_path):
        user = uuid.UUID(int=2**100 + 5)
        columns = {
            "user": pa.array([user.bytes], pa.uuid()),
            "item": [1],
            "rating": [4],
            "time": pa.array([datetime.datetime.fromtimestamp(60, datetime.UTC)], pa.timestamp("ms", "+05:30")),
            "price": pa.array([decimal.Decimal(1)], pa.decimal256(50, 2)),
        }
        ratings = read_ratings(self.write(tmp_path / "a.parquet", columns))
        assert ratings.to_frame().rows() == [(str(user), 1, 4, 60)]
        assert ratings.users.find(user).tolist() == [0]

    def test_parts_of_different_widths(self, tmp_path):
        self.write(tmp_path / "0.parquet", FRAME[:30].cast(pl.Int32))
        self.write(tmp_path / "1.parquet", FRAME[30:].select("item", "user", "rating"))
        assert rows(tmp_path) == ROWS

    @pytest.mark.parametrize("header", ["user,item,rating", ""])
    def test_sparks_csv_parts(self, saved, tmp_path, header):
        for number, part in enumerate([[], ROWS[:1], ROWS[1:]]):
            saved(lines(part, header), f"part-0000{number}-c000.csv")
        saved("", "_SUCCESS")
        assert rows(tmp_path) == ROWS
        saved(lines([(9, 9, 4), (9, 8, "x")], header), "part-00003-c000.csv")
        with pytest.raises(PmfkitError, match=f"part-00003-c000.csv, line {2 + bool(header)}"):
            read_ratings(tmp_path)


class TestWorkbooks:
    @contextlib.contextmanager
    def sheet(self, cells):
        self.file = io.BytesIO()
        with xlsxwriter.Workbook(self.file) as book:
            sheet = book.add_worksheet()
            for number, row in enumerate([FRAME.columns, *cells]):
                sheet.write_row(number + 1, 1, row)
            yield sheet
        self.file.seek(0)

    def test_long_ids_and_merged_users(self):
        with self.sheet([(None, 1, 4), (None, 2, 5), (7, 1, 3)]) as sheet:
            sheet.merge_range(2, 1, 3, 1, 1234567890123456)
        assert rows(self.file) == [(7, 1, 3), (1234567890123456, 1, 4), (1234567890123456, 2, 5)]

    @pytest.mark.parametrize("stored", ["", 0])
    def test_a_formula_with_no_stored_value(self, stored):
        with self.sheet([(1, 1, 4), (1, 2)]) as sheet:
            sheet.write_formula("D4", "=1+2", None, stored)
        with pytest.raises(PmfkitError, match="cell D4: the formula has no stored value"):
            read_ratings(self.file)

    def test_formulas_that_do_no_harm(self):
        with self.sheet([(1, 1, 4), (1, 2), ("Total",)]) as sheet:
            sheet.write_formula("D4", "=1+2", None, 3)
            sheet.write_formula("D5", "=SUM(D3:D4)", None, "")
        assert rows(self.file) == [(1, 1, 4), (1, 2, 3)]
