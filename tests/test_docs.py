"""Every snippet in the docs and in docstrings runs, and every link between pages leads somewhere."""

import doctest
import importlib
import re
import shlex
from pathlib import Path

import polars as pl
import pytest
from support import code_blocks, fitted, stars

from pmfkit.cli import run

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
SOURCES = [path for path in sorted(ROOT.glob("src/**/*.py")) if ">>> " in path.read_text(encoding="utf-8")]
# These have tests of their own, with a cluster and with a server.
TESTED_ELSEWHERE = "docs/guides/cluster.md", "docs/guides/production.md"


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def blocks(page, language):
    return [code for own, code in code_blocks(page) if own == language]


def commands(page):
    """Those that end by themselves. The server's own tests start it."""
    lines = [shlex.split(line, comments=True) for block in blocks(page, "sh") for line in block.splitlines()]
    return [words[1:] for words in lines if words[:1] == ["pmfkit"] and not {"serve", "--serve"} & set(words)]


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if name_of(page) not in TESTED_ELSEWHERE and (blocks(page, "python") or commands(page))],
    ids=name_of,
)
@pytest.mark.filterwarnings("ignore::pmfkit.PmfkitWarning")
def test_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stars()[0].to_frame().with_columns(time=pl.row_index() + 10**9).write_csv("ratings.csv")
    stars()[1].to_frame().write_csv("test.csv")
    pl.DataFrame({"item": range(150), "title": [f"Film {k}" for k in range(150)]}).write_csv("titles.csv")
    fitted("gibbs").save("model.pmf")
    names = {}
    for block in blocks(page, "python"):
        exec(block, names)
    for command in commands(page):
        assert run(command) == 0, command


@pytest.mark.parametrize("source", SOURCES, ids=lambda source: source.stem)
@pytest.mark.filterwarnings("ignore::pmfkit.PmfkitWarning")
def test_docstring_examples(source):
    module = importlib.import_module(".".join(source.relative_to(ROOT / "src").with_suffix("").parts))
    result = doctest.testmod(module)
    assert result.attempted > 0 == result.failed


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_index_lists_every_page():
    index = ROOT / "docs" / "README.md"
    listed = {index.parent / path for path in re.findall(r"\]\(([^)#]+)", index.read_text(encoding="utf-8"))}
    assert set(ROOT.glob("docs/**/*.md")) - listed == {index}


def test_the_interfaces_never_reach_behind_the_model():
    sources = [path for package in ("cli", "server", "report") for path in ROOT.glob(f"src/pmfkit/{package}/**/*.py")]
    assert len(sources) > 30
    assert [path.name for path in sources if re.search(r"\.fitted\b", path.read_text(encoding="utf-8"))] == []
