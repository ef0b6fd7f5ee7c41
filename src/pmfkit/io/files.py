"""Write files so that nothing is lost: not the earlier file, and not an input."""

import contextlib
import functools
import os
import reprlib
import secrets
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from pmfkit.errors import PmfkitError
from pmfkit.io.terminal import printable

__all__ = ["atomic_write", "atomic_writes", "check_output", "checked_path", "printable", "writing_to"]

AnyPath = str | os.PathLike[str]


def checked_path(path: object, name: str = "path") -> str:
    """Return `path` as text, with ~ expanded. Other types are refused: `open` takes a number for a file descriptor."""
    text = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(text, str):
        raise PmfkitError(f"{name} must be a file's name, as a str or a Path, not {printable(reprlib.repr(path))}")
    return os.path.expanduser(text)


@contextlib.contextmanager
def atomic_write(path: AnyPath, private: bool = False) -> Iterator[BinaryIO]:
    """Open a binary file that replaces `path` only once the block has ended and its bytes are on disk.

    A new file that is `private` can be read by its owner alone. An existing file keeps its permissions, and a
    symlink is written through. A device or a pipe has no earlier contents to protect, and is written directly.
    """
    with atomic_writes() as create, create(path, private) as file:
        yield file


@contextlib.contextmanager
def atomic_writes() -> Iterator[Callable[[AnyPath, bool], contextlib.AbstractContextManager[BinaryIO]]]:
    """Yield a function like `atomic_write`, for files that belong together: none is replaced until all are on disk."""
    staged: list[tuple[AnyPath, Path, Path]] = []

    @contextlib.contextmanager
    def create(path: AnyPath, private: bool) -> Iterator[BinaryIO]:
        with writing_to(path):
            target = _target(path)
            if target is None:
                with open(path, "ab") as stream:
                    yield stream
                return
            temporary = _temporary_beside(target)
            staged.append((path, temporary, target))
            # Whoever opens a file keeps their access, so it must not start more open than it will end.
            mode = 0o600 if private or target.exists() else 0o666
            with open(temporary, "xb", opener=functools.partial(os.open, mode=mode)) as file:
                _copy_permissions(target, temporary)
                yield file
                file.flush()
                os.fsync(file.fileno())

    try:
        yield create
        for path, temporary, target in staged:
            with writing_to(path):
                os.replace(temporary, target)
    finally:
        for _, temporary, _ in staged:
            with contextlib.suppress(OSError):
                temporary.unlink()
    for folder in {target.parent for _, _, target in staged}:
        _sync_folder(folder)


def check_output(path: AnyPath, inputs: Iterable[object] = ()) -> None:
    """Fail now, before any work, if `path` cannot be written or is one of `inputs`. None is skipped."""
    with writing_to(path):
        target = _target(path)
        if target is None:
            return
        for source in inputs:
            if _would_overwrite(target, source):
                raise PmfkitError(f"{printable(path)} is also an input, and would be overwritten: choose another name")
        temporary = _temporary_beside(target)
        temporary.touch(exist_ok=False)
        temporary.unlink()


def _would_overwrite(target: Path, source: object) -> bool:
    """Whether `target` is `source`, is what standard input was redirected from, or is in its folder."""
    if not isinstance(source, str | os.PathLike):
        return False
    try:
        status = os.stat(0 if source == "-" else os.path.expanduser(source))
        places = [target] if target.suffix == ".pmf" else [target, *target.parents]  # A model is never data.
        return any(os.path.samestat(status, place.stat()) for place in places)
    except OSError:
        return False


@contextlib.contextmanager
def writing_to(path: AnyPath) -> Iterator[None]:
    """Within this context, turn an `OSError` into a `PmfkitError` that names `path`."""
    try:
        yield
    except BrokenPipeError:  # The reader has had enough, as `head` does. That is not the user's mistake.
        raise
    except OSError as error:
        raise PmfkitError(f"cannot write {printable(path)}: {printable(error.strerror or error)}") from error


def _target(path: AnyPath) -> Path | None:
    """Return the regular file that writing to `path` would make or replace, or None for a device or a pipe."""
    text = checked_path(path)
    if not text or "\0" in text:
        raise OSError("that is not a file name")
    if os.path.isdir(text) or text.endswith(os.sep):
        raise OSError("it is a folder")
    # /dev/stdout may lead to a regular file, which the shell holds open and may be appending to.
    if os.path.abspath(text).startswith(("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/")):
        return None
    target = Path(os.path.realpath(text))
    with contextlib.suppress(FileNotFoundError):
        if not stat.S_ISREG(os.stat(text).st_mode):
            return None
        if not os.access(target, os.W_OK):
            raise OSError("it is read-only")
    if not target.parent.is_dir():
        raise OSError(f"there is no folder {target.parent}")
    return target


def _temporary_beside(target: Path) -> Path:
    """Make up a hidden name in `target`'s folder, from which a rename is atomic."""
    return target.with_name(f".{target.name[:40]}.{secrets.token_hex(4)}.tmp")


def _copy_permissions(source: Path, destination: Path) -> None:
    """Copy a file's owner, group and mode, where allowed: only root gives a file away, and Windows has no `chown`."""
    with contextlib.suppress(OSError):
        status = source.stat()
        for owner in (status.st_uid, -1), (-1, status.st_gid):
            with contextlib.suppress(OSError, AttributeError):
                os.chown(destination, *owner)
        shutil.copymode(source, destination)


def _sync_folder(folder: Path) -> None:
    """Flush a folder to disk, so that a rename in it survives a crash. Not every system can."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
