"""A record of public calls: which answered, which were refused, and which did neither."""

import collections
import contextlib
import inspect
import traceback
import warnings

import numpy as np
from properties.logs import pick

from pmfkit import PmfkitError, PmfkitWarning


class Trial:
    def __init__(self, seed, folder):
        self.rng, self.folder = np.random.default_rng([seed, 1]), folder
        self.answered = collections.defaultdict(set)
        """The arguments that were given to each call that answered, by its name."""
        self.answers, self.refusals, self.faults = 0, [], []
        self._path = []

    @contextlib.contextmanager
    def attempt(self, name):
        """A `PmfkitError` ends the block. Any other exception, or another library's warning, is a fault."""
        self._path.append(name)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error")
                warnings.simplefilter("ignore", PmfkitWarning)
                yield
        except PmfkitError as error:
            self.refusals.append(f"{name}: {error}")
        except Exception:
            self.faults.append(f"{' -> '.join(self._path)}\n{traceback.format_exc()}")
        finally:
            self._path.pop()

    def call(self, function, /, *arguments, **options):
        try:
            answer = function(*arguments, **options)
        except Exception as error:
            error.add_note(f"in {function.__qualname__} of {arguments!r:.500} and {options!r:.1000}")
            raise
        by_position = inspect.signature(function).bind_partial(*arguments).arguments
        self.note(function.__qualname__, *by_position, *options)
        self.note_type(answer)
        return answer

    def read(self, owner, name):
        answer = getattr(owner, name)
        self.note(f"{type(owner).__name__}.{name}")
        self.note_type(answer)
        return answer

    def note(self, name, *arguments):
        self.answered[name].update(arguments)
        self.answers += 1

    def note_type(self, answer):
        """A public class counts as used once a call has given one."""
        self.answered.setdefault(type(answer).__name__, set())

    def pick(self, *choices):
        return pick(self.rng, choices)

    def flip(self):
        return self.pick(True, False)

    def some(self, ids, most):
        """From one to `most` of a column's ids, all different, as a list."""
        count = min(int(self.rng.integers(most)) + 1, len(ids))
        return ids.gather(self.rng.choice(len(ids), count, replace=False)).to_list()
