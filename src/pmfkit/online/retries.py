"""Recognise counts or replicates that were added before, as when a nightly job is run again, so that none doubles."""

import dataclasses

from pmfkit.data import Ratings
from pmfkit.inference.posterior import Training
from pmfkit.persistence.container import digest

_REMEMBERED = 1000  # Years of nightly updates, in 20 kB.
_FEW = 10  # A smaller batch with no times may well happen twice.


def batch_digest(batch: Ratings) -> str | None:
    """Return a hash that tells this batch from any other, whatever the order of its rows.

    It is None for ratings that replace each other, and so can safely come twice. It is None too for a few counts or
    replicates that a program passes with no times, since the same few may well happen again.
    """
    adds_up = batch.implicit or batch.averaged
    if not adds_up or ("time" not in batch.columns and len(batch) < _FEW and not batch.source.is_file):
        return None
    parts = [part for part in (batch, batch.returns) if part is not None]
    ids = [[part.users.to_arrays(), part.items.to_arrays()] for part in parts]
    pairs = [[part.offsets, part.item_index] for part in parts]
    tables = [[[name, column.values, column.mask] for name, column in sorted(part.table.items())] for part in parts]
    return digest([ids, pairs, tables])[:16]


def remembering(training: Training, batch: str | None) -> Training:
    """Return `training` with the digest of one more `batch` in its record of updates."""
    if batch is None:
        return training
    return dataclasses.replace(training, updates=(*training.updates, batch)[-_REMEMBERED:])
