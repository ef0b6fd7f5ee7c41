"""What becomes of a visitor's ratings when another model is served at the same address."""

import contextlib
import itertools

import polars as pl
import pytest
from playwright.sync_api import expect
from server.page.defaults import listed
from server.page.steps import (
    expect_opinions,
    press,
    rate,
    search,
    swap_model,
    visit,
)
from support import METHODS, fitted, stars

import pmfkit


def test_the_page_takes_up_a_new_model_and_says_what_changed(page, server, clicks):
    table = stars()[0].to_frame()
    tens = pmfkit.fit(table.with_columns(pl.col("rating") * 20), METHODS["als"])
    without = pmfkit.fit(table.filter(pl.col("item") != 11), METHODS["als"])
    swaps = [
        (tens, "run from 20 to 100", ["40", "100"], {11: 100, 13: 40}, None),
        (clicks, "high ratings count as picks", ["Not for me", "Pick"], [11], [13]),
        (without, "It does not know 11.", ["2"], {13: 2}, None),
    ]
    visit(page, server, fitted("gibbs"))
    rate(page, {11: 5, 13: 2}, "{}")
    page.select_option("#by", "rating")
    for model, news, pressed, ratings, exclude in swaps:
        swap_model(page, server, model)
        expect(page.locator("#news")).to_contain_text(news)
        expect_opinions(page, *pressed)
        items = listed(model, ratings, exclude=exclude, by="rating" if model is tens else "relevance")
        expect(page.locator("#list .title")).to_have_text(list(map(str, items["item"])))
    expect(page.locator("#rated li").last).to_contain_text("Not in this model")
    expect(page.get_by_role("alert")).to_have_count(0)
    page.click("#dismiss")
    expect(page.locator("#news")).to_be_hidden()


def test_the_news_is_of_what_was_given_and_not_of_the_model_before(page, server, clicks):
    visit(page, server, fitted("gibbs"))
    rate(page, {11: 4}, "{}")
    swap_model(page, server, clicks)
    swap_model(page, server, fitted("gibbs"))
    expect_opinions(page, "4")
    expect(page.locator("#news-text")).to_have_text("The server has a new model.")
    swap_model(page, server, clicks)
    rate(page, {13: "Pick"}, "{}")
    swap_model(page, server, fitted("gibbs"))
    expect_opinions(page, "5", "4")
    expect(page.locator("#news-text")).to_contain_text("your picks count as 5.")


@pytest.fixture
def restart(page, running, tmp_path):
    """Serves a model, with titles such as "Film {}" or none, and opens its page with what the tab had stored.

    Storage belongs to a port and each server takes a free one, so the tab's storage is copied across.
    """
    numbers = itertools.count()
    with contextlib.ExitStack() as server:

        def restart(model, title):
            folder = tmp_path / str(next(numbers))
            folder.mkdir()
            model.save(folder / "model.pmf")
            model.items.select("item", title=pl.format(title or "{}", "item")).write_csv(folder / "titles.csv")
            stored = {} if page.url == "about:blank" else page.evaluate("({...sessionStorage})")
            page.goto("about:blank")
            server.close()
            titles = ["--items", folder / "titles.csv"] if title else []
            url = server.enter_context(running("serve", folder / "model.pmf", *titles))
            page.goto(url)
            expect(page.locator("#list li")).to_have_count(10)
            page.evaluate("stored => Object.assign(sessionStorage, stored)", stored)
            page.reload()

        yield restart


def expect_titles(page, title, model, ratings):
    expect(page.locator("#list .title")).to_have_text([title.format(item) for item in listed(model, ratings)["item"]])


def test_ratings_do_not_count_for_another_catalogues_items_with_the_same_ids(page, restart):
    restart(fitted("gibbs"), "Film {}")
    rate(page, {11: 5, 13: 1})

    restart(fitted("als"), "Book {}")
    expect(page.locator("#basis")).to_contain_text("For anyone")
    expect_titles(page, "Book {}", fitted("als"), {})
    expect(page.locator("#news")).to_contain_text("It does not know Film 13 and 1 other.")
    expect(page.locator("#rated li")).to_contain_text(["Not in this model"] * 2)
    expect(search(page, "book 11", "Book 11").locator("[aria-pressed=true]")).to_have_count(0)
    rate(page, {11: 4}, "Book {}")
    expect_titles(page, "Book {}", fitted("als"), {11: 4})
    press(page, "Remove Film 13")

    restart(fitted("gibbs"), "Film {}")
    expect(page.locator("#rated .title")).to_have_text(["Book 11", "Film 11"])
    expect_titles(page, "Film {}", fitted("gibbs"), {11: 5})


def test_ratings_outlast_titles_that_are_added_and_then_a_refit(page, restart):
    restart(fitted("gibbs"), None)
    rate(page, {11: 5}, "{}")
    restart(fitted("gibbs"), "Film {}")
    expect(page.locator("#rated .title")).to_have_text("Film 11")
    press(page, "Clear all")
    restart(fitted("als"), "Film {}")
    press(page, "Undo")
    expect_titles(page, "Film {}", fitted("als"), {11: 5})


def test_the_dialog_outlasts_a_new_model_only_if_its_item_does(page, server):
    without = pmfkit.fit(stars()[0].to_frame().filter(pl.col("item") != 11), METHODS["als"])
    visit(page, server, fitted("gibbs"))
    press(search(page, "11", "11"), "Similar")
    swap_model(page, server, fitted("als"))
    neighbors = fitted("als").similar_items(11)["neighbor"]
    expect(page.locator("#neighbors .title")).to_have_text(list(map(str, neighbors)))
    swap_model(page, server, without)
    expect(page.locator("#similar")).to_be_hidden()
