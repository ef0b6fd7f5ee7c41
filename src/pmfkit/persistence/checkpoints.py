"""A long fit's state on disk, so that running it again carries on from there and gives the same model.

Only the version of pmfkit that wrote a checkpoint may read it, so it is a dump of dataclasses and has no schema.
"""

import dataclasses
import functools
import os
import time
import types
import typing
from typing import Any

import numpy as np

from pmfkit import __version__
from pmfkit.data import Ids
from pmfkit.errors import PmfkitError
from pmfkit.inference.posterior import Step
from pmfkit.inference.run import State
from pmfkit.io.files import check_output
from pmfkit.io.terminal import printable
from pmfkit.persistence import container
from pmfkit.persistence.container import Tree

_KIND, _VERSION = "pmfkit checkpoint", 1
_CLASS = "class"  # Names the class of a dataclass, which may be a subclass of the annotated one.
_LEAST_SECONDS = 2.0
_MOST_SHARE = 0.05  # Of the running time that may go to saving.


class Checkpoint[S: State]:
    def __init__(self, path: str, inputs: object, start: S) -> None:
        """`inputs` is all that the fit depends on, and `start` the state before its first step."""
        self._path, self._due = path, 0.0
        self._fingerprint = container.digest(_dumped([__version__, inputs]))
        self.state, self.history = start, list[Step]()
        if os.path.exists(path):
            self._resume(container.read(path, _KIND, _VERSION).tree)
        check_output(path)

    def _resume(self, tree: Tree) -> None:
        try:
            if is_ours := tree["fingerprint"] == self._fingerprint:
                start, self.state = self.state, _built(type(self.state), tree["state"])
                self.history, is_ours = _built(list[Step], tree["history"]), self.state.fits(start)
        except (KeyError, TypeError, ValueError) as error:
            raise container.damaged(self._path, error) from None
        if not is_ours:
            raise PmfkitError(
                f"{printable(self._path)} is the checkpoint of a fit with other ratings, options or another "
                "version of pmfkit: delete it, or name another"
            )

    def save(self, history: list[Step], state: S, now: bool = False) -> None:
        if now or time.monotonic() >= self._due:
            began, saved = time.monotonic(), {"fingerprint": self._fingerprint, "history": history, "state": state}
            container.write(self._path, _KIND, _VERSION, _dumped(saved))
            self._due = began + max(_LEAST_SECONDS, (time.monotonic() - began) / _MOST_SHARE)


def _dumped(value: object) -> Tree:
    if isinstance(value, Ids):
        return value.to_arrays()
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        value = {_CLASS: type(value).__qualname__, **fields}
    if isinstance(value, dict):
        return {key: _dumped(item) for key, item in value.items()}
    return list(map(_dumped, value)) if isinstance(value, list | tuple) else value


_hints = functools.cache(typing.get_type_hints)


def _family(kind: type[object]) -> dict[str, type]:
    """A class and all that inherit from it, by name."""
    family = {kind.__qualname__: kind}
    for subclass in kind.__subclasses__():
        family |= _family(subclass)
    return family


def _built(kind: Any, value: Tree) -> Any:
    """The inverse of `_dumped`. It makes only the classes that the annotation `kind` names, and their subclasses."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        return None if value is None else _built(parts[0], value)
    if origin in (list, tuple):
        kinds = parts[:1] * len(value) if origin is list or parts[-1] is ... else parts
        return origin(_built(part, item) for part, item in zip(kinds, value, strict=True))
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        fields = dict(value)
        kind = _family(kind)[fields.pop(_CLASS)]
        return kind(**{key: _built(_hints(kind)[key], item) for key, item in fields.items()})
    if isinstance(value, np.ndarray) != (kind is np.ndarray):
        raise TypeError("an array is missing or out of place")
    return value
