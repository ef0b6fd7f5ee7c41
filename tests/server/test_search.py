import numpy as np
import polars as pl
import pytest

from pmfkit.data.titles import Titles, TitleSearch

# Least popular first.
TITLES = ["Up (2009)", "Amélie", "Matrix, The", "Ocean's Eleven", "千と千尋の神隠し", "!!!", "Upgrade", "Duck Soup"]


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("up", ["Up (2009)", "Upgrade", "Duck Soup"]),
        ("AMELIE", ["Amélie"]),
        ("the matr", ["Matrix, The"]),
        ("oceans", ["Ocean's Eleven"]),
        ("神隠し", ["千と千尋の神隠し"]),
        ("!!", ["!!!"]),
        (".*", []),
        ("matrix soup", []),
        (" ", ["Duck Soup", "Upgrade", "!!!"]),
    ],
)
def test_search(query, found):
    search = TitleSearch(pl.Series(TITLES), np.arange(len(TITLES)))
    assert [TITLES[index] for index in search.find(query, 3)] == found


def test_an_item_with_no_title_goes_by_its_id():
    titles = Titles(pl.DataFrame({"item": [1], "title": ["Heat"]}))
    assert titles.labels(pl.Series([2, 1])).to_list() == ["2", "Heat"]
