"""Matplotlib figures as inline SVG, whose text stays text."""

import contextlib
import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from xml.dom import minidom

import matplotlib.style
import numpy as np
import polars as pl
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import Formatter, MaxNLocator, NullFormatter, PercentFormatter
from matplotlib.transforms import BboxBase

from pmfkit.report.numbers import figure, plain

BLUE, GREY, ORANGE, INK = "#1f63b5", "#aab3bf", "#d9822b", "#1c2430"

_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "pmfkit",
    "text.parse_math": False,
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana"],  # Equally wide, so labels keep their distance on any machine.
    "text.color": INK,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    **dict.fromkeys(["axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"], "#5a6573"),
    **dict.fromkeys(["xtick.color", "ytick.color"], GREY),
    "legend.edgecolor": "none",
}
_FEWEST_SLOTS = 5  # Fewer bars keep the width that this many have.
_MOST_LEVELS = 21  # Ratings with more distinct values than this are binned.
_BINS = 30
_AXIS_CHARACTERS = 36  # How much text fits along an x axis.
_SKEWED = 20  # From the median to the top: on a linear axis, half of the ratings would then be in two bins.


class _Ticks(Formatter):
    def __call__(self, x: float, pos: int | None = None) -> str:
        return plain(x)

    def format_ticks(self, values: list[float]) -> list[str]:
        """Format an axis's ticks. One that is off zero only by a rounding error is written as 0."""
        step = np.abs(np.diff(values)).min() if len(values) > 1 else 0
        return [self(value if abs(value) > 1e-9 * step else 0) for value in values]


@contextlib.contextmanager
def style() -> Iterator[None]:
    """Draw in the report's style within this context, whatever a notebook has set."""
    with matplotlib.style.context(_STYLE, after_reset=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")  # The browser draws text.
        yield


def histogram(values: np.ndarray, levels: Sequence[float] | None) -> Markup:
    """Plot the distribution of the ratings, on a log axis if they are skewed.

    The label counts any that are left out.
    """
    if levels is not None and len(levels) <= _MOST_LEVELS:
        return _levels(values, levels)
    values = values.astype(np.float64)
    low, high = np.quantile(values, [0.01, 0.99], method="nearest")
    is_skewed = values.min() >= 0 and high > _SKEWED * np.median(values[values > 0])
    if is_skewed:
        shown = values[values > 0]
    else:
        reach = high - low or np.inf
        shown = values[(values >= low - reach) & (values <= high + reach)]
    label = "rating"
    if len(shown) < len(values):
        label += f" ({len(values) - len(shown):,} {'at 0' if is_skewed else 'far out'} not shown)"
    axes = _axes("The ratings", label, "ratings")
    spacing = np.geomspace if is_skewed else np.linspace
    edges = spacing(shown.min(), shown.max(), _BINS + 1)
    if is_skewed:
        axes.set_xscale("log")
        axes.xaxis.set(major_formatter=_Ticks(), minor_formatter=NullFormatter())
        axes.locator_params("x", numticks=4)
    elif (shown == shown.round()).all():  # Bins that held unequally many whole numbers would look like a comb.
        width = np.ceil(edges[1] - edges[0])
        edges = np.arange(edges[0] - 0.5, edges[-1] + width, width)
    axes.stairs(*np.histogram(shown, edges), fill=True, color=BLUE)
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    return _svg(axes)


def _levels(values: np.ndarray, levels: Sequence[float]) -> Markup:
    """Plot a bar for each value that the ratings take, evenly spaced, so that a far one squeezes no others."""
    axes = _axes("The ratings", "rating", "ratings")
    names = list(map(plain, levels))
    _bars(axes, np.array([np.count_nonzero(values == level) for level in levels]))
    characters = len(names) * (2 + max(map(len, names)))
    step = 1 + characters // _AXIS_CHARACTERS
    axes.set_xticks(range(len(names))[::-step], names[::-step])
    return _svg(axes)


def long_tail(counts: np.ndarray, side: str, noun: str) -> Markup:
    """Plot a histogram of how many ratings each user or item has, in which each bar spans a doubling."""
    axes = _axes(f"{noun.capitalize()}s per {side}", f"{noun}s", f"{side}s")
    heights = np.bincount(np.log2(counts).astype(int), minlength=_FEWEST_SLOTS)
    _bars(axes, heights)
    powers = np.arange(0, len(heights) + 1, 1 + len(heights) // 6)
    axes.set_xticks(powers - 0.5, [plain(2.0**power, 3) for power in powers])
    return _svg(axes)


def trace(title: str, history: pl.DataFrame, column: str, unit: str, is_share: bool) -> Markup:
    """Plot a column of the training history, with a line for each stage, since stages measure different things."""
    axes = _axes(title, unit)
    stages = history["stage"].unique(maintain_order=True).to_list()[::-1]
    colors = dict(zip(stages, [BLUE, ORANGE, GREY, INK, INK], strict=False))
    for (stage,), part in history.filter(pl.col(column).is_finite()).group_by("stage", maintain_order=True):
        axes.plot(part["sweep"], part[column], color=colors[stage], label=stage, marker="o" * (len(part) < 3))
    if is_share:
        axes.yaxis.set_major_formatter(lambda value, _: f"{plain(round(100 * value, 9))}%")
        axes.set_ylim(bottom=min(0, *axes.get_ylim()))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    axes.legend()
    return _svg(axes)


def spectrum(strengths: Sequence[float], used: int) -> Markup:
    """Plot each dimension's strength, with the first `used` set apart from those that are lost in the noise."""
    axes = _axes("Strength of each dimension", "dimension", "std that it adds to a score")
    places = np.arange(1, len(strengths) + 1)
    for part, color, label in (slice(used), BLUE, "in use"), (slice(used, None), GREY, "lost in the noise"):
        if len(places[part]):
            axes.bar(places[part], strengths[part], color=color, label=label)
    axes.set(xlim=(0.3, max(len(places), _FEWEST_SLOTS) + 0.7), ylim=(0, 1.35 * max(strengths) or 1))
    axes.set_xticks(places[:: 1 + len(places) // 9])
    axes.legend(loc="upper right")
    return _svg(axes)


def comparison(title: str, values: Mapping[str, float | None], own: int = 1) -> Markup:
    """Plot named values as bars. The first `own` are the model's and the rest baselines. A None is left out."""
    axes = _axes(title)
    known = {name: value for name, value in values.items() if value is not None}
    colors = [BLUE] * own + [GREY] * len(known)
    bars = axes.barh(range(len(known)), list(known.values()), 0.6, color=colors, tick_label=list(known))
    axes.bar_label(bars, fmt=figure, padding=3)
    axes.set(xticks=[], xlim=(0, 1.45 * max(known.values()) or 1), ylim=(max(len(known), 3) - 0.5, -0.5))
    axes.spines["bottom"].set_visible(False)
    return _svg(axes)


def errors_by_activity(table: pl.DataFrame, side: str) -> Markup:
    """Plot the RMSE of the model and of biases alone, by how many training ratings the user or item has."""
    axes = _by_activity("RMSE", table, side)
    for column, color, label in ("bias_rmse", GREY, "biases alone"), ("rmse", BLUE, "this model"):
        axes.plot(table[column].to_numpy(), "o-", color=color, label=label, markersize=4)
    axes.legend(reverse=True)
    return _svg(axes)


def coverage_by_activity(table: pl.DataFrame, side: str, level: float) -> Markup:
    """Plot the intervals' coverage against their `level`, by how many training ratings the user or item has."""
    axes = _by_activity("Coverage", table, side)
    axes.axhline(level, color=GREY, linestyle="--", label="promised")
    held = table["coverage"].to_numpy()
    two_errors = 2 * np.sqrt(level * (1 - level) / table["ratings"].to_numpy())
    axes.errorbar(range(len(held)), held, two_errors, fmt="o", color=BLUE, markersize=4, label="held, ± 2 s.e.")
    axes.set_ylim(max(min(held.min() - 0.15, 0.7), -0.02), 1.02)
    axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
    axes.legend(loc="lower right")
    return _svg(axes)


def calibration(table: pl.DataFrame) -> Markup:
    """Plot the share of test ratings inside the intervals, against the intervals' level."""
    axes = _axes("Promised and held", "the interval's level", "ratings inside it")
    axes.plot([0.45, 1], [0.45, 1], color=GREY, linestyle="--", label="honest")
    axes.plot(table["level"], table["coverage"], "o-", color=BLUE, markersize=4, label="this model")
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_formatter(PercentFormatter(1, 0))
    axes.legend(reverse=True)
    return _svg(axes)


def item_map(
    places: np.ndarray,
    counts: np.ndarray,
    labels: list[str],
    tooltips: list[str],
    axis_names: tuple[str, str],
    size: tuple[float, float],
) -> Markup:
    """Plot items as dots that grow with their counts, and label them in the order given wherever there is room."""
    axes = _axes("Map of the items", *axis_names, size)
    axes.margins(0.08)
    x, y = places.T
    dots = axes.scatter(x, y, s=10 + 30 * np.sqrt(counts / counts.max()), linewidths=0, color=BLUE, gid="items")
    whole = _figure_of(axes)
    FigureCanvasAgg(whole).draw()  # This fixes the layout, so that the labels can be measured.
    whole.set_layout_engine("none")
    taken: list[BboxBase] = []
    named = np.zeros(len(labels), bool)
    for index, (place, label) in enumerate(zip(places, labels, strict=True)):
        text = axes.annotate(label, place, (0, 4), textcoords="offset points", ha="center", va="bottom")
        box = text.get_window_extent()
        # A label that sticks out at either side is moved back in, by this many pixels.
        nudge = max(axes.bbox.x0 - box.x0, 0) + min(axes.bbox.x1 - box.x1, 0)
        text.set_x(nudge * 72 / whole.dpi)
        box = box.translated(nudge, 0)
        named[index] = box.width <= axes.bbox.width and not box.padded(9).count_overlaps(taken)
        if named[index]:
            taken.append(box)
        else:
            text.remove()
    dots.set_alpha(np.where(named, 1, 0.17).tolist())
    return _svg(axes, tooltips)


def _axes(title: str, x: str = "", y: str = "", size: tuple[float, float] = (3.4, 2.5)) -> Axes:
    """Make a new figure with one pair of axes, labelled `x` and `y`. `size` is in inches."""
    axes = Figure(size, layout="constrained").add_subplot(xlabel=x, ylabel=y, label=title)
    _figure_of(axes).suptitle(title, x=0.01, ha="left", size=10, weight="bold")
    axes.xaxis.set(major_formatter=_Ticks(), major_locator=MaxNLocator(4, steps=[1, 2, 5, 10]))
    axes.yaxis.set(major_formatter=_Ticks(), major_locator=MaxNLocator(5, steps=[1, 2, 5, 10]))
    return axes


def _figure_of(axes: Axes) -> Figure:
    assert isinstance(axes.figure, Figure)
    return axes.figure


def _bars(axes: Axes, counts: np.ndarray) -> None:
    """Draw a bar for each count, at 0, 1, 2 and so on."""
    axes.bar(range(len(counts)), counts, 0.8, color=BLUE)
    spare = max(_FEWEST_SLOTS - len(counts), 0) / 2 + 0.6
    axes.set_xlim(-spare, len(counts) - 1 + spare)
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True))


def _by_activity(name: str, table: pl.DataFrame, side: str) -> Axes:
    """Make axes with a tick for each of the table's bands of training ratings."""
    axes = _axes(f"{name}, by {side} activity", f"the {side}'s training ratings")
    axes.set_xticks(range(len(table)), table["training_ratings"], rotation=40, rotation_mode="xtick")
    axes.set_xlim(-0.5, len(table) - 0.5)
    return axes


def _svg(axes: Axes, tooltips: Sequence[str] = ()) -> Markup:
    """Render the axes' figure as inline SVG. `tooltips` has one text for each dot of an item map."""
    metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    buffer = io.BytesIO()
    _figure_of(axes).savefig(buffer, format="svg", metadata=metadata)
    document = minidom.parseString(buffer.getvalue())
    root = document.getElementsByTagName("svg")[0]
    root.setAttribute("role", "img")
    root.setAttribute("aria-label", str(axes.get_label()))
    for group in root.getElementsByTagName("g"):
        if group.getAttribute("id") == "items":
            dots = [node for node in group.childNodes if node.nodeName in ("path", "g")]
            for dot, tooltip in zip(dots, tooltips, strict=True):
                dot.appendChild(document.createElement("title")).appendChild(document.createTextNode(tooltip))
        if group.hasAttribute("id"):  # Every figure has the same ones.
            group.removeAttribute("id")
    return Markup(root.toxml())
