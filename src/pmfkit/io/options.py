"""The options that settle what a file leaves open."""

import codecs
import contextlib
import dataclasses
import numbers
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from pmfkit.errors import PmfkitError
from pmfkit.io.terminal import quoted

ROLES = ("user", "item", "rating", "time", "weight", "bound", "replicates", "spread", "title", "id")
_SEPARATOR_WORDS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "pipe": "|"}
_flag_prefix = ContextVar("flag_prefix", default="")


@contextlib.contextmanager
def flag_prefix(prefix: str) -> Iterator[None]:
    """Within this block, `option` names the flags of a command's second file, such as --items-encoding for "items-"."""
    token = _flag_prefix.set(prefix)
    try:
        yield
    finally:
        _flag_prefix.reset(token)


def option(name: str, value: object = None) -> str:
    """Spell an option for both Python and the command line, as in `header=True (--header)`, for a message."""
    prefix = "" if name == "title" else _flag_prefix.get()  # Only one file has titles, so --title-column needs none.
    flag = prefix + name.replace("_", "-") + ("-column" if name in ROLES else "")
    if isinstance(value, bool):
        return f"{name}={value} (--{'' if value else 'no-'}{flag})"
    return f"{name}= (--{flag})" if value is None else f"{name}={value!r} (--{flag} {value})"


def check_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    """Refuse a reading option's `value` if it is not among `choices`."""
    value = bool(value) if isinstance(value, np.bool_) else value
    if not any(value is choice or (isinstance(value, str) and value == choice) for choice in choices):
        allowed = " or ".join(repr(choice) for choice in choices if choice is not None)
        raise PmfkitError(f"{option(name)} must be {allowed}, not {quoted(value)}")


@dataclass(frozen=True, kw_only=True)
class FormatOptions:
    """The options that say how a file is written. Whatever is None is worked out from the file."""

    separator: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    decimal: str | None = None
    encoding: str | None = None
    member: str | None = None
    sheet: str | None = None
    as_lists: bool = False
    """Each row is a user and that user's items. This is set by the option `layout`."""

    @classmethod
    def of(cls, options: dict[str, Any]) -> FormatOptions:
        """Make the options from a reader's keywords, and refuse any keyword that is not a reading option."""
        known = {field.name for field in dataclasses.fields(cls)} - {"as_lists"}
        if unknown := sorted(options.keys() - known):
            raise PmfkitError(f"there is no reading option called {quoted(unknown[0])}")
        return cls(**options)

    def check_unused(self, what: str, names: tuple[str, ...]) -> None:
        """Refuse any of the options `names` that is set, since the source that `what` describes has no use for them."""
        for name in names:
            if getattr(self, name) not in (None, 0):
                raise PmfkitError(f"{option(name)} does not apply to {what}")

    def __post_init__(self) -> None:
        check_choice("header", self.header, (None, True, False))
        check_choice("decimal", self.decimal, (None, ".", ","))
        for name in ("separator", "encoding", "sheet"):
            if not isinstance(value := getattr(self, name), str | None):
                raise PmfkitError(f"{option(name)} must be text, not {quoted(repr(value))}")
        if self.separator is not None:
            separator = _SEPARATOR_WORDS.get(self.separator, self.separator)
            if not separator or set(separator) & set('"\r\n'):
                raise PmfkitError(f"{option('separator')} cannot be {quoted(separator)}")
            object.__setattr__(self, "separator", separator)
        skip = 0 if self.skip_rows is None else self.skip_rows
        if isinstance(skip, bool) or not isinstance(skip, numbers.Integral) or int(skip) < 0:
            raise PmfkitError(f"{option('skip_rows')} must be 0 or more, not {quoted(self.skip_rows)}")
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError, TypeError, ValueError:
            raise PmfkitError(f"{option('encoding')}: {quoted(self.encoding)} is not an encoding") from None
