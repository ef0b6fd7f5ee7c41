"""A list among a few candidates scores only those, and must give what the scan of all items gives."""

import pytest
from polars.testing import assert_frame_equal
from support import fitted, quietly, stars

import pmfkit
from pmfkit.lists import exploring
from pmfkit.lists import listing as recommend

OPTIONS = [{}, {"explore": 3}, {"explore": 3, "novelty": 0.5, "reasons": 2}, {"exclude": [3, 6], "repeats": True}]


@pytest.mark.parametrize("has_ratings", [True, False])
def test_few_candidates_get_the_scores_and_the_draw_of_the_whole_list(has_ratings, monkeypatch):
    model = (
        fitted("gibbs") if has_ratings else pmfkit.fit(stars()[0].to_frame().drop("rating"), pmfkit.Implicit(rank=8))
    )
    monkeypatch.setattr(exploring, "_BLOCK", 16)

    def lists(scanned_per_pair, **options):
        monkeypatch.setattr(recommend, "_SCANNED_PER_PAIR", scanned_per_pair)
        found = model.recommend([1, 2, -1], **options), model.recommend_for({1: 5, 2: 1, 9: 4}, **options)
        return [table.sort(*{"user"} & set(table.columns), "item").drop("position") for table in found]

    for options in OPTIONS + [{"by": "rating", "explore": 3}] * has_ratings:
        for candidates in range(0, 150, 7), [-1]:
            few, scanned = (quietly(lists, ratio, n=30, candidates=candidates, **options) for ratio in (0, 10**9))
            for found, wanted in zip(few, scanned, strict=True):
                assert found.is_empty() == (candidates == [-1])
                assert_frame_equal(found, wanted, rel_tol=1e-3)
