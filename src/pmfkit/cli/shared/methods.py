"""The flags that choose a method and set its options.

They are generated from the fields of the methods in `pmfkit.inference.options`, so a new option needs no change here.
"""

import dataclasses
from dataclasses import dataclass
from typing import Annotated, Any, Literal, get_args, get_origin

import pmfkit
from pmfkit import checks
from pmfkit.cli.shared.groups import given, option
from pmfkit.cli.shared.options import numbers
from pmfkit.errors import PmfkitError

type Method = pmfkit.Gibbs | pmfkit.ALS | pmfkit.SGD | pmfkit.Implicit
METHODS: dict[str, type[Method]] = {kind.name: kind for kind in get_args(Method.__value__)}


@dataclass(frozen=True)
class _Flag:
    """The flag for an option that one or more methods take."""

    field: dataclasses.Field[Any]
    """The option as the first of those methods declares it, which gives the flag its type and its help."""
    defaults: dict[str, object]
    """The option's default, by the name of each method that takes it."""

    @property
    def _types(self) -> set[object]:
        """The members of the option's type, if that is a union, or else the type itself. None is left out."""
        return set(get_args(self.field.type) or [self.field.type]) - {type(None)}

    @property
    def _parsed_type(self) -> type:
        """The type that Typer converts the flag to. An option that takes several forms stays text."""
        if bool in self._types:
            return bool
        if self._types == {int}:
            return int
        return float if self._types == {float} else str

    @property
    def _help(self) -> str:
        """The option's help, then its choices if it has any, then the methods that take it and their defaults."""
        text = self.field.metadata["help"]
        if get_origin(self.field.type) is Literal:
            text += f" One of {', '.join(get_args(self.field.type))}."
        methods = [name if default is None else f"{name}: {default}" for name, default in self.defaults.items()]
        return f"{text} [{', '.join(methods)}]"

    @property
    def annotation(self) -> object:
        """The annotation that declares the flag to Typer. Its value is None if it is not given."""
        return Annotated[self._parsed_type | None, option(self._help, self.field.metadata["metavar"])]

    def value(self, parsed: object) -> object:
        """Turn what Typer parsed into the option's value: text such as "2,3" becomes numbers, if it takes numbers."""
        return numbers(parsed) if isinstance(parsed, str) and float in self._types else parsed


def _flags() -> dict[str, _Flag]:
    """Make one flag for each distinct option name, in the order in which the methods declare them."""
    flags: dict[str, _Flag] = {}
    for method_name, method in METHODS.items():
        for field in dataclasses.fields(method):
            flag = flags.setdefault(field.name, _Flag(field, defaults={}))
            flag.defaults[method_name] = field.default
    return flags


_FLAGS = _flags()
_MethodFields: Any = dataclasses.make_dataclass(
    "_MethodFields",
    [
        ("method", Annotated[str | None, option("gibbs (the default), als, sgd or implicit.", "NAME")], None),
        *((name, flag.annotation, None) for name, flag in _FLAGS.items()),
    ],
    frozen=True,
)


class MethodOptions(_MethodFields):
    """The group of flags that has --method, and a flag for each option of any method."""

    def build(self) -> Method | None:
        """Return the method that the flags describe. With no flag it is None, which leaves the choice to the data."""
        settings = given(self)
        if not settings:
            return None
        method = settings.pop("method", "gibbs")
        checks.choice("--method", method, tuple(METHODS))
        for name in settings:
            takers = _FLAGS[name].defaults
            if method not in takers:
                flag = "--" + name.replace("_", "-")
                raise PmfkitError(f"{flag} is not supported by {method}: it needs --method {' or '.join(takers)}")
        options: dict[str, Any] = {name: _FLAGS[name].value(parsed) for name, parsed in settings.items()}
        return METHODS[method](**options)
