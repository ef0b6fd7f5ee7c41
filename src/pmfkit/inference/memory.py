"""Refuse a fit that cannot fit in memory before it starts, not an hour in."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from pmfkit.data import Ratings
from pmfkit.errors import PmfkitError
from pmfkit.inference.gibbs.result import draws_kept
from pmfkit.inference.options import USUAL_RANK, Gibbs, Method
from pmfkit.ranking import exposure

_SURELY_FITS = 2**28  # Bytes. For less, the system is not even asked.
_OWN_CGROUPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def for_rows(rows: int, method: Method, rank: int) -> int:
    """Estimate the bytes that a fit takes for so many users and items in all."""
    each = 4 * 10 * (rank + 1)  # About ten float32 copies of a row.
    if isinstance(method, Gibbs):
        draws = 4 * draws_kept(rows) * (rank + 1)
        features = 8 * exposure.RANK * method.exposure_features
        each = each * method.chains + draws + features
    return rows * each


def needed(ratings: Ratings, method: Method, is_local: bool = True) -> int:
    """Estimate the bytes that fitting takes here, beyond the ratings themselves. A cluster's driver holds only rows."""
    per_rating = 12 if ratings.weights is None else 20
    if not isinstance(method, Gibbs):
        per_rating *= 2  # A point estimate also holds the ratings without those that it validates on.
    elif method.likelihood in ("ordinal", "binary"):
        per_rating += 4  # The drawn latent.
    of_rows = for_rows(len(ratings.users) + len(ratings.items), method, first_rank(method))
    return of_rows + (len(ratings) * per_rating if is_local else 0)


def first_rank(method: Method) -> int:
    """Return the rank that a fit needs room for at first. A sampler that learns a higher one checks again."""
    return (USUAL_RANK if isinstance(method, Gibbs) else exposure.RANK) if method.rank is None else method.rank


def available() -> int:
    """Return the bytes that this process may still take: free memory and swap, within any cgroup's limit."""
    import psutil

    free = psutil.virtual_memory().available
    with contextlib.suppress(RuntimeError):  # Windows reads swap from performance counters, which may be off.
        free += psutil.swap_memory().free
    limits = [free]
    for path in _limit_files():
        with contextlib.suppress(OSError, ValueError):  # There is no such limit, or it reads "max".
            limits.append(int(path.read_text()) - psutil.Process().memory_info().rss)
    return int(min(limits))


def _limit_files() -> Iterator[Path]:
    """Yield the files that may hold a memory limit for this process's cgroup, or for any group above it.

    Containers, Slurm and systemd limit memory in this way.
    """
    with contextlib.suppress(OSError):  # This is not Linux.
        for line in os.fsdecode(_OWN_CGROUPS.read_bytes()).splitlines():
            _, controllers, name = line.split(":", 2)
            for group in (own := Path(name.lstrip("/"))), *own.parents:
                if not controllers:  # Version 2.
                    yield _CGROUPS / group / "memory.max"
                elif "memory" in controllers.split(","):
                    yield _CGROUPS / "memory" / group / "memory.limit_in_bytes"


def has_room(size: int) -> bool:
    return size <= _SURELY_FITS or size <= available()


def check(ratings: Ratings, method: Method, is_local: bool = True) -> None:
    """Raise a `PmfkitError` if fitting would take more memory than is free."""
    if not has_room(size := needed(ratings, method, is_local)):
        raise PmfkitError(
            f"this fit needs about {size / 1e9:,.1f} GB of memory and {available() / 1e9:,.1f} GB is free: "
            f"lower the rank from {first_rank(method)}, or drop the least active users and items"
        )
