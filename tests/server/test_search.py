import numpy as np
import polars as pl
import pytest

from pmfkit.data import Titles
from pmfkit.server.search import TitleSearch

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


FILMS = [
    "Spider-Man 2 (2004)",
    "WALL·E (2008)",
    "E.T. the Extra-Terrestrial (1982)",
    "Matrix, The (1999)",
    "Fast & Furious (2009)",
    "X-Men (2000)",
    "The Matrix Reloaded (2003)",
    "Amazing Spider-Man, The (2012)",
    "Eternal Sunshine of the Spotless Mind (2004)",
    "Star Wars: Episode V - The Empire Strikes Back (1980)",
    "Wall Street (1987)",
]


@pytest.mark.parametrize(
    ("query", "first"),
    [
        ("spiderman", "Spider-Man 2"),
        ("amazing spiderman", "Amazing"),
        ("e.t.", "E.T."),
        ("ET", "E.T."),
        ("walle", "WALL·E"),
        ("wall-e", "WALL·E"),
        ("xmen", "X-Men"),
        ("starwars", "Star Wars"),
        ("the matrix", "Matrix, The"),
        ("fast and furious", "Fast &"),
    ],
)
def test_the_title_that_was_meant_comes_before_more_popular_ones(query, first):
    assert FILMS[TitleSearch(pl.Series(FILMS), np.arange(len(FILMS))).find(query, 1)[0]].startswith(first)


# Least popular first, so that popularity speaks against each title that is meant.
NUMBERED = [
    "Godfather: Part II, The (1974)",
    "Godfather: Part III, The (1990)",
    "Godfather, The (1972)",
    "Tokyo Godfathers (2003)",
    "Toy Story 2 (1999)",
    "Toy Story (1995)",
    "Rocky V (1990)",
    "Rocky (1976)",
    "Rocky IV (1985)",
    "Rocky Balboa (2006)",
    "12 Angry Men (1957)",
    "Ocean's Eleven (2001)",
    "Sixth Sense, The (1999)",
    "10 Things I Hate About You (1999)",
    "X-Men (2000)",
    "2012 (2009)",
    "Skyfall (2012)",
]


@pytest.mark.parametrize(
    ("query", "first"),
    [
        ("godfather 2", "Godfather: Part II,"),
        ("the godfather part three", "Godfather: Part III"),
        ("toy story ii", "Toy Story 2"),
        ("rocky 5", "Rocky V "),
        ("rocky 1", "Rocky ("),
        ("rocky 1990", "Rocky V "),
        ("twelve angry men", "12 Angry"),
        ("oceans 11", "Ocean's Eleven"),
        ("6th sense", "Sixth"),
        ("10", "10 Things"),
        ("2012", "2012"),
    ],
)
def test_a_number_is_found_however_it_is_spelled_and_is_no_part_of_a_year(query, first):
    search = TitleSearch(pl.Series(NUMBERED), np.arange(len(NUMBERED)))
    assert NUMBERED[search.find(query, 1)[0]].startswith(first)


def test_a_number_that_no_title_has_leaves_the_series_in_sight():
    films = ["Matrix Reloaded, The (2003)", "Matrix, The (1999)", "Up (2009)"]
    search = TitleSearch(pl.Series(films), np.arange(len(films)))
    assert search.find("matrix 4", 3).tolist() == [1, 0]
    assert search.find("4", 3).tolist() == []


def test_the_longest_query_is_answered():
    search = TitleSearch(pl.Series(["한" * 200, "Up"]), np.arange(2))
    assert search.find("한" * 200, 2).tolist() == [0]


def test_an_item_with_no_title_goes_by_its_id():
    titles = Titles(pl.DataFrame({"item": [1], "title": ["Heat"]}))
    assert titles.labels(pl.Series([2, 1])).to_list() == ["2", "Heat"]
