"""Leave out what a model has had before, as when a nightly job is run again or its files overlap.

A count with a time is known by its user, its item and that time. Other counts, and replicates, are known only as a
whole batch.
"""

import dataclasses

from pmfkit.data import Ratings
from pmfkit.data.overlap import without_overlap
from pmfkit.errors import warn
from pmfkit.fitted.state import Fitted
from pmfkit.inference.posterior import Training
from pmfkit.io.options import option
from pmfkit.io.terminal import counted
from pmfkit.persistence.container import digest

_REMEMBERED = 1000  # Years of nightly updates, in 20 kB.
_FEW = 10  # A smaller batch with no times may well happen twice.


def unseen(fitted: Fitted, batch: Ratings) -> tuple[Ratings | None, Training]:
    """Return the part of `batch` that is new to the model, if any is, and the model's record once that is added.

    Ratings that replace each other can safely come twice.
    """
    training = fitted.training
    if not (batch.implicit or batch.averaged):
        return batch, training
    if key := _digest(batch):
        if key in training.updates:
            values = "counts" if batch.implicit else "measurements"
            warn(
                f"the {values} of {batch.source.name} have been added to this model already, so they are left out. "
                "If the very same events happened again, give them with their times"
            )
            return None, training
        training = dataclasses.replace(training, updates=(*training.updates, key)[-_REMEMBERED:])
    new, overlapping = without_overlap(batch, fitted.ratings)
    if overlapping:
        warn(
            f"this model already has the user, item and time of {counted(overlapping, 'row')} of {batch.source.name}, "
            "and counts each such event once. "
            f"If they are other events, give finer times or read them with {option('time', 'none')}"
        )
    return new if new or new.returns else None, training


def _digest(batch: Ratings) -> str | None:
    """Return a hash that tells this batch from any other, whatever the order of its rows.

    It is None for counts that all have times. It is None too for a few counts or replicates that a program passes with
    no times, since the same few may well happen again.
    """
    parts = [part for part in (batch, batch.returns) if part is not None]
    if "time" in batch.columns:
        if batch.implicit and all(part.event_times().mask is None for part in parts):
            return None
    elif len(batch) < _FEW and not batch.source.is_file:
        return None
    ids = [[part.users.to_arrays(), part.items.to_arrays()] for part in parts]
    pairs = [[part.offsets, part.item_index] for part in parts]
    tables = [[[name, column.values, column.mask] for name, column in sorted(part.table.items())] for part in parts]
    return digest([ids, pairs, tables])[:16]
