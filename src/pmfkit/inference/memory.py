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

_SURELY_FITS = 2**28
_OWN_CGROUPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def for_rows(rows: int, method: Method, rank: int) -> int:
    each = 4 * 10 * (rank + 1)
    if isinstance(method, Gibbs):
        each = each * method.chains + 4 * draws_kept(rows) * (rank + 1) + 8 * exposure.RANK * method.exposure_features
    return rows * each


def needed(ratings: Ratings, method: Method, is_local: bool = True) -> int:
    """Roughly the bytes that fitting takes here, beyond the ratings themselves. A cluster's driver holds only rows."""
    each = 12 if ratings.weights is None else 20
    each += 4 * (method.likelihood in ("ordinal", "binary")) if isinstance(method, Gibbs) else each
    return (
        for_rows(len(ratings.users) + len(ratings.items), method, first_rank(method)) + len(ratings) * each * is_local
    )


def first_rank(method: Method) -> int:
    """The rank that a fit needs room for at first. A sampler that learns a higher one checks again."""
    return (USUAL_RANK if isinstance(method, Gibbs) else exposure.RANK) if method.rank is None else method.rank


def available() -> int:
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
    """Containers, Slurm and systemd limit memory by cgroup, and the limit of any group above a process binds it."""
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
    if not has_room(size := needed(ratings, method, is_local)):
        raise PmfkitError(
            f"this fit needs about {size / 1e9:,.1f} GB of memory and {available() / 1e9:,.1f} GB is free: "
            f"lower the rank from {first_rank(method)}, or drop the least active users and items"
        )
