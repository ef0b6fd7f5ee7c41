"""The model in service, and its replacement when its files change."""

import asyncio
import os
import traceback
from collections.abc import Callable, Mapping
from typing import Any

from pmfkit import Model, load
from pmfkit.data import Titles
from pmfkit.errors import PmfkitError
from pmfkit.io.files import AnyPath
from pmfkit.server.answers import Answers

Notify = Callable[[str], object]
TitleOptions = Mapping[str, Any] | None

_POLL_SECONDS = 0.25


class Live:
    def __init__(self, model: Model | AnyPath, titles: Any, notify: Notify, title_options: TitleOptions = None) -> None:
        if not isinstance(model, Model | str | os.PathLike):
            raise PmfkitError(f"the server takes a fitted model or its file, not {type(model).__name__}")
        self._model, self._titles_source, self._notify = model, titles, notify
        self._title_options = title_options or {}
        self._titles: Titles | None = None
        self._titles_stamp: object = ()
        self._tried = self._seen = self._stamps()
        self.answers = self._load()
        self.generation, self.stale = 1, False

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            await asyncio.to_thread(self.refresh)

    def refresh(self) -> None:
        """Take up changed files once they have stayed the same for two calls: a copy may be under way."""
        before, self._seen = self._seen, self._stamps()
        if self._seen != before or self._seen == self._tried:
            return
        self._tried = self._seen
        try:
            self.answers = self._load()
        except Exception as error:  # Whatever went wrong, the model in service still works.
            self.stale = True
            self._notify(f"warning: keeping the model in service: {reason(error)}")
        else:
            self.generation, self.stale = self.generation + 1, False
            self._notify(f"Took up the changed files: generation {self.generation}")

    def _stamps(self) -> tuple[object, object]:
        return _stamp(self._model), _stamp(self._titles_source)

    def _load(self) -> Answers:
        model = self._model if isinstance(self._model, Model) else load(self._model)
        # Only if they changed, since a pipe cannot be read twice.
        if self._titles_source is not None and self._tried[1] != self._titles_stamp:
            self._titles = Titles(self._titles_source, **self._title_options)
            self._titles_stamp = self._tried[1]
        return Answers(model, self._titles)


def reason(error: Exception) -> str:
    """Why a model could not be served. An error that is not pmfkit's own may have no message, but it has a type."""
    return str(error) if isinstance(error, PmfkitError) else "".join(traceback.format_exception_only(error)).strip()


def _stamp(source: object) -> object:
    """What changes when a file is rewritten or replaced, or a link is turned to another. None for all else."""
    if not isinstance(source, str | os.PathLike):
        return None
    try:
        status = os.stat(os.path.expanduser(source))
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
