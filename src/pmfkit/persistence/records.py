"""Records stand between a file's plain tree and the model's objects, so that neither depends on the other's names.

A record is a msgspec struct, and msgspec checks a tree's names, types and ranges against it. This module adds the
checks of arrays, and copies fields between each record and the object that it stands for.
"""

import functools
import math
from typing import Any, ClassVar, NamedTuple, get_args, get_origin

import msgspec
import numpy as np

from pmfkit.persistence.arrays import Array, Sizes
from pmfkit.persistence.container import Tree

_FULLY_CHECKED = (int, str, type(None))
"""The types of which msgspec leaves nothing to check."""


class Record(msgspec.Struct, forbid_unknown_fields=True):
    """What a file holds of one object of the class `stands_for`. Each field is named for one of its attributes."""

    stands_for: ClassVar[type]

    @classmethod
    def build(cls, **attributes: Any) -> object:
        """Return the object that has these attributes, whose types and shapes have been checked."""
        return cls.stands_for(**attributes)


class Sides[T](msgspec.Struct, forbid_unknown_fields=True):
    """What a file holds of a pair, in which the users' value comes before the items'."""

    users: T
    items: T


def to_tree(value: object) -> Tree:
    """Return the plain tree of an object that some record stands for."""
    return msgspec.to_builtins(_recorded(value), builtin_types=(np.ndarray, np.generic))


def from_tree(tree: Tree, record: type[Record]) -> tuple[Any, Sizes]:
    """Return the object that a tree describes, and the length of each named dimension of its arrays.

    A tree that does not fit `record` raises a ValueError, which says what is wrong and where.
    """
    sizes: Sizes = {}
    return _built(msgspec.convert(tree, record), "$", sizes, {}), sizes


class _Field(NamedTuple):
    attribute: str
    name_in_file: str
    array: Array | None
    is_pair: bool


@functools.cache
def _fields(record: type[Record]) -> list[_Field]:
    fields = []
    for field in msgspec.structs.fields(record):
        arguments = get_args(field.type)  # Those of `Annotated[kind, Array(...)]`, or of `kind | None`.
        array = next((argument for argument in arguments if isinstance(argument, Array)), None)
        is_pair = any(get_origin(kind) is Sides for kind in (field.type, *arguments))
        fields.append(_Field(field.name, field.encode_name, array, is_pair))
    return fields


@functools.cache
def _records_by_class(base: type[Record] = Record) -> dict[type, type[Record]]:
    """Return the record that stands for each class, among all that derive from `base`."""
    records = {base.stands_for: base} if "stands_for" in vars(base) else {}
    for subclass in base.__subclasses__():
        records |= _records_by_class(subclass)
    return records


def _recorded(value: Any) -> object:
    """Return `value` with a record in place of each of the model's objects."""
    if record := _records_by_class().get(type(value)):
        fields = {}
        for field in _fields(record):
            item: Any = _recorded(getattr(value, field.attribute))
            fields[field.attribute] = Sides(*item) if field.is_pair and item is not None else item
        return record(**fields)
    if isinstance(value, dict):
        return {key: _recorded(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_recorded(item) for item in value]
    return value


def _built(value: object, path: str, sizes: Sizes, names: dict[str, str], array: Array | None = None) -> object:
    """Return `value` with one of the model's objects in place of each record, and check its arrays on the way.

    `path` is where it lies in the file. `names` fills the placeholders in dimensions, and `array` describes the
    arrays of the field that holds `value`.
    """
    match value:
        case float() if math.isnan(value):  # No constraint of msgspec's refuses NaN and allows infinity.
            raise ValueError(f"Expected a number, got NaN - at `{path}`")
        case Record():
            return _built_record(value, path, sizes, names | {"record": path})
        case np.ndarray():
            assert array, f"the schema does not describe {path}"
            if problem := array.problem(value, sizes, names):
                raise ValueError(f"{problem} - at `{path}`")
        case Sides():
            users = _built(value.users, f"{path}.users", sizes, {"side": "users", "other": "items"}, array)
            items = _built(value.items, f"{path}.items", sizes, {"side": "items", "other": "users"}, array)
            return users, items
        case dict():
            return {key: _built(item, f"{path}.{key}", sizes, names) for key, item in value.items()}
        case tuple():
            return tuple(_built(item, f"{path}[{place}]", sizes, names) for place, item in enumerate(value))
    return value


def _built_record(record: Record, path: str, sizes: Sizes, names: dict[str, str]) -> object:
    attributes = msgspec.structs.asdict(record)
    for attribute, name_in_file, array, _ in _fields(type(record)):
        if not isinstance(item := attributes[attribute], _FULLY_CHECKED):
            attributes[attribute] = _built(item, f"{path}.{name_in_file}", sizes, names, array)
    try:
        return record.build(**attributes)
    except ValueError as error:
        raise ValueError(f"{error} - at `{path}`") from None
