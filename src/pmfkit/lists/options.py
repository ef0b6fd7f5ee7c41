"""The options of a list, which `Model.recommend` describes."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pmfkit import checks
from pmfkit.errors import PmfkitError

Order = Literal["relevance", "rating"]


@dataclass(frozen=True, kw_only=True)
class ListOptions:
    by: Order = "relevance"
    candidates: object = None
    exclude: object = None
    explore: bool | int = False
    recency: bool = True
    novelty: float = 0.0
    repeats: bool = False
    reasons: int = 0

    @classmethod
    def of(cls, asker: str, given: Mapping[str, Any]) -> ListOptions:
        """Build the options from the keywords that were given to the function `asker`, refusing unknown ones."""
        checks.known_keywords(asker, given, _NAMES)
        return cls(**given)

    def __post_init__(self) -> None:
        checks.choice("by", self.by, ("relevance", "rating"))
        checks.choice("recency", self.recency, (True, False))
        checks.choice("repeats", self.repeats, (True, False))
        checks.whole_number("reasons", self.reasons, 0)
        if not isinstance(self.explore, bool):
            checks.whole_number("explore", self.explore, 0)
        if not 0 <= (novelty := checks.number("novelty", self.novelty)) <= 1:
            raise PmfkitError(f"novelty must be from 0 to 1, not {novelty:g}")
        object.__setattr__(self, "novelty", novelty)
        if self.by == "rating" and (self.novelty or self.reasons):
            raise PmfkitError(
                "novelty and reasons need by='relevance': explain gives the reasons for a predicted rating"
            )


_NAMES = [field.name for field in dataclasses.fields(ListOptions)]
