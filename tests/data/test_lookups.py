import pandas as pd
import polars as pl
import pytest

from pmfkit.data import read_features, read_pairs, read_titles
from pmfkit.errors import PmfkitError


@pytest.mark.parametrize(
    "text",
    [
        "2,007\n1,x\n\n2,007\n",
        "item;rating;User\n007;;2\n x;1;1\n007;1;2\n",
        "2\t007\t5\n1\tx\t4\n2\t007\t3\n",
    ],
)
def test_pairs_keep_their_order_and_repeats(saved, text):
    assert read_pairs(saved(text)).rows() == [(2, "007"), (1, "x"), (2, "007")]


def test_a_blank_in_a_pair_is_an_error(saved):
    with pytest.raises(PmfkitError, match="line 4, column 'item': the item is blank"):
        read_pairs(saved("user,item\na,x\n\nb,\n"))


@pytest.mark.parametrize(
    "text",
    [
        'movieId,title,genres\n1,"Misérables, Les",Drama|War\n2,1984,Drama|Crime\n',
        "1::Misérables, Les::Drama|War\n2::1984::Drama\n",
        "1|Misérables, Les|01-Jan-1995||0|1\n2|1984|01-Jan-1984||1|0\n",
        "WineryName;WineName;WineID\nA;Misérables, Les;1\nB;1984;2\nC;;3\n",
        "name\tid\nMisérables, Les\t1\n1984\t2\n",
    ],
)
def test_titles(saved, text):
    assert read_titles(saved(text)).rows() == [(1, "Misérables, Les"), (2, "1984")]


def test_features_are_numbers_or_text(saved):
    text = "price;item;zip;region_id;tags\n$1,5;1;01234;7;a|b\nNA;2;55455;8;\n3;3;;8;NA\n3;3;;8;NA\n"
    features = read_features(saved(text))
    assert features.columns == ["item", "price", "zip", "region_id", "tags"]
    assert features.rows() == [
        (1, 1.5, "01234", "7", "a|b"),
        (2, None, "55455", "8", None),
        (3, 3, None, "8", "NA"),
    ]


def test_features_of_a_frame():
    frame = pd.DataFrame({"new": [True, False], "year": [1999, None], "size": ["8", None]}, index=["x", "y"])
    assert read_features(frame).rows() == [("x", 1, 1999, "8"), ("y", 0, None, None)]
    assert read_features(pl.DataFrame({"id": [1], "tags": [["a", "b"]]})).rows() == [(1, "a|b")]


def test_a_stray_word_does_not_turn_numbers_into_labels(saved):
    path = saved("id,size\n1,38\n2,40\n3,42\n4,XL\n")
    with pytest.raises(PmfkitError, match=r"line 5, column 'size': 'XL'.*--categories"):
        read_features(path)
    assert read_features(path, categories=["size"])["size"].to_list() == ["38", "40", "42", "XL"]
    assert read_features(path, missing="XL")["size"].to_list() == [38, 40, 42, None]


def test_an_id_has_one_set_of_features(saved):
    with pytest.raises(PmfkitError, match=r"line 3.*'1' came earlier"):
        read_features(saved("item,year\n1,1999\n1,2000\n"))


@pytest.mark.parametrize("date", ["1970-01-31", "31/01/1970", "31 Jan 1970"])
def test_a_date_is_a_number_of_days(saved, date):
    assert read_features(saved(f"id,released\n-,day\n1,{date}\n2,\n"), side="item").rows() == [(1, 30), (2, None)]
