"""Text files as people save and type them."""

import csv
import io
import unicodedata

import numpy as np
import polars as pl
import pytest

from pmfkit.data import read_ratings
from pmfkit.errors import PmfkitError, PmfkitWarning
from pmfkit.io import delimited

CLEAN = "user,item,rating\nann,Amélie,4.5\nann,Up,3\nbo,Amélie,2\ncy,Léon,1\n"
BODY = CLEAN.partition("\n")[2]
ROWS = [("ann", "Amélie", 4.5), ("ann", "Up", 3), ("bo", "Amélie", 2), ("cy", "Léon", 1)]


def rows(source, **options):
    return read_ratings(source, **options).to_frame().rows()


def rewritten(change, **dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows(map(change, csv.reader(io.StringIO(CLEAN))))
    return out.getvalue()


SPELLINGS = {
    "clean": CLEAN,
    "no header": BODY,
    **{f"separator {s!r}": CLEAN.replace(",", s) for s in ["\t", ";", "|", "::", " ", "   ", " , ", ", "]},
    **{f"no header, separator {s!r}": BODY.replace(",", s) for s in ["\t", ";", "|", "::", " "]},
    **{f"decimal comma, {s!r}": BODY.replace(",", s).replace(".", ",") for s in "; \t"},
    "quoted decimal comma": CLEAN.replace("4.5", '"4,5"'),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r", 2),
    "no final line end": CLEAN.strip(),
    "blank lines": "\n" + CLEAN.replace("3\n", "3\n\n  \n,,\n") + "\n,,\n",
    "all quoted": rewritten(list, quoting=csv.QUOTE_ALL),
    "space before quotes": rewritten(list, quoting=csv.QUOTE_ALL).replace(",", ", "),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": "user,item,rating\n" + BODY.replace("\n", ",\n"),
    "header case": " USER ,Item ID,My Rating (1-5)\n" + BODY,
    "unknown names": "who,what,howmuch\n" + BODY,
    "one unknown name": "user,dish,rating\n" + BODY,
    "column order": rewritten(lambda row: row[::-1]),
    "extra columns": rewritten(lambda row: ["note" if row[0] == "user" else "a\nb", *row, ""]),
    "pandas index": ",user,item,rating\n" + "".join(f"{n},{line}\n" for n, line in enumerate(BODY.split())),
    "title": "Film club ratings\nExported,2024-01-31\n\n" + CLEAN,
    "title, no header": "Film club ratings\n\n" + BODY,
    "two-row header": "Who,What,How\n" + CLEAN,
    "comments": "# made by hand, with care\n" + CLEAN,
    "header as a comment": "# " + rewritten(lambda row: row[::-1]),
    "Excel's separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "code fence": f"```csv\n{CLEAN}```\n",
    "totals": CLEAN + "Total,,10.5\n",
    "two files joined": CLEAN.replace("3\n", "3\nuser,item,rating\n"),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "one decomposed accent": CLEAN.replace("é", "e\u0301", 1),
    "odd numbers": CLEAN.replace("4.5", "45e-1").replace("3", "３").replace("2", "+2.0"),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_spelling_reads_like_the_clean_file(saved, name):
    assert rows(saved(SPELLINGS[name])) == ROWS


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_encodings(saved, encoding):
    assert rows(saved(CLEAN, encoding=encoding)) == ROWS


@pytest.mark.parametrize(
    ("encoding", "titles"),
    {
        "mac_roman": ["Amélie", "Léon", "Les Misérables", "Le Dîner de cons", "À bout de souffle"],
        "cp1252": ["Amélie", "Léon", "Les Misérables", "Le Dîner de cons", "À bout de souffle"],
        "cp1254": ["Kış Uykusu", "Yılmaz"],
        "cp1251": ["Брат", "Сталкер", "Зеркало"],
        "cp1253": ["Κυνόδοντας", "Στέλλα", "Ρεμπέτικο"],
        "cp1255": ["ביקור התזמורת", "הערת שוליים"],
        "cp1256": ["باب الحديد", "الأرض", "الرسالة"],
        "cp874": ["ฉลาดเกมส์โกง", "พี่มากพระโขนง", "รักแห่งสยาม"],
        "cp932": ["七人の侍", "東京物語", "羅生門"],
        "cp949": ["기생충", "올드보이", "괴물"],
        "gbk": ["霸王别姬", "活着", "英雄"],
        "big5": ["悲情城市", "臥虎藏龍", "飲食男女"],
    }.items(),
)
def test_other_code_pages(saved, encoding, titles):
    text = "user,item,rating\n" + "".join(f"{user},{title},{user}\n" for user, title in enumerate(titles))
    with pytest.warns(PmfkitWarning, match="was taken for"):
        found = rows(saved(text, encoding=encoding))
    assert found == [(user, title, user) for user, title in enumerate(titles)]


FAULTS = {
    "a,x,five\nb,y,3\n": r"line 1, column 3: 'five'",
    "user,Heat,Up,Ran,Big\na,5,3,0,1\nb,4,0,0,1\n": r"zeros and no blanks.*--missing 0",
    "a,x,5\nb,y,five\n": r"ratings.csv, line 2, column 3: 'five' is not a finite number",
    "T\n\nuser,item,rating\n\na,x,5\nb,y,inf\n": r"line 6, column 'rating': 'inf'",
    'user,item,rating\n"a\nb",x,5\nb,y,NaN\n': r"line 4, column 'rating': 'NaN'",
    "user,item,rating\na,x,5\nb,y,NA\n": r"missing='NA' \(--missing NA\)",
    "user,item,rating\na,x,\x1b[2Jfive\n" + "a,y,1\n" * 40: r"'\\x1b\[2Jfive'",
    "user;item;rating\na;x;1,234\nb;y;2\n": r"'1,234'.*--decimal",
    "user;item;plays\na;x;1.234\nb;y;2\n": r"'1.234'.*--decimal",
    "user,item,rating\na,x,4,5\nb,y,3\n": r"line 2: 4 cells where 3",
    "user,item,rating\na,x,4,5\nb,y,3,5\n": r"line 2: 4 cells where 3",
    "a,x,4,5\nb,y,3,5\n": r"which column is the rating",
    'user,item,rating\na,"x,4\nb,y,3\nc,z,1\n': r"line 2: a quote is not closed",
    "user,item,rating\na,x,4\n,y,3\n": r"line 3, column 'user': the user is blank",
    ",x,4\n,y,3\n": r"the user is blank",
    "user,item,rating,time\na,x,4,978300760\nb,3,978300761\n": r"line 3.*is a cell missing",
    "item,rating,date\nx,4,2024-01-31\n": r"--user-column.*'item', 'rating', 'date'",
    "user,item,food,service\na,x,4,5\na,y,3,1\n": r"--rating-column.*'food', 'service'.*--implicit",
    "user,item,price\na,x,4\n": r"which column is the rating",
    "user,item,opinion\na,x,good\n": r"which column is the rating",
    "user,item,rating,Rating\na,x,4,5\n": r"which column is the rating",
    "user,item,plays\na,x,-1\n": r"line 2.*a count must be",
    "user,item,rating,weight\na,x,1,\n": r"line 2.*the weight is blank",
    "user,Heat,Up\nann,4,5\nbo,3,1\n": r"--layout long.*--layout wide",
    "5,3,0,1\n4,0,0,1\n1,1,0,5\n": r"--layout matrix",
    "user,item,rating\n": r"holds no ratings",
    "user,item,rating\na,x,\n": r"holds no ratings; skipped 1",
    "just\nwords\n": r"only one column.*--separator",
    "": r"is empty",
    " \n\n": r"is empty",
    "<!DOCTYPE html>\n<p>Not, found, here": r"web page",
}


@pytest.mark.parametrize("text", FAULTS, ids=range(len(FAULTS)))
def test_a_fault_gets_one_line_that_names_it(saved, text):
    with pytest.raises(PmfkitError, match=FAULTS[text]) as caught:
        read_ratings(saved(text))
    assert str(caught.value).isprintable()


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("user;item;rating\na;x;1,234\n", {"decimal": ","}, [("a", "x", 1.234)]),
        ("user;item;rating\na;x;1,234\n", {"decimal": "."}, [("a", "x", 1234)]),
        ("user;item;rating\na;x;1.234\n", {"decimal": ","}, [("a", "x", 1234)]),
        ("user;item;rating\na;x;1.234\nb;x;0,5\n", {}, [("a", "x", 1234), ("b", "x", 0.5)]),
        ("a~x~4\n", {"separator": "~"}, [("a", "x", 4)]),
        ("a<>x<>4\n", {"separator": "<>"}, [("a", "x", 4)]),
        ("0,1,2\n5,6,3\n", {"header": True}, [(5, 6, 3)]),
        ("user,item\n", {"header": False}, [("user", "item", 1)]),
        ("1,2,3\n4,5,6\n", {"skip_rows": 1}, [(4, 5, 6)]),
        ("a,x,NA\na,y,99\na,z,1\n", {"missing": ["na", 99]}, [("a", "z", 1)]),
        ("user,item,food,service\na,x,4,5\n", {"rating": "Service"}, [("a", "x", 5)]),
        ("4,x,a\n", {"user": 3, "item": "2", "rating": 1}, [("a", "x", 4)]),
        ("user,item,price\na,x,4\n", {"implicit": True}, [("a", "x", 1)]),
        ("user,Heat,Up\na,4,5\n", {"layout": "wide"}, [("a", "Heat", 4), ("a", "Up", 5)]),
        ("5,0\n0,1\n", {"layout": "matrix", "missing": "0"}, [(0, 0, 5), (1, 1, 1)]),
        ("user,item,liked\na,x,TRUE\na,y,no\n", {}, [("a", "x", 1), ("a", "y", 0)]),
        ('a,12" single,4\nb,7" single,3\n', {}, [("a", '12" single', 4), ("b", '7" single', 3)]),
        ('"a\nb",x,4\nc,y,3\n', {}, [("a\nb", "x", 4), ("c", "y", 3)]),
        ("a,x,5\nb,y,3,good\nc,y,1,bad\n", {}, [("a", "x", 5), ("b", "y", 3), ("c", "y", 1)]),
        (
            "Ann Lee,Toy Story,5\nBo Ek,Red Dawn,3\n",
            {},
            [("Ann Lee", "Toy Story", 5), ("Bo Ek", "Red Dawn", 3)],
        ),
        ("x^,y,1\n", {}, [("x^", "y", 1)]),
        ("1.0,10,4\n2.0,10,3\n", {}, [(1, 10, 4), (2, 10, 3)]),
    ],
)
def test_options_and_oddities(saved, text, options, expected):
    assert rows(saved(text), **options) == expected


def test_a_named_encoding(saved):
    assert rows(saved("аня,Брат,5\n", encoding="cp1251"), encoding="cp1251") == [("аня", "Брат", 5)]


@pytest.mark.parametrize(
    "options",
    [
        {"seperator": ";"},
        {"separator": ""},
        {"encoding": "klingon"},
        {"encoding": "hex"},
        {"skip_rows": -1},
        {"duplicates": "sum"},
        {"user": "nobody"},
        {"user": 0},
        {"user": True},
        {"user": ["user"]},
        {"header": 0},
        {"skip_rows": [0]},
        {"separator": 1},
        {"missing": {"rating": 0}},
        {"missing": True},
        {"implicit": np.array([True, False])},
        {"user": 1, "item": 1},
        {"layout": "wide", "user": 1},
    ],
)
def test_a_bad_option_is_refused(saved, options):
    with pytest.raises(PmfkitError):
        read_ratings(saved(CLEAN), **options)


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        (
            "userId,movieId,rating,timestamp\n1,10,4,964982703\n",
            ["'userId' (by name)", "'movieId' (by name)", "'rating' (by name)", "'timestamp' (by name)"],
        ),
        (
            "1,10,964982703,4\n",
            [*(f"column {n} (by position)" for n in (1, 2, 4)), "column 3 (by its values)"],
        ),
        (
            "RatingID,UserID,WineID,Vintage,Rating,Date\n7,1,10,1950,4,2001-07-30 18:45:03\n",
            ["'UserID' (by name)", "'WineID' (by name)", "'Rating' (by name)", "'Date' (by name)"],
        ),
    ],
)
def test_the_choice_of_columns_is_shown(saved, text, columns):
    ratings = read_ratings(saved(text))
    assert ratings.to_frame().row(0)[:3] == (1, 10, 4)
    assert list(ratings.source.columns.values()) == columns
    assert all(column in ratings.source.lines()[1] for column in columns)


@pytest.mark.parametrize("text", ["1,10,964982703\n", "a,x,2024-01-31\n", "user,item,when\n1,10,964982703000\n"])
def test_a_time_is_never_taken_for_a_rating(saved, text):
    ratings = read_ratings(saved(text))
    assert ratings.implicit
    assert ratings.values.tolist() == [1]
    assert ratings.times is not None


def test_what_is_skipped_is_counted(saved):
    source = read_ratings(saved("Title\n" + CLEAN + "dee,Up,\nann,Up,3\nTotal,,13.5\n")).source
    assert source.skipped == {"above the table": 1, "totals": 1, "blank rating": 1}
    assert (source.ratings, source.users, source.duplicates, source.scale) == (4, 3, 1, (1, 4.5))


@pytest.mark.parametrize(
    "time",
    [
        "2024-01-31 18:30:00",
        "2024-01-31T18:30:00.000Z",
        "2024-01-31T20:00+01:30",
        "2024/01/31 18:30",
        "1706725800",
        "31/01/2024 18:30",
        "1/31/24 6:30 PM",
        "31.01.2024 18:30",
        "31 Jan 2024 18:30",
        '"January 31, 2024 18:30"',
        "45322.7708333333",
    ],
)
def test_date_spellings(saved, time):
    assert read_ratings(saved(f"user,item,rating,date\na,x,1,{time}\n")).times.tolist() == [1706725800]


def test_an_ambiguous_date_is_an_error_only_where_it_matters(saved):
    text = "user,item,rating,date\na,x,1,01/02/2024\na,{},5,02/01/2024\n"
    ratings = read_ratings(saved(text.format("y")))
    assert ratings.times is None
    assert "--day-first" in ratings.source.notes[0]
    path = saved(text.format("x"))
    with pytest.raises(PmfkitError, match=r"line 2.*'01/02/2024'.*--day-first"):
        read_ratings(path)
    assert [read_ratings(path, day_first=first).values[0] for first in (True, False)] == [1, 5]


@pytest.mark.parametrize(
    "text",
    [
        "name,Heat,Up,Ran\nann,4,,1\nbo,,0,\n",
        ",Heat,Up,Ran\nann,4,NA,1\nbo,-,0,\n",
        "movie;ann;bo\nHeat;4,0;\nUp;;0\nRan;1;\n",
    ],
)
def test_wide_tables(saved, text):
    assert rows(saved(text)) == [("ann", "Heat", 4), ("ann", "Ran", 1), ("bo", "Up", 0)]


def test_a_wide_table_with_numbers_for_ids(saved):
    assert rows(saved("user,10,20,30\n1,4,,\n2,,,3\n")) == [(1, 10, 4), (2, 30, 3)]


def test_a_line_has_a_limit(saved, monkeypatch):
    monkeypatch.setattr(delimited, "MAX_LINE", 100)
    with pytest.raises(PmfkitError, match=r"line 2: .*longer than the limit"):
        read_ratings(saved("a,x,1\n" + "b" * 200 + ",y,2\n"))


@pytest.mark.usefixtures("small_parts")
class TestFarFromTheTop:
    """What the first rows do not show must still be read rightly."""

    TOP = "user,item,rating,time\n" + "".join(f"{n},7,{n % 5},{n}\n" for n in range(1, 101))

    @pytest.mark.parametrize("item", ["007", "+7", "-7", "x", "7.5", "9007199254740993", "2000000000"])
    @pytest.mark.parametrize("separator", [",", ";"])
    def test_an_id_of_another_kind(self, saved, item, separator):
        ratings = read_ratings(saved(f"{self.TOP}1,{item},3,0\n{self.TOP}".replace(",", separator)))
        assert set(ratings.items.values.cast(pl.String)) == {"7", item}
        assert len(ratings) == 101

    def test_odd_rows(self, saved):
        ratings = read_ratings(saved(self.TOP + '\n5,8,,1\n,8,1,1\n 200 ,"7",0.1,\n300,7,"2,5",3\r'))
        assert ratings.to_frame().rows()[-2:] == [(200, 7, 0.1, None), (300, 7, 2.5, 3)]
        assert ratings.source.skipped == {"blank rating": 1, "blank user": 1}
        assert ratings.values[:100].tolist() == [n % 5 for n in range(1, 101)]

    @pytest.mark.parametrize(
        ("row", "options", "message"),
        [
            (b"1,8,x,1", {}, "line 104, column 'rating'"),
            (b"1,8,1,1,1", {}, "line 104: 5 cells"),
            (b"1,\xe9,1,1", {}, "line 104: the text is not UTF-8"),
            (b"1,8,1,soon", {"time": "time"}, "line 104, column 'time'"),
            (b"3,7,1,1", {"duplicates": "error"}, "line 104: user '3' and item '7' are also at line 4"),
        ],
    )
    def test_the_line_of_a_fault(self, saved, row, options, message):
        with pytest.raises(PmfkitError, match=message):
            read_ratings(saved(self.TOP.encode() + b"\n1,9,,1\n" + row), **options)

    def test_cells_that_span_lines_and_parts(self, saved):
        text = "user,item,rating,review\n" + "".join(f'{n},1,2,"a\n3,4,5\nb"\n' for n in range(60))
        assert rows(saved(text)) == [(n, 1, 2) for n in range(60)]
