"""Put the sections on a page."""

import html
import os
from dataclasses import dataclass, field
from pathlib import Path

import jinja2
import polars as pl

from pmfkit import Model, Ratings, __version__, evaluate, read_titles
from pmfkit.data import Titles, atomic_write
from pmfkit.errors import PmfkitError, warn
from pmfkit.io.files import AnyPath
from pmfkit.io.terminal import counted, printable, quoted
from pmfkit.report import item_map, plots, sections, verdicts

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("pmfkit.report", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


@dataclass(frozen=True)
class Report:
    """A report's HTML page. Save it, or have a notebook show it as the value of a cell."""

    html: str = field(repr=False)

    def save(self, path: AnyPath) -> None:
        with atomic_write(path) as file:
            file.write(self.html.encode())

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and the notebook's apart.
        frame = 'sandbox title="pmfkit report" style="width: 100%; height: 50rem; border: 0"'
        return f'<iframe {frame} srcdoc="{html.escape(self.html)}"></iframe>'


def report(
    model: Model, test: object = None, titles: object = None, *, name: str | None = None, repeats: bool = False
) -> Report:
    """Make a page on the data, how the fit went, what it learned and how good it is. No user is named.

    Args:
        test: Held-out ratings, as `read_ratings` takes them. Accuracy and intervals are measured only on these.
        titles: Whatever `read_titles` takes. Without them, items go by their ids.
        name: What the page calls the model, such as its file's name.
        repeats: Whether the lists that are judged may hold items that their user already has, as for groceries.
    """
    if not isinstance(model, Model):
        raise PmfkitError(f"report takes a fitted model, not {type(model).__name__}: see pmfkit.load")
    ratings = model.ratings  # First, since a model saved with users=False has none, and says so.
    summary = model.summary()
    scores = None if test is None else evaluate(model, test, repeats=repeats)
    labels, title_notes = _labels(model, titles)
    with plots.style():
        parts = [
            sections.data(model, summary, ratings),
            sections.convergence(model, summary),
            sections.learned(model, summary),
            verdicts.accuracy(model, scores),
            verdicts.intervals(model, scores),
            verdicts.lists(model, scores),
            sections.terms(summary),
            item_map.meaning(model, summary, labels),
        ]
    page = _TEMPLATES.get_template("page.html").render(
        name=name and printable(name),
        checksum=model.checksum,
        method=model.method,
        summary=summary,
        test=scores and f"{counted(scores.ratings, 'rating' if model.has_ratings else 'interaction')}{_origin(test)}",
        notes=[*(scores.doubts if scores else ()), *summary.notes, *title_notes],
        sections=parts,
        version=__version__,
    )
    return Report(page)


def _labels(model: Model, source: object) -> tuple[pl.Series, list[str]]:
    """Return each item's title or else its id, and a note for the page if no item has a title."""
    items = model.items["item"]
    if source is None:
        return items.cast(pl.String), []
    table = read_titles(source)
    notes = []
    if not model.knows_items(table["item"]).any():
        notes.append(
            f"no id in the titles is an item of the model: they have {quoted(table['item'][0])} where the model "
            f"has {quoted(items[0])}. Check the file, and which of its columns holds the ids"
        )
        warn(notes[0])
    return Titles(table).labels(items), notes


def _origin(test: object) -> str:
    """Return " from NAME" if the test ratings came from a file. The page may be shared, so its folders are left out."""
    source = test.source.name if isinstance(test, Ratings) and test.source.format else test
    return f" from {printable(Path(source).name)}" if isinstance(source, str | os.PathLike) else ""
