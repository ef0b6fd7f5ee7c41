import shutil

import polars as pl
import pytest
from playwright.sync_api import expect, sync_playwright
from server.page.steps import BIG, MARKUP, Server
from support import METHODS, fitted, stars

import pmfkit

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
OFFLINE = ["--disable-quic", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        pytest.skip("the browser tests need chromium on PATH")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", *OFFLINE])


@pytest.fixture
def page(browser, request):
    """A test fails on whatever it leaves in `page.errors`."""
    with browser.new_context(**getattr(request, "param", {})) as context:
        page = context.new_page()
        page.errors, page.requested = [], []
        page.on("console", lambda message: message.type == "error" and page.errors.append(message.text))
        page.on("pageerror", lambda error: page.errors.append(error))
        page.on("dialog", lambda dialog: (page.errors.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: page.requested.append(request.url))
        yield page
    assert page.errors == []


@pytest.fixture(scope="session")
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


@pytest.fixture(scope="session")
def server(running, tmp_path_factory):
    """One server for every test that brings its own model, since a reload is much quicker than a start."""
    fitted("gibbs").save(path := tmp_path_factory.mktemp("served") / "model.pmf")
    with running("serve", path) as url:
        yield Server(url, path)
