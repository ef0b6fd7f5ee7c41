"""What the page is made of."""

from dataclasses import dataclass, field


@dataclass
class Section:
    """One part of the page: a question, its answer in prose, and the figures and plots that support it."""

    question: str
    answer: str
    figures: dict[str, str] = field(default_factory=dict)
    plots: list[str] = field(default_factory=list)
    maps: dict[str, str] = field(default_factory=dict)
    """The map of the items, drawn once for each range of window widths."""
    ends: list[tuple[list[str], list[str]]] = field(default_factory=list)
    """The items at the low and the high end of each direction."""
