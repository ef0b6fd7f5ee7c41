"""What people call the columns of a ratings table."""

import functools
import re
import unicodedata

_SUBJECTS = {
    "user": "customer cust member reviewer person viewer client visitor account player student reader "
    "listener rater critic respondent participant subject profile u "
    "usuario utilisateur benutzer nutzer kunde",
    "item": "movie film product book song track artist album wine beer anime game business restaurant hotel "
    "article joke recipe show video course app place i produkt produit producto artikel pelicula",
}
_ID_WORDS = ("id", "ids", "idx", "index", "key", "no", "nr", "number", "code", "uuid")
# For each role, groups of names from the surest to the least sure. `closeness` is twice a group's position.
_WHOLE_NAMES = {
    "user": ["", "uid", "", "session sessionid email row"],
    "item": ["", "iid asin isbn sku parentasin stockcode", "", "title col column"],
    "rating": [
        "rating ratings",
        "stars star score overall rate grade bewertung valoracion calificacion",
        "value val label preference liked like relevance note nota mark r",
    ],
    "count": [],
    "time": ["timestamp time ts datetime", "date datum fecha"],
    "weight": ["weight weights sampleweight"],
    "title": ["title", "name label"],
}
_LAST_WORDS = {"rating": ("rating", "stars", "score"), "title": ("title", "name")}
_QUANTITY = "quantity|qty|units|purchases"
_COUNT = re.compile(
    rf"(n|num|numberof|total|order|item|product)?({_QUANTITY}|plays|listens|clicks|views|visits|streams|hours|minutes)"
    r"(played|watched|listened|sold|ordered|bought|purchased)?"
    r"|(play|listen|click|view|visit|stream|watch|purchase|order|event|interaction)?(counts?|cnt)"
    r"|(play|watch|listen|dwell)time|times(played|watched|bought|purchased)"
)
EVENT_TIME_WORDS = ({"review", "rating", "rated", "event", "order", "created"}, {"unix", "epoch", "timestamp"})
"""Of several times in a row, these words pick out the rating's own, and then its plainest spelling."""
_AGGREGATES = {"avg", "average", "mean", "num", "total", "min", "max", "has", "predicted"}
_DESCRIPTIONS = {
    "title",
    "name",
    "event",
    "type",
    "action",
    "genre",
    "genres",
    "tag",
    "comment",
    "text",
    "url",
}
_ATTRIBUTES = re.compile(r"(.*your)?(age|gender|sex|zip|zipcode|postcode|income|occupation|birthyear|category|cluster)")
_ABOUT_ROW = re.compile(r"total|sum|average|avg|mean|count|id|year|timestamp|date|time")
_NOT_TITLES = re.compile(r"genres?|tags?|url|link|image|author|director|country|language|type|brand")
_MEASURES = {
    "price",
    "year",
    "age",
    "position",
    "rank",
    "vintage",
    "month",
    "week",
    "day",
    "hour",
    "step",
    "order",
    "sequence",
}


def words(name: str) -> list[str]:
    """Split a name into lowercase words, without accents, punctuation or a remark in brackets."""
    name = re.sub(r"[\u0300-\u036f]|(?<=\w)\s*[(\[].*[)\]]|:(token|float)$", "", unicodedata.normalize("NFKD", name))
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


@functools.lru_cache(4096)
def closeness(name: str, role: str) -> int | None:
    """Rank how surely a column's `name` means `role`: 0 is surest, and None is not at all.

    For the user, "user_id" is 0, "user" 1, "customer_id" 2, "customer" 3, "user_name" 4 and "customer_name" 5.
    """
    parts = words(name)
    joined = "".join(parts)
    if role in _SUBJECTS:
        for rank, subjects in enumerate(([role], _SUBJECTS[role].split())):
            for subject in subjects:
                ending = joined.replace(subject, "", 1) if joined.startswith(subject) else None
                if ending in _ID_WORDS or joined == f"id{subject}":
                    return 2 * rank
                if ending in ("", "s", "name", "title") and len(subject) > 1:
                    return 2 * rank + 1 if ending in ("", "s") else 4 + rank
    if role == "count":
        return 0 if _COUNT.fullmatch(joined) else None
    if role == "rating" and joined == "vote":  # Beside a score, it counts the readers who found the review helpful.
        return 3
    for rank, names in enumerate(_WHOLE_NAMES[role]):
        if joined in names.split():
            return 2 * rank
    if role in _LAST_WORDS and joined.endswith(_LAST_WORDS[role]) and not _AGGREGATES & set(parts):
        return 1 if joined.endswith(role) else 3
    return None


def is_known(name: str) -> bool:
    """Whether `name` is one that only a header would hold."""
    ranks = (closeness(name, role) for role in _WHOLE_NAMES)
    return len(name) > 1 and (is_id(name) or any(rank is not None for rank in ranks))


def is_id(name: str) -> bool:
    """Whether `name` ends in a word such as "id" or "key"."""
    parts = words(name)
    # "orderid" is one, and "hybrid" is not.
    return bool(parts) and re.fullmatch(r"id|uuid|key|idx|\w{5,}id", parts[-1]) is not None


def is_index(name: str) -> bool:
    """Whether `name` is what pandas and R call a column of row labels."""
    return re.fullmatch(r"|unnamed0|index|indexlevel0", "".join(words(name))) is not None


def is_description(name: str) -> bool:
    """Whether `name` is plainly not that of a rating."""
    return is_id(name) or is_index(name) or words(name)[-1] in _DESCRIPTIONS


def is_measure(name: str) -> bool:
    """Whether `name` is that of a number which is unlikely to be a rating."""
    return bool(_MEASURES & set(words(name)))


def is_tally(name: str) -> bool:
    """Whether `name` is that of the number of something, as `compliment_count` and `n_orders` are."""
    parts = words(name)
    return len(parts) > 1 and (parts[-1] in ("count", "counts", "cnt") or parts[0] in ("n", "num", "number", "count"))


def is_quantity(name: str) -> bool:
    """Whether `name` is that of a count from which returns are taken away."""
    return re.search(_QUANTITY, "".join(words(name))) is not None


def is_attribute(name: str) -> bool:
    """Whether `name` is that of something about a user or an item, and so not of an id or a rating."""
    return _ATTRIBUTES.fullmatch("".join(words(name))) is not None


def is_beside_items(name: str) -> bool:
    """Whether, in a wide table, `name` is that of something about the whole row."""
    return is_attribute(name) or _ABOUT_ROW.fullmatch("".join(words(name))) is not None


def may_be_title(name: str) -> bool:
    """Whether nothing in `name` says that its column holds something other than titles."""
    return not (is_id(name) or is_measure(name) or is_attribute(name) or any(map(_NOT_TITLES.fullmatch, words(name))))
