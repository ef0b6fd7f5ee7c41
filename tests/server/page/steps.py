"""What a visitor does on the page and expects of it, in Playwright."""

import time
from dataclasses import dataclass
from pathlib import Path

import httpx2
from playwright.sync_api import expect
from server.page.defaults import listed

MARKUP = "<script>alert(1)</script><img src=x onerror=alert(2)> & $x$"
BIG = 2**53  # JavaScript cannot tell this id from the next.
PHONE = {"width": 360, "height": 740}
TOUCH = {"viewport": PHONE, "is_mobile": True, "has_touch": True}


def expect_list(page, films, ratings, **options):
    model, titles, _ = films
    names, items = dict(titles.rows()), listed(model, ratings, **options)["item"]
    expect(page.locator("#list .title")).to_have_text([names[item] for item in items])
    return items.to_list()


def search(page, query, first):
    page.fill("#search", query)
    expect(page.locator("#matches .title").first).to_have_text(first)
    return page.locator("#matches li").first


def press(row, name):
    row.get_by_role("button", name=name, exact=True).click()


def rate(page, ratings, title="Film {}"):
    for item, rating in ratings.items():
        press(search(page, title.format(item), title.format(item)), str(rating))


def expect_opinions(page, *pressed):
    expect(page.locator("#rated [aria-pressed=true]")).to_have_text(list(pressed))


def forgive_failed_requests(page):
    page.errors[:] = [error for error in page.errors if "Failed to load resource" not in str(error)]


def fits_the_window(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@dataclass(frozen=True)
class Server:
    url: str
    path: Path

    def serve(self, model, **options):
        """Replace the model's file, and wait until the server has taken it up."""
        before = self._generation()
        model.save(self.path, **options)
        while self._generation() == before:
            time.sleep(0.05)

    def _generation(self):
        return httpx2.get(f"{self.url}/health", trust_env=False, timeout=30).json()["generation"]


def visit(page, server, model, **options):
    """Serve a model, and open its page."""
    server.serve(model, **options)
    page.goto(server.url)


def swap_model(page, server, model):
    """Replace the served model, and have the page meet it without moving the focus."""
    server.serve(model)
    with page.expect_response("**/info"):
        page.dispatch_event("#search", "input")
    expect(page.locator("#top")).not_to_have_attribute("aria-busy", "true")
