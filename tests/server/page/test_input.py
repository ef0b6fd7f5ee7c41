"""The page by keyboard, by touch and with the Back button."""

import polars as pl
import pytest
from playwright.sync_api import expect
from server.page.steps import (
    BIG,
    PHONE,
    TOUCH,
    expect_list,
    expect_opinions,
    fits_the_window,
    press,
    rate,
    search,
    swap_model,
    visit,
)
from support import METHODS, fitted, stars

import pmfkit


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


@pytest.mark.parametrize(
    ("page", "gesture"), [({}, "double click"), ({}, "held key"), (TOUCH, "double tap")], indirect=["page"]
)
def test_one_gesture_rates_one_item(page, url, films, gesture):
    page.goto(url)
    first = expect_list(page, films, {})[0]
    (button := page.locator("#list .rater button").nth(4)).focus()
    if gesture == "double tap":
        tap = "node().dispatchEvent(new MouseEvent('click', {bubbles: true, detail: 1}))"
        # As from a screen that does not count its taps.
        page.evaluate(
            f"() => {{ const node = () => document.querySelector('#list .rater :last-child'); {tap}; {tap} }}"
        )
    else:
        for count in 1, 2:  # The next row has slid into place by the second.
            if gesture == "held key":
                page.keyboard.down("Enter")
            else:
                button.hover()
                page.mouse.down(click_count=count)
                page.mouse.up(click_count=count)
            expect_list(page, films, {first: 5})
    expect_opinions(page, "5")


@pytest.mark.parametrize("page", [TOUCH], indirect=True)
def test_on_a_phone_ones_own_ratings_are_a_tap_away_and_buttons_fit_a_finger(page, server):
    halves = stars()[0].to_frame().with_columns(pl.col("rating") - pl.col("user") % 2 / 2)
    visit(page, server, pmfkit.fit(halves, METHODS["als"]))
    rate(page, {11: 4.5}, "{}")
    sizes = "nodes => nodes.flatMap(node => [node.offsetWidth, node.offsetHeight])"
    assert min(page.locator("button:visible, nav a").evaluate_all(sizes)) >= 44
    assert fits_the_window(page)
    expect(page.locator("#to-mine")).to_be_in_viewport()
    page.tap("#to-mine")
    expect(remove := page.get_by_role("button", name="Remove")).to_be_in_viewport()
    remove.tap()
    expect(page.locator("#mine")).to_be_hidden()


def button(row, name):
    return row.get_by_role("button", name=name, exact=True)


def test_escape_after_rating_in_the_dialog_goes_back_to_the_button_that_opened_it(page, url):
    page.goto(url)
    (opener := button(search(page, "film 11", "Film 11"), "Similar")).press("Enter")
    (five := button(page.locator("#neighbors li").first, "5")).press("Enter")
    expect(page.locator("#basis")).to_contain_text("From your 1 rating.")
    expect(five).to_be_focused()
    page.keyboard.press("Escape")
    expect(opener).to_be_focused()


@pytest.mark.parametrize("query", ["3", "14"], ids=["more remain", "the last"])
def test_show_more_goes_on_from_the_first_new_row(page, url, query):
    page.goto(url)
    search(page, query, f"Film {query}")
    page.locator("#more").press("Enter")
    expect(row := page.locator("#matches li").nth(6)).to_be_focused()
    page.keyboard.press("Tab")
    expect(button(row, "5")).to_be_focused()


def test_the_focus_follows_an_item_that_moves_in_the_list(page, url, films):
    page.goto(url)
    first, second, *_ = expect_list(page, films, {})
    held = []
    page.route("**/recommend_for", lambda route: held.append(route))
    with page.expect_request("**/recommend_for"):
        press(page.locator("#list li").first, "Not for me")
    button(page.locator("#list li").nth(1), "4").focus()
    held[0].continue_()
    assert expect_list(page, films, {}, exclude=[first])[0] == second
    expect(button(page.locator("#list li").first, "4")).to_be_focused()


def test_the_focus_stays_near_as_ratings_are_cleared_and_removed(page, url):
    page.goto(url)
    rate(page, {11: 5, 13: 1})
    button(page, "Clear all").press("Enter")
    expect(button(page, "Undo")).to_be_focused()
    page.keyboard.press("Enter")
    button(page, "Remove").last.press("Enter")
    expect(button(page, "Remove")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator("#find-heading")).to_be_focused()


def test_the_focus_survives_a_new_model_and_the_news_of_it(page, server, clicks):
    visit(page, server, fitted("gibbs"))
    expect(page.locator("#list li")).to_have_count(10)
    page.focus("#by")  # A model of clicks has no such control.
    swap_model(page, server, clicks)
    expect(page.locator("#list-heading")).to_be_focused()
    page.locator("#dismiss").press("Enter")
    expect(page.locator("#find-heading")).to_be_focused()


def test_a_focus_that_was_given_up_is_not_brought_back(page, url):
    """Or else Space, pressed to scroll, would give a rating."""
    page.goto(url)
    button(search(page, "film 11", "Film 11"), "5").focus()
    page.click("h1")
    page.evaluate("() => { search.value = 'film 13'; search.dispatchEvent(new Event('input')) }")
    expect(page.locator("#matches .title").first).to_have_text("Film 13")
    expect(page.locator(":focus")).to_have_count(0)


@pytest.mark.parametrize("page", [TOUCH], indirect=True)
def test_back_closes_the_dialog_and_stays_on_the_page(page, url):
    page.goto(url)
    page.tap("#peek")
    (opener := button(page.locator("#list li").nth(5), "Similar")).scroll_into_view_if_needed()
    opener.press("Enter")
    button(page.locator("#neighbors li").first, "Similar").press("Enter")
    heading = page.locator("#similar-heading").text_content()
    page.go_back()
    expect(page.locator("#similar")).to_be_hidden()
    expect(opener).to_be_in_viewport()
    expect(opener).to_be_focused()
    for come_back in page.go_forward, page.reload:
        come_back()
        expect(page.locator("dialog[open] h2")).to_have_text(heading)


def test_a_dialog_that_was_closed_leaves_no_step_for_back(page, url):
    page.goto(f"{url}/?before")
    expect(page.locator("#list li")).to_have_count(10)
    page.goto(url)
    press(search(page, "film 11", "Film 11"), "Similar")
    page.click("#close")
    page.wait_for_function("() => history.state === null")
    page.go_back()
    assert page.url == f"{url}/?before"
