"""What requests and answers look like, and the limits on them."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, TypeAdapter, WrapValidator

from pmfkit.io.cells import is_bound

MAX_BODY_BYTES = 1 << 20
MAX_BATCH = 10_000
MAX_N = 1_000
MAX_RATINGS = 2_000
MAX_REASONS = 10
MAX_N_WITH_REASONS = 100
MAX_TEXT = 1_000
MAX_TIME_TEXT = 50

_SMALL_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


def _id(value: object) -> int | str:
    """Validate an id, and return it as a number if it reads as one. The library takes 7 for "7", and is faster so."""
    if type(value) not in (int, str):  # A float may have lost digits on its way here.
        raise ValueError("an id must be text or a whole number")
    text = str(value)
    if not 0 < len(text) <= MAX_TEXT:
        raise ValueError(f"an id must have from 1 to {MAX_TEXT:,} characters")
    return int(text) if _SMALL_INTEGER.fullmatch(text) else _encodable(text)


def _time(value: object) -> object:
    """Check that a time is a number or short text. The library parses it."""
    if type(value) not in (int, float, str) or len(str(value)) > MAX_TIME_TEXT:
        raise ValueError("a time must be a number or a date, as in 2024-01-31T12:00:00Z")
    return _encodable(value) if isinstance(value, str) else value


def _rating(value: object, as_number: Callable[[object], float]) -> object:
    """Validate a rating as a number, unless it is a bound such as "<0.4". The library parses that."""
    return _encodable(str(value)) if is_bound(value) else as_number(value)


def _encodable(text: str) -> str:
    """Escape lone surrogates, which JSON allows and UTF-8 cannot hold."""
    return text.encode(errors="backslashreplace").decode()


def _as_list(value: object) -> object:
    return value if isinstance(value, list) else [value]


Rating = Annotated[float, WrapValidator(_rating, json_schema_input_type=float | str)]
Time = Annotated[Any, PlainValidator(_time, json_schema_input_type=str | float)]
Id = Annotated[Any, PlainValidator(_id, json_schema_input_type=str | int)]
IdList = Annotated[list[Id], Field(max_length=MAX_BATCH)]
Count = Annotated[int, Field(ge=1, le=MAX_N, description="The length of the list.")]
Level = Annotated[float, Field(gt=0, lt=1, description="The probability that an interval holds the rating.")]
Recency = Annotated[bool, Field(description="If the ratings have times, rank what the user will interact with next.")]
Novelty = Annotated[float, Field(ge=0, le=1, description="How far to trade popularity for personal taste.")]
Order = Literal["relevance", "rating"]


class RequestFields(BaseModel):
    """The base of every request's schema. Unknown fields, NaN and infinities are refused."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Body(RequestFields):
    """The base of every JSON body. Unlike a query string, JSON has types, so `true` is not 1."""

    model_config = ConfigDict(strict=True)


class ListOptions(RequestFields):
    n: Count = 10
    by: Order = "relevance"
    recency: Recency = True
    novelty: Novelty = 0.0
    repeats: bool = Field(default=False, description="Allow the items that the user already has.")
    reasons: int = Field(0, ge=0, le=MAX_REASONS, description="How many of the user's liked items to give for each.")

    @property
    def options(self) -> dict[str, Any]:
        """The list's options, as keywords for `Model.recommend`."""
        return {name: getattr(self, name) for name in _LIST_OPTIONS}

    @property
    def size(self) -> int:
        """The cost, as the length of a plain list. Reasons weigh each entry against each of the user's items."""
        return self.n * (10 if self.reasons else 1)


_LIST_OPTIONS = tuple(ListOptions.model_fields)


class UserQuery(ListOptions):
    user: Id


class SimilarQuery(RequestFields):
    item: Id
    n: Count = 10


class SearchQuery(RequestFields):
    q: str = Field("", max_length=200, description="Words of a title. Blank gives the most rated items.")
    n: Count = 10


class PairsBody(Body):
    users: IdList = Field(description="As many as `items`, or one that goes with them all.")
    items: IdList


class PredictBody(PairsBody):
    level: Level = 0.9
    noise: bool = Field(default=True, description="False gives the interval of the rating's underlying mean.")
    times: Annotated[list[Time], BeforeValidator(_as_list, json_schema_input_type=list[Time] | Time)] | None = Field(
        default=None,
        max_length=MAX_BATCH,
        description="When each rating, or all of them, would be given: numbers or ISO 8601. Null is now.",
    )


class ScoreBody(PairsBody):
    recency: Recency = True
    novelty: Novelty = 0.0


class LimitsBody(Body):
    """Items to choose among or to leave out. They must be lists, since the library may take bare text for a path."""

    candidates: IdList | None = Field(default=None, description="Choose only among these items.")
    exclude: IdList | None = Field(default=None, description="Never list these.")

    @property
    def limits(self) -> dict[str, Any]:
        """The candidates and exclusions, as keywords for `Model.recommend`."""
        return {"candidates": self.candidates, "exclude": self.exclude}


class SimilarBody(SimilarQuery, LimitsBody):
    model_config = Body.model_config


class UserBody(ListOptions, LimitsBody):
    user: Id


class Rated(Body):
    item: Id
    rating: Rating


_BY_ITEM = Annotated[dict[Id, Rating], Field(max_length=MAX_RATINGS)]
_IN_ORDER = Annotated[list[Rated], Field(max_length=MAX_RATINGS)]
_INTERACTIONS = Annotated[list[Id], Field(max_length=MAX_RATINGS)]
_FORMS = [TypeAdapter[Any](form, config=Body.model_config) for form in (_BY_ITEM, _IN_ORDER, _INTERACTIONS)]


def _ratings(given: object) -> dict[int | str, float] | list[int | str]:
    """Validate a visitor's ratings, and return them as a dict with the latest last, or as a list of bare items.

    The form is settled first, so that a refusal speaks of the one that was sent. Of an item's repeated ratings, the
    last counts.
    """
    by_item, in_order, interactions = (form.validate_python for form in _FORMS)
    if not isinstance(given, list):
        return by_item(given)
    if given and not isinstance(given[0], dict):
        return interactions(given)
    latest_first: dict[int | str, float] = {}
    for rated in reversed(in_order(given)):
        latest_first.setdefault(rated.item, rated.rating)
    return dict(reversed(latest_first.items()))


class VisitorBody(ListOptions, LimitsBody):
    ratings: Annotated[Any, PlainValidator(_ratings, json_schema_input_type=_BY_ITEM | _IN_ORDER | _INTERACTIONS)] = (
        Field(
            description="The latest last. JavaScript sorts an object's numeric keys, so from there send a list. "
            'A rating may be a bound, such as "<0.4". '
            "A model with no ratings takes counts, or a list of the items that the visitor interacted with.",
        )
    )
    level: Level = 0.9
    explain: int = Field(0, ge=0, le=MAX_REASONS, description="How many of the ratings behind each prediction to list.")


class Item(BaseModel):
    """Ids in answers are always text, since JavaScript rounds whole numbers beyond 2⁵³."""

    item: str
    title: str | None = None


class Interval(BaseModel):
    prediction: float
    std: float
    low: float
    high: float


class Pair(Item):
    user: str
    known_user: bool
    known_item: bool


class Prediction(Pair, Interval):
    pass


class Score(Pair):
    score: float


class Recommendation(Item):
    position: int
    score: float
    prediction: float | None = None
    reasons: list[str] = Field([], description="The user's liked items that raised the score most, best first.")
    reason_titles: list[str] = Field([], description="An item with no title goes by its id.")


class Reason(BaseModel):
    """A rating and its effect on the prediction. For a model with no ratings, an interaction and its similarity."""

    rated_item: str
    rated_title: str | None = None
    rating: float | None = None
    effect: float | None = None
    similarity: float | None = None


class VisitorRecommendation(Recommendation):
    std: float | None = None
    low: float | None = None
    high: float | None = None
    because: list[Reason] = []


class Neighbor(BaseModel):
    position: int
    neighbor: str
    neighbor_title: str | None = None
    similarity: float
    support: int | None = Field(description="How many users have both items. Null if the model holds no users.")


class Match(Item):
    ratings: int


class Predictions(BaseModel):
    predictions: list[Prediction]


class Scores(BaseModel):
    scores: list[Score]


class Recommendations(BaseModel):
    known_user: bool
    items: list[Recommendation]


class VisitorRecommendations(BaseModel):
    unknown_items: list[str]
    items: list[VisitorRecommendation]


class Neighbors(BaseModel):
    items: list[Neighbor]


class Matches(BaseModel):
    items: list[Match]


class Health(BaseModel):
    status: Literal["ready"] = "ready"
    generation: int = Field(description="1 for the first model, and one more for each that has replaced it.")
    stale: bool = Field(description="Whether the latest change to the files was refused.")


class Info(BaseModel):
    method: str
    ratings: int
    users: int
    items: int
    has_ratings: bool
    has_recency: bool = Field(description="Whether `recency` makes a difference.")
    choices: list[float] = Field(description="A few ratings, ascending, that span most of the data.")
    mean_rating: float | None = Field(description="A rating of at least this counts as liking the item.")
    checksum: str | None = Field(description="That of the model's file. Null for a model that was not loaded from one.")
    fitted_at: str | None = Field(description="In ISO 8601. Null if the file does not say.")
    version: str = Field(description="Of the pmfkit that is serving.")


class Problem(BaseModel):
    error: str
    field: str | None = None
