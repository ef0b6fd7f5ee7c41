"""The map of the items. A fit's own axes are arbitrary, since any rotation of the factors predicts the same."""

import numpy as np
import polars as pl

from pmfkit import Model, Summary
from pmfkit.report import labels, plots
from pmfkit.report.section import Section

_MOST_ITEMS = 300
_MOST_DIRECTIONS = 4
_ITEMS_PER_END = 4
# In inches. Text scales with its plot, so each range of window widths has a map of about its own size.
_SIZES = {"wide": (10.2, 6.0), "medium": (6.4, 5.6), "narrow": (3.3, 5.0)}


def meaning(model: Model, summary: Summary, titles: pl.Series) -> Section:
    """Make the section that maps the most popular items, and names those at the ends of each direction of taste."""
    question = "What do the dimensions mean?"
    counts = model.items["ratings"].to_numpy()
    items = np.argsort(-counts, kind="stable")[:_MOST_ITEMS]
    count = min(summary.effective_rank if model.has_ratings else summary.rank, _MOST_DIRECTIONS, len(items) - 1)
    if count < 1:
        cause = "there is only one item" if len(items) < 2 else "no dimension stands above the noise"
        return Section(question, f"Nothing yet: {cause}, so there is no map to draw.")
    coordinates = item_coordinates(model, items, count)
    names = labels.distinct(titles.gather(items), model.items["item"].gather(items))
    per_end = min(_ITEMS_PER_END, len(items) // 2)
    ends = []
    for order in coordinates.argsort(axis=0).T:
        lowest, highest = order[:per_end], order[::-1][:per_end]
        ends.append(([names[i] for i in lowest], [names[i] for i in highest]))
    # With only one direction, popularity is the second axis.
    plane = np.column_stack([coordinates, counts[items]])[:, :2]
    short = labels.shortened(names)
    count_name = "the item's ratings" if model.has_ratings else "the item's interactions"
    axes = "direction 1", "direction 2" if count > 1 else count_name
    mapped = f"all {len(items)} items" if len(items) == len(counts) else f"the {len(items)} most popular items"
    directions = "directions" if count > 1 else "direction"
    answer = (
        f"Here are {mapped}, along the {directions} in which the model's users differ most. "
        f"Items at one end tend to be {'rated alike' if model.has_ratings else 'chosen'} by the same people."
    )
    maps = {width: plots.item_map(plane, counts[items], short, names, axes, size) for width, size in _SIZES.items()}
    return Section(question, answer, maps=dict(maps), ends=ends)


def item_coordinates(model: Model, items: np.ndarray, count: int) -> np.ndarray:
    """Return the items' coordinates, (items, count), along the `count` directions in which tastes differ most.

    A coordinate is how much higher the item scores for a user one standard deviation along that direction.
    """
    users, factors = (
        table.select("^factor_.*$").to_numpy(writable=True) for table in (model.user_factors, model.item_factors[items])
    )
    if not model.has_ratings:  # Otherwise the first direction is mere popularity.
        factors /= np.linalg.norm(factors, axis=1, keepdims=True).clip(1e-30)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(users, rowvar=False, bias=True)))
    effects = factors @ axes * np.sqrt(variances.clip(0))
    effects -= effects.mean(axis=0)
    _, _, directions = np.linalg.svd(effects, full_matrices=False)
    coordinates = effects @ directions[:count].T
    return coordinates * np.where(coordinates[0] < 0, -1, 1)  # So that a refit does not mirror the map.
