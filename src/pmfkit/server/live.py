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
    """Holds the `answers` of the model in service, and replaces them when the model's or the titles' file changes."""

    def __init__(self, model: Model | AnyPath, titles: Any, notify: Notify, title_options: TitleOptions = None) -> None:
        if not isinstance(model, Model | str | os.PathLike):
            raise PmfkitError(f"the server takes a fitted model or its file, not {type(model).__name__}")
        self._model = model
        self._titles_source = titles
        self._notify = notify
        self._title_options = title_options or {}
        self._titles: Titles | None = None
        self._titles_stamp: object = ()
        self._seen = self._stamps()
        """The files' stamps at the latest poll."""
        self._tried = self._seen
        """The files' stamps at the latest attempt to load them."""
        self.answers = self._load()
        self.generation = 1
        self.stale = False
        """Whether the latest change to the files was refused."""

    async def watch(self) -> None:
        """Poll the files for changes until this is cancelled."""
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            await asyncio.to_thread(self.refresh)

    def refresh(self) -> None:
        """Reload the files if they have changed and then stayed the same for two calls, since a copy takes time."""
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
            self.generation += 1
            self.stale = False
            self._notify(f"Took up the changed files: generation {self.generation}")

    def _stamps(self) -> tuple[object, object]:
        return _stamp(self._model), _stamp(self._titles_source)

    def _load(self) -> Answers:
        """Load the model, and the titles if they have changed, and make their answers."""
        model = self._model if isinstance(self._model, Model) else load(self._model)
        _, titles_stamp = self._tried
        # Unchanged titles are kept, since a pipe cannot be read twice.
        if self._titles_source is not None and titles_stamp != self._titles_stamp:
            self._titles = Titles(self._titles_source, **self._title_options)
            self._titles_stamp = titles_stamp
        return Answers(model, self._titles)


def reason(error: Exception) -> str:
    """Say why a model could not be served. Another library's error is given with its type, as it may have no text."""
    return str(error) if isinstance(error, PmfkitError) else "".join(traceback.format_exception_only(error)).strip()


def _stamp(source: object) -> object:
    """Return a value that changes when a file is rewritten, replaced or relinked, or None if `source` is no file."""
    if not isinstance(source, str | os.PathLike):
        return None
    try:
        status = os.stat(os.path.expanduser(source))
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
