"""Where a file is not what it was taken for, the message gives the true cause and the option that settles it."""

import pytest
from support import quietly

from pmfkit import (
    ALS,
    PmfkitError,
    PmfkitWarning,
    evaluate,
    event_weights,
    fit,
    read_events,
    read_features,
    read_pairs,
    read_ratings,
    split,
)

CASES = "county,week,count\n" + "".join(f"{county},{week},{week % 3}\n" for county in "abc" for week in range(4))


def test_the_account_of_counts_says_how_to_keep_their_zeros(saved):
    lines = read_ratings(saved(CASES)).source.lines()
    assert "Skipped: 6 rows (count of 0)" in lines
    assert "zeros included, set implicit=False (--no-implicit)" in lines[-1]
    assert sorted(read_ratings(saved(CASES), implicit=False).values) == [0] * 6 + [1] * 3 + [2] * 3
    assert "implicit=False" not in read_ratings(saved(CASES), implicit=True).source.lines()[-1]


@pytest.mark.parametrize("count", [0, -1])
def test_so_does_an_error_about_counts(saved, count):
    path = saved(f"user,item,count\na,x,{count}\nb,x,0\n")
    with pytest.raises(PmfkitError, match=r"implicit=False \(--no-implicit\)"):
        read_ratings(path)
    assert read_ratings(path, implicit=False).values.tolist() == [count, 0]


@pytest.mark.parametrize("name", ["compliment_count", "likeCount", "retweet_cnt", "n_orders", "Number of nights"])
def test_a_count_is_not_taken_for_the_rating_silently(saved, name):
    path = saved(f"user_id,business_id,{name}\na,x,0\na,y,1\nb,x,2\n")
    with pytest.warns(PmfkitWarning, match=r"name is that of a count.*implicit=True.*rating='none'"):
        read_ratings(path)
    assert read_ratings(path, implicit=True).values.tolist() == [1, 2]
    assert read_ratings(path, rating=name).values.tolist() == [0, 1, 2]


@pytest.mark.parametrize("empty", [",,", "", " , ,", "user,item,event"])
def test_an_empty_row_is_no_event(saved, empty):
    path = saved(f"user,item,event\nann,lamp,view\nann,rug,buy\n{empty}\nbo,rug,view\n")
    assert set(event_weights(path)) == {"view", "buy"}
    assert read_events(path, {"view": 1, "buy": 3}).values.tolist() == [1, 3, 1]


def test_a_blank_event_is_called_that(saved):
    path = saved("user,item,event\nann,lamp,view\nann,rug,\n")
    with pytest.raises(PmfkitError, match="blank event"):
        read_events(path, {"view": 1})
    assert len(read_events(path, {"view": 1, "": 0})) == 1


def test_a_fault_in_a_log_is_placed_in_its_file(saved):
    path = saved("user,item,event,time\nann,rug,view,5\n\nann,lamp,buy,6\nbo,rug,buy,soon\n", "log.csv")
    with pytest.raises(PmfkitError, match=r"log.csv, line 5, column 'time': 'soon'"):
        read_events(path, {"view": 0, "buy": 1}, time="time")


def test_a_logs_dates_are_read_as_those_of_ratings_are(saved):
    path = saved("user,item,event,date\nann,rug,view,45322\n")
    assert read_events(path, {"view": 1}).to_frame().equals(read_ratings(path).to_frame())


def test_a_spreadsheets_errors_do_not_turn_numbers_into_labels(saved):
    path = saved("item,price\n1,9.5\n2,#DIV/0!\n3,#DIV/0!\n")
    with pytest.raises(PmfkitError, match=r"line 3, column 'price': '#DIV/0!'"):
        read_features(path)
    assert read_features(path, missing="#DIV/0!")["price"].to_list() == [9.5, None, None]


BASKETS = [
    "rye bread,butter,soup,figs",
    "plums,kefir,tea",
    "milk",
    "pears,kefir,brie,ham",
    "leeks,milk,cream,buns",
    "milk,butter,kefir,rice,soap",
    "buns",
    "leeks,buns",
]


@pytest.mark.parametrize(
    "lines",
    [BASKETS, ["beer,soup,tea", *BASKETS], [line + "," * (4 - line.count(",")) for line in BASKETS]],
    ids=["ragged", "like a header", "padded"],
)
def test_baskets_are_known_by_their_lengths(saved, lines):
    with pytest.raises(PmfkitError, match=r"differ in length.*layout='lists'.*basket"):
        read_ratings(saved("\n".join(lines)))
    numbered = saved("".join(f"{number},{line}\n" for number, line in enumerate(lines)))
    assert len(read_ratings(numbered, layout="lists").users) == len(lines)


def test_a_time_column_of_labels_can_be_passed_over(saved):
    path = saved("user,item,rating,Time\n1,a,1,Weekday\n1,a,3,Weekend\n2,a,5,Weekday\n")
    for read in (read_ratings, read_pairs):
        with pytest.raises(PmfkitError, match=r"line 2.*'Weekday'.*time='none' \(--time-column none\)"):
            read(path, time=None)
    assert read_ratings(path, time="none").values.tolist() == [3, 5]


def test_a_model_of_counts_says_how_to_predict_them(saved):
    model = fit(saved(CASES))
    for ask in lambda: model.predict("a", 1), lambda: model.recommend("a", by="rating"):
        with pytest.raises(PmfkitError, match=r"zeros included, read them with implicit=False \(--no-implicit\)"):
            ask()
    with pytest.raises(PmfkitError, match=r"implicit=False \(--no-implicit\)"):
        fit(saved(CASES), ALS())


def test_a_column_of_ones_serves_a_model_of_ratings_after_a_split_too():
    train, test = split([(user, item, 1) for user in range(8) for item in range(5)], test=0.3)
    assert train.implicit
    model = quietly(fit, train, ALS(rank=1))
    assert quietly(evaluate, model, test).rmse < 1e-3
    assert len(model.update(test).ratings) == 40
