"""The server's page, the OpenAPI page and the report, in headless Chromium."""

import re

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect
from server.page.defaults import listed
from server.page.steps import (
    BIG,
    MARKUP,
    PHONE,
    expect_list,
    expect_opinions,
    fits_the_window,
    forgive_failed_requests,
    press,
    rate,
    search,
    visit,
)
from support import METHODS, stars

import pmfkit
from pmfkit.report import report

TOKEN = "a-token-for-these-tests"


def test_rating_changes_the_list_and_shows_why(page, url, films):
    page.goto(url)
    before = expect_list(page, films, {})
    rate(page, {11: 5, 13: 1})
    ratings = {BIG + 11: 5, BIG + 13: 1}
    assert expect_list(page, films, ratings) != before
    best, first = listed(films[0], ratings).row(0, named=True), page.locator("#list li").first
    expect(first).to_contain_text(f"{best['low']:.1f} to {best['high']:.1f}")
    expect(first).to_contain_text("Because you liked Film 11")
    expect(disliked := page.locator("#list .reasons").get_by_text("Film 13", exact=True)).to_have_count(0)
    page.select_option("#by", "rating")
    expect_list(page, films, ratings, by="rating")
    expect(page.locator("#list")).to_contain_text(re.compile(r"\+[\d.]+ from your 5 for Film 11"))
    expect(page.locator("#list")).not_to_contain_text(re.compile(r"[-−][\d.]+ from"))
    expect(disliked).to_have_count(0)
    expect(page.locator("#novelty")).to_be_hidden()
    page.click("#clear")
    expect_list(page, films, {}, by="rating")
    assert all(request.startswith(url) for request in page.requested)


@pytest.mark.parametrize("ratings", [{11: 4, 13: 4, 17: 4}, {11: 4}])
def test_mild_ratings_or_just_one_give_the_lists_own_reasons(page, url, films, ratings):
    page.goto(url)
    rate(page, ratings)
    reasons = listed(films[0], {BIG + item: rating for item, rating in ratings.items()}, reasons=2)["reasons"]
    assert reasons.list.len().min() > 0
    titles = [" and ".join(f"Film {item - BIG}" for item in items) for items in reasons]
    expect(page.locator("#list .reasons")).to_have_text([f"Because you liked {text}" for text in titles])


def test_low_ratings_alone_give_no_reasons_but_advice(page, url):
    page.goto(url)
    rate(page, {11: 2})
    expect(page.locator("#basis")).to_contain_text("Rate one higher")
    expect(page.locator("#list .reasons:visible")).to_have_count(0)


def test_the_slider_works_for_ratings_just_under_the_mean(page, server):
    table = stars()[0].to_frame()
    halves = table.with_columns(pl.col("rating") - pl.col("user") % 2 / 2)
    model = pmfkit.fit(halves, METHODS["als"])
    ratings = dict.fromkeys([11, 13, 17], max(level for level in model.levels if level < model.summary().mean_rating))
    by_taste, by_popularity = (listed(model, ratings, novelty=novelty)["item"] for novelty in (0.9, 0))
    assert not by_taste.equals(by_popularity)
    visit(page, server, model)
    rate(page, {item: f"{rating:g}" for item, rating in ratings.items()}, "{}")
    expect(page.locator("#list .title")).to_have_text(list(map(str, by_taste)))
    page.locator("#novelty").press("Home")
    expect(page.locator("#list .title")).to_have_text(list(map(str, by_popularity)))


def test_the_list_follows_a_small_taste_until_it_is_turned_to_what_is_popular(page, server):
    """Everyone has most of 30 bestsellers, and some of the 20 items of one taste in ten."""
    rng = np.random.default_rng(0)
    tastes = np.append(np.arange(200) // 20, [-1] * 30)
    own = tastes == np.arange(600)[:, None] % 10
    user, item = np.nonzero(rng.random(own.shape) < np.select([tastes < 0, own], [0.8, 0.3], 0.03))
    ratings = (3.6 + own[user, item] / 2 + rng.standard_normal(len(user))).round().clip(1, 5)
    model = pmfkit.fit({"user": user, "item": item, "rating": ratings}, METHODS["gibbs"])
    of_the_taste = page.locator("#list .title", has_text=re.compile(r"^1[01]\d$"))
    visit(page, server, model)
    rate(page, {101: 5, 105: 5, 112: 5}, "{}")
    expect(page.locator("#basis")).to_contain_text("From your 3 ratings.")
    assert of_the_taste.count() >= 8
    with page.expect_response("**/recommend_for"):
        page.locator("#novelty").press("Home")
    expect(page.locator("#results")).not_to_have_attribute("aria-busy", "true")
    assert of_the_taste.count() <= 4
    page.reload()
    expect(page.locator("#novelty")).to_have_value("0")
    expect(page.locator("#recency")).to_be_hidden()


def test_a_file_without_users_follows_the_order_of_ones_ratings(page, server, timely):
    visit(page, server, timely, users=False)
    timely = pmfkit.load(server.path)
    forward, backward = (listed(timely, dict.fromkeys(ids, 5), recency=True)["item"] for ids in ([120, 60], [60, 120]))
    assert not forward.equals(backward)
    rate(page, {120: 5, 60: 5}, "{}")
    page.get_by_label("Follow what people chose lately").check()
    expect(page.locator("#recency")).to_have_accessible_description(re.compile("not by its age.*order of your"))
    expect(page.locator("#list .title")).to_have_text(list(map(str, forward)))
    press(page.locator("#list li").first, "Similar")
    expect(page.locator("#neighbors .title")).to_have_text(list(map(str, timely.similar_items(forward[0])["neighbor"])))


def test_a_title_is_text_wherever_it_shows(page, url):
    page.goto(url)
    search(page, "<script>", MARKUP).get_by_role("button", name="5").click()
    expect(page.locator("#rated .title")).to_have_text(MARKUP)
    expect(page.locator("#list")).to_contain_text(MARKUP)
    press(page.locator("#rated"), "Similar")
    expect(page.locator("#similar-heading")).to_contain_text(MARKUP)
    assert page.locator("body script, body img").count() == 0


def test_the_tab_keeps_its_state_and_another_tab_has_its_own(page, url, films):
    page.goto(url)
    rate(page, {11: 5, 13: 1})
    page.select_option("#by", "rating")
    for leave_and_return in page.reload, lambda: (page.click("header a"), page.wait_for_url("**/docs"), page.go_back()):
        leave_and_return()
        expect_opinions(page, "1", "5")
        expect_list(page, films, {BIG + 11: 5, BIG + 13: 1}, by="rating")
        expect(page.locator("#search")).to_have_value("Film 13")
    (other := page.context.new_page()).goto(url)
    expect_list(other, films, {})


def test_it_works_where_storage_is_forbidden(page, url, films):
    page.add_init_script("Object.defineProperty(window, 'sessionStorage', { get() { throw new Error('denied') } })")
    page.goto(url)
    rate(page, {11: 5})
    expect_list(page, films, {BIG + 11: 5})


def test_not_for_me_leaves_an_item_out_until_it_is_taken_back(page, url, films):
    page.goto(url)
    first = expect_list(page, films, {})[0]
    press(page.locator("#list li").first, "Not for me")
    expect_list(page, films, {}, exclude=[first])
    press(page.locator("#rated"), "Remove")
    expect_list(page, films, {})


def test_clear_all_can_be_undone_until_the_next_rating(page, url, films):
    page.goto(url)
    rate(page, {11: 5, 13: 1})
    press(page, "Clear all")
    expect_list(page, films, {})
    page.reload()
    press(page, "Undo")
    expect_opinions(page, "1", "5")
    expect_list(page, films, {BIG + 11: 5, BIG + 13: 1})
    press(page, "Clear all")
    rate(page, {17: 4})
    expect_opinions(page, "4")
    expect(page.locator("#clear")).to_have_text("Clear all")


def test_similar_items_can_be_rated_and_followed(page, url, films):
    page.goto(url)
    item, names, row = BIG + 11, dict(films[1].rows()), search(page, "film 11", "Film 11")
    for _ in range(2):
        press(row, "Similar")
        neighbors = films[0].similar_items(item)["neighbor"]
        expect(page.locator("#neighbors .title")).to_have_text([names[neighbor] for neighbor in neighbors])
        item, row = neighbors[0], page.locator("#neighbors li").first
    press(row, "5")
    page.keyboard.press("Escape")
    expect(page.locator("#similar")).to_be_hidden()
    expect_list(page, films, {item: 5})


def test_search_shows_that_there_is_more(page, url, films):
    page.goto(url)
    search(page, "14", "Film 14")
    expect(page.locator("#matches li")).to_have_count(6)
    page.click("#more")
    expect(page.locator("#matches li")).to_have_count(films[1]["title"].str.contains("14").sum())
    expect(page.locator("#more")).to_be_hidden()


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        (lambda route: route.abort(), "The server does not answer."),
        (lambda route: route.fulfill(status=502, body="<h1>Bad Gateway</h1>"), "not available (HTTP 502)."),
        (lambda route: route.fulfill(body="<h1>Sign in</h1>"), "The server is not available."),
        (lambda route: route.fulfill(status=503, json={"error": "busy"}), "The server is busy."),
    ],
)
def test_a_list_that_failed_stays_marked_until_a_retry_works(page, url, films, failure, message):
    page.goto(url)
    expect_list(page, films, {})
    page.route("**/recommend_for", failure)
    rate(page, {11: 5})
    expect(problem := page.locator("#results .problem")).to_contain_text(f"{message} What is below is out of date.")
    search(page, "film 13", "Film 13")
    expect(problem).to_be_visible()
    page.unroute("**/recommend_for")
    expect_list(page, films, {BIG + 11: 5})
    expect(problem).to_be_hidden()
    forgive_failed_requests(page)


def test_a_server_that_hangs_gets_a_busy_sign_and_then_a_message(page, url, films):
    page.clock.install()
    page.goto(url)
    expect_list(page, films, {})
    hung = []
    page.route("**/recommend_for", lambda route: hung.append(route))
    rate(page, {11: 5})
    sign = "getComputedStyle(document.querySelector('#results'), '::after')"
    page.wait_for_function(f"() => {sign}.content.includes('Waiting') && {sign}.visibility === 'visible'")
    page.clock.fast_forward(15_000)
    expect(page.locator("#results .problem")).to_contain_text("The server does not answer.")
    for route in hung:
        route.abort()
    forgive_failed_requests(page)


def test_the_openapi_page_needs_no_other_host(page, url):
    page.goto(f"{url}/docs")
    expect(page.get_by_text("/recommend_for").first).to_be_visible()
    assert all(request.startswith((url, "data:")) for request in page.requested)


def test_a_locked_server_of_clicks_asks_for_its_token(page, running, clicks, tmp_path):
    clicks.save(tmp_path / "clicks.pmf")
    with running("serve", tmp_path / "clicks.pmf", token=TOKEN) as url:
        page.goto(url)
        page.fill("#token", "wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("not the server's token")
        page.fill("#token", f" {TOKEN} ")  # As it comes from a careless copy.
        page.keyboard.press("Enter")
        search(page, "11", "11").get_by_role("button", name="Pick").click()
        expect(page.locator("#list .title")).to_have_text([str(item) for item in listed(clicks, [11])["item"]])
        expect(page.locator("#list")).to_contain_text("Because you picked 11")
        page.reload()
        expect_opinions(page, "Pick")
        expect(page.locator("#unlock")).to_be_hidden()
    forgive_failed_requests(page)


def test_the_demo_serves_made_up_titles(page, running):
    with running("demo", "--serve") as url:
        page.goto(url)
        expect(page.locator("#matches .rater").first).to_have_text("12345")
        page.locator("#matches button").first.click()
        expect(page.locator("#basis")).to_contain_text("From your 1 rating.")
        expect(page.locator("#list .title")).to_have_text([re.compile("^Simulated ")] * 10)


def test_the_report_opens_offline_with_titles_as_text(page, films, tmp_path):
    model, titles, _ = films
    made = report(model, stars()[1].to_frame().with_columns(pl.col("item") + BIG), titles)
    made.save(path := tmp_path / "report.html")
    page.goto(path.as_uri())
    assert page.requested == [path.as_uri()]
    assert page.locator("svg:visible").count() == 15
    assert page.locator(".wide svg title").first.text_content() == MARKUP
    assert page.locator("script, img").count() == 0
    page.set_viewport_size(PHONE)
    assert fits_the_window(page)
    page.set_content(made._repr_html_())
    expect(page.frame_locator("iframe").locator("h1")).to_have_text("pmfkit report")
