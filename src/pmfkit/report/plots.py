"""Matplotlib figures as inline SVG, whose text stays text."""

import contextlib
import io
import re
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from typing import Any
from xml.dom import minidom

import matplotlib.style
import numpy as np
import polars as pl
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, NullFormatter, PercentFormatter

BLUE, GREY, ORANGE, INK = "#1f63b5", "#aab3bf", "#d9822b", "#1c2430"

_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "pmfkit",
    "text.parse_math": False,
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana"],  # Equally wide, so labels keep their distance on any machine.
    "text.color": INK,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    **dict.fromkeys(["axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"], "#5a6573"),
    **dict.fromkeys(["xtick.color", "ytick.color"], GREY),
    "legend.frameon": False,
}
_COUNTS = EngFormatter(sep="")


@contextlib.contextmanager
def style() -> Iterator[None]:
    """Ours, whatever a notebook has set."""
    with matplotlib.style.context(_STYLE, after_reset=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")  # The browser draws text.
        yield


def histogram(title: str, values: np.ndarray, levels: np.ndarray | None) -> Markup:
    axes = _axes(title, "rating", "ratings")
    if levels is not None and len(levels) <= 30:
        gap = np.diff(levels).min() if len(levels) > 1 else 1
        counts = np.histogram(values, np.append(levels - gap / 2, levels[-1] + gap / 2))[0]
        axes.bar(levels, counts, 0.8 * gap, color=BLUE)
    else:
        axes.stairs(*np.histogram(values.astype(np.float64), 40), fill=True, color=BLUE)
    axes.yaxis.set_major_formatter(_COUNTS)
    return _svg(axes)


def long_tail(counts: np.ndarray, side: str, noun: str) -> Markup:
    axes = _axes(f"{noun.capitalize()}s per {side}", f"{noun}s", f"{side}s")
    counts = counts[counts > 0]
    edges = 2.0 ** np.arange(int(np.log2(counts.min())), int(np.log2(counts.max())) + 2)
    axes.bar(edges[:-1] * 1.07, np.histogram(counts, edges)[0], edges[:-1] * 0.8, align="edge", color=BLUE)
    axes.set_xscale("log")
    axes.xaxis.set(major_formatter=_COUNTS, minor_formatter=NullFormatter())
    axes.yaxis.set(major_formatter=_COUNTS, major_locator=MaxNLocator(5, integer=True))
    return _svg(axes)


def trace(title: str, history: pl.DataFrame, column: str, unit: str) -> Markup:
    """A line for each stage, since the stages measure different things."""
    axes = _axes(title, unit)
    stages = history["stage"].unique(maintain_order=True).to_list()[::-1]
    colors = dict(zip(stages, [BLUE, ORANGE, GREY, INK, INK], strict=False))
    for (stage,), part in history.filter(pl.col(column).is_finite()).group_by("stage", maintain_order=True):
        axes.plot(part["sweep"], part[column], color=colors[stage], label=stage, marker="o" * (len(part) < 3))
    if column == "monte_carlo_error":
        axes.yaxis.set_major_formatter("{x:.2%}")
        axes.set_ylim(bottom=0)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.legend()
    return _svg(axes)


def spectrum(strengths: Sequence[float], used: int) -> Markup:
    axes = _axes("Strength of each dimension", "dimension", "std that it adds to a score")
    places = np.arange(1, len(strengths) + 1)
    for part, color, label in (slice(used), BLUE, "in use"), (slice(used, None), GREY, "lost in the noise"):
        if len(places[part]):
            axes.bar(places[part], strengths[part], color=color, label=label)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend()
    return _svg(axes)


def comparison(title: str, values: dict[str, Any]) -> Markup:
    """The first is the model's."""
    axes = _axes(title)
    bars = axes.barh(list(values), list(values.values()), 0.6, color=[BLUE] + [GREY] * len(values))
    axes.bar_label(bars, fmt="{:#.3g}", padding=3)
    axes.invert_yaxis()
    axes.set(xticks=[], xmargin=0.25)
    axes.spines["bottom"].set_visible(False)
    return _svg(axes)


def errors_by_activity(table: pl.DataFrame, side: str) -> Markup:
    axes = _by_activity(f"RMSE, by {side} activity", side)
    for column, color, label in ("bias_rmse", GREY, "biases alone"), ("rmse", BLUE, "this model"):
        axes.plot(table["training_ratings"].to_list(), table[column], "o-", color=color, label=label, markersize=4)
    axes.legend(reverse=True)
    return _svg(axes)


def coverage_by_activity(table: pl.DataFrame, side: str, level: float) -> Markup:
    axes = _by_activity(f"Coverage, by {side} activity", side)
    axes.axhline(level, color=GREY, linestyle="--", label="promised")
    chance = 2 * np.sqrt(level * (1 - level) / table["ratings"].to_numpy())
    bands, held = table["training_ratings"].to_list(), table["coverage"].to_numpy()
    axes.errorbar(bands, held, chance, fmt="o", color=BLUE, markersize=4, label="held, ± 2 s.e.")
    axes.set_ylim(max(min(held.min() - 0.05, 0.7), 0), 1.01)
    axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
    axes.legend(loc="lower right")
    return _svg(axes)


def calibration(table: pl.DataFrame) -> Markup:
    axes = _axes("Promised and held", "the interval's level", "ratings inside it")
    axes.plot([0.45, 1], [0.45, 1], color=GREY, linestyle="--", label="honest")
    axes.plot(table["level"], table["coverage"], "o-", color=BLUE, markersize=4, label="this model")
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_formatter(PercentFormatter(1, 0))
    axes.legend(reverse=True)
    return _svg(axes)


def item_map(places: np.ndarray, labels: list[str], names: list[str], size: tuple[float, float]) -> Markup:
    """Items come most rated first, and are named in that order wherever a name has room. All have a tooltip."""
    axes = _axes("Map of the items", names[0], names[1], size)
    axes.margins(0.06)
    axes.locator_params(nbins=6)
    x, y = places.T
    dots = axes.scatter(x, y, s=np.linspace(6, 3.5, len(places)) ** 2, linewidths=0, color=BLUE, gid="items")
    figure: Any = axes.figure
    FigureCanvasAgg(figure).draw()
    figure.set_layout_engine("none")
    taken: list[Any] = []
    named = np.zeros(len(labels), bool)
    for index, (place, label) in enumerate(zip(places, labels, strict=True)):
        short = re.sub(r"(?<=\S) \(.*\)$", "", label)
        short = short if len(short) <= 30 else textwrap.wrap(short, 29)[0] + "…"
        text = axes.annotate(short, place, (0, 4), textcoords="offset points", ha="center", size=8, va="bottom")
        box = text.get_window_extent()
        named[index] = box.x0 >= axes.bbox.x0 and box.x1 <= axes.bbox.x1 and not box.padded(9).count_overlaps(taken)
        if named[index]:
            taken.append(box)
        else:
            text.remove()
    dots.set_alpha(np.where(named, 1, 0.17).tolist())
    return _svg(axes, labels)


def _axes(title: str, x: str = "", y: str = "", size: tuple[float, float] = (3.5, 2.5)) -> Axes:
    return Figure(size, layout="constrained").add_subplot(title=title, xlabel=x, ylabel=y)


def _by_activity(title: str, side: str) -> Axes:
    axes = _axes(title, f"the {side}'s training ratings")
    axes.tick_params("x", labelsize=8, labelrotation=40, labelrotation_mode="xtick")
    return axes


def _svg(axes: Axes, tooltips: Sequence[str] = ()) -> Markup:
    figure: Any = axes.figure
    figure.savefig(buffer := io.BytesIO(), format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    document = minidom.parseString(buffer.getvalue())
    root: Any = document.documentElement
    root.setAttribute("role", "img")
    root.setAttribute("aria-label", axes.get_title("left"))
    for group in root.getElementsByTagName("g"):
        if group.getAttribute("id") == "items":
            dots = [node for node in group.childNodes if node.nodeName in ("path", "g")]
            for dot, tooltip in zip(dots, tooltips, strict=True):
                dot.appendChild(document.createElement("title")).appendChild(document.createTextNode(tooltip))
        if group.hasAttribute("id"):  # Every figure has the same ones.
            group.removeAttribute("id")
    return Markup(root.toxml())
