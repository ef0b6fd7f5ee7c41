"""Declare a set of flags once, as a dataclass, for any command to take as one parameter.

Typer makes a flag of each parameter in a command's signature, and has no way to share a set of them. So `grouped`
gives Typer a function whose signature lists every flag, and which gathers them into their dataclasses again.
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import typer


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Let a command take groups of flags: each of its parameters that is a dataclass becomes a flag for each field.

    A group within a group has its name in front of its flags: `items.encoding` is --items-encoding.
    """
    flags = list(_flags(command))

    @functools.wraps(command)
    def call(**values: object) -> None:
        _call_with_groups(command, values)

    call.__signature__ = inspect.Signature(flags)  # type: ignore[attr-defined]
    call.__annotations__ = {flag.name: flag.annotation for flag in flags}
    return call


def _flags(owner: Callable[..., object], prefix: str = "") -> Iterator[inspect.Parameter]:
    """Yield the parameters of a command or a group, with each group among them replaced by its own parameters."""
    for name, parameter in inspect.signature(owner).parameters.items():
        if _is_group(parameter.annotation):
            yield from _flags(parameter.annotation, _prefix(owner, name))
        else:
            yield parameter.replace(name=prefix + name, kind=parameter.KEYWORD_ONLY)


def _call_with_groups(owner: Callable[..., object], values: dict[str, object], prefix: str = "") -> object:
    """Call a command, or build a group, from the values of the flags that `_flags` listed for it."""
    arguments = {}
    for name, parameter in inspect.signature(owner).parameters.items():
        if _is_group(parameter.annotation):
            arguments[name] = _call_with_groups(parameter.annotation, values, _prefix(owner, name))
        else:
            arguments[name] = values[prefix + name]
    return owner(**arguments)


def _prefix(owner: Callable[..., object], group_name: str) -> str:
    """Return what goes in front of a group's flags: its name within another group, and nothing within a command."""
    return f"{group_name}_" if _is_group(owner) else ""


def _is_group(annotation: object) -> bool:
    return dataclasses.is_dataclass(annotation)


def option(text: str, metavar: str | None = None, *names: str) -> typer.models.OptionInfo:
    """Declare a flag whose help is `text` alone, without its default. By default its parameter gives its name."""
    return typer.Option(*names, help=text, metavar=metavar, show_default=False)


def given(group: object) -> dict[str, Any]:
    """Return the flags of a group that were set, as the library's keywords: --user-column is `user`."""
    return {name.removesuffix("_column"): value for name, value in vars(group).items() if value is not None}
