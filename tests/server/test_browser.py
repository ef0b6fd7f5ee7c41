"""The server's page, the OpenAPI page and the report, in headless Chromium."""

import re
import shutil

import polars as pl
import pytest
from playwright.sync_api import expect, sync_playwright
from support import METHODS, stars

import pmfkit
from pmfkit.report import report

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="the browser tests need chromium on PATH")

MARKUP = "<script>alert(1)</script><img src=x onerror=alert(2)> & $x$"
BIG = 2**53  # JavaScript cannot tell this id from the next.
TOKEN = "a-token-for-these-tests"
PHONE = {"width": 360, "height": 740}


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser):
    """A test fails on whatever it leaves in `page.errors`."""
    with browser.new_context() as context:
        page = context.new_page()
        page.errors, page.requested = [], []
        page.on("console", lambda message: message.type == "error" and page.errors.append(message.text))
        page.on("pageerror", lambda error: page.errors.append(error))
        page.on("dialog", lambda dialog: (page.errors.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: page.requested.append(request.url))
        yield page
    assert page.errors == []


@pytest.fixture(scope="module")
def films(tmp_path_factory):
    """A model whose item ids are beyond 2⁵³, and titles in which the most rated item's is markup."""
    table = stars()[0].to_frame()
    items = table["item"].value_counts(sort=True)["item"]
    titles = pl.DataFrame({"item": items + BIG, "title": [MARKUP, *(f"Film {item}" for item in items[1:])]})
    model, folder = pmfkit.fit(table.with_columns(pl.col("item") + BIG), METHODS["gibbs"]), tmp_path_factory.mktemp("m")
    model.save(folder / "model.pmf")
    titles.write_parquet(folder / "titles.parquet")
    return model, titles, folder


@pytest.fixture(scope="module")
def url(running, films):
    with running("serve", films[2] / "model.pmf", "--items", films[2] / "titles.parquet") as url:
        yield url


def expect_list(page, films, ratings, **options):
    model, titles, _ = films
    names, items = dict(titles.rows()), model.recommend_for(ratings, **options)["item"]
    expect(page.locator("#list .title")).to_have_text([names[item] for item in items])
    return items.to_list()


def search(page, query, first):
    page.fill("#search", query)
    expect(page.locator("#matches .title").first).to_have_text(first)
    return page.locator("#matches li").first


def fits_the_window(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_rating_changes_the_list_and_shows_why(page, url, films):
    page.goto(url)
    before = expect_list(page, films, {})
    for item, rating in (11, "5"), (13, "1"):
        search(page, f"film {item}", f"Film {item}").get_by_role("button", name=rating).click()
    ratings = {BIG + 11: 5, BIG + 13: 1}
    assert expect_list(page, films, ratings) != before
    best, first = films[0].recommend_for(ratings).row(0, named=True), page.locator("#list li").first
    expect(first).to_contain_text(f"{best['low']:.1f} to {best['high']:.1f}")
    expect(first).to_contain_text(re.compile("from your (5 for Film 11|1 for Film 13)"))
    page.select_option("#by", "rating")
    expect_list(page, films, ratings, by="rating")
    page.click("#clear")
    expect_list(page, films, {}, by="rating")
    assert all(request.startswith(url) for request in page.requested)


def test_it_works_by_keyboard_at_phone_width(page, url, films):
    page.set_viewport_size(PHONE)
    page.goto(url)
    expect(page.locator("#search")).to_be_focused()
    page.keyboard.type("film 11")
    expect(page.locator("#matches .title").first).to_have_text("Film 11")
    for key in "Tab", "ArrowLeft", "Enter":
        page.keyboard.press(key)
    expect(page.locator("#rated [aria-pressed=true]")).to_have_text("4")
    expect_list(page, films, {BIG + 11: 4})
    expect(page.locator("#peek")).to_be_in_viewport()
    assert fits_the_window(page)
    page.keyboard.press("Space")  # The focus has stayed, so this takes the rating back.
    expect(page.locator("#mine")).to_be_hidden()


def test_a_title_is_text_wherever_it_shows(page, url):
    page.goto(url)
    search(page, "<script>", MARKUP).get_by_role("button", name="1").click()
    expect(page.locator("#rated .title")).to_have_text(MARKUP)
    expect(page.locator("#list .reasons").first).to_contain_text(MARKUP)
    assert page.locator("body script, body img").count() == 0


def test_the_openapi_page_needs_no_other_host(page, url):
    page.goto(f"{url}/docs")
    expect(page.get_by_text("/recommend_for").first).to_be_visible()
    assert all(request.startswith((url, "data:")) for request in page.requested)


def test_a_locked_server_of_picks_asks_for_its_token(page, running, picks, tmp_path):
    picks.save(tmp_path / "picks.pmf")
    with running("serve", tmp_path / "picks.pmf", token=TOKEN) as url:
        page.goto(url)
        page.fill("#token", "wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("not the server's token")
        page.fill("#token", TOKEN)
        page.keyboard.press("Enter")
        search(page, "11", "11").get_by_role("button", name="Pick").click()
        expect(page.locator("#list .title")).to_have_text([str(item) for item in picks.recommend_for([11])["item"]])
        expect(page.locator("#list")).to_contain_text("Like your pick 11")
    page.errors[:] = [error for error in page.errors if "401" not in error]


def test_the_demo_serves_made_up_titles(page, running):
    with running("demo", "--serve") as url:
        page.goto(url)
        page.locator("#matches button").first.click()
        expect(page.locator("#basis")).to_contain_text("From your 1 rating.")
        expect(page.locator("#list .title")).to_have_text([re.compile("^Simulated ")] * 10)


def test_the_report_opens_offline_with_titles_as_text(page, films, tmp_path):
    model, titles, _ = films
    made = report(model, stars()[1].to_frame().with_columns(pl.col("item") + BIG), titles)
    made.save(path := tmp_path / "report.html")
    page.goto(path.as_uri())
    assert page.requested == [path.as_uri()]
    assert page.locator("svg:visible").count() == 14
    assert page.locator(".wide svg title").first.text_content() == MARKUP
    assert page.locator("script, img").count() == 0
    page.set_viewport_size(PHONE)
    assert fits_the_window(page)
    page.set_content(made._repr_html_())
    expect(page.frame_locator("iframe").locator("h1")).to_have_text("pmfkit report")
