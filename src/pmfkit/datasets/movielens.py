"""Download the MovieLens ratings from GroupLens, whose terms of use are in each archive's README."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import polars as pl

from pmfkit.data import Ratings, atomic_write, printable, read_ratings, read_titles
from pmfkit.errors import PmfkitError
from pmfkit.io.terminal import listed, quoted

BASE_URL = "https://files.grouplens.org/datasets/movielens"
MD5 = {
    "ml-100k": "0e33842e24a9c977be4e0107933c0723",
    "ml-1m": "c4d9eecfca2ab87c1945afe126590906",
    "ml-10m": "ce571fd55effeba0271552578f2648bd",
    "ml-20m": "cd245b17a1ae2cc31bb14903e1204af3",
    "ml-25m": "6b51fb2759a8657d3bfcbfc42b592ada",
}
MAX_DOWNLOAD = 1 << 30
_TIMEOUT_SECONDS = 30


class MovieLens(NamedTuple):
    ratings: Ratings
    titles: pl.DataFrame


def movielens(
    name: str = "ml-100k", folder: str | os.PathLike[str] | None = None, base_url: str = BASE_URL
) -> MovieLens:
    """Return a MovieLens set's ratings and titles. It is downloaded once, into `folder` or the user's cache."""
    path = download(name, folder, base_url)
    encoding = "latin-1" if name in ("ml-100k", "ml-1m") else "utf-8"
    return MovieLens(read_ratings(path), read_titles(path, encoding=encoding))


def download(name: str, folder: str | os.PathLike[str] | None = None, base_url: str = BASE_URL) -> Path:
    """Return the path of the set's zip, which is fetched unless a copy with the published checksum is there."""
    if name not in MD5:
        raise PmfkitError(f"there is no MovieLens set {quoted(name)}: choose from {listed(MD5)}")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "pmfkit")
    path = Path(folder or cache, f"{name}.zip").expanduser()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_file():
            with path.open("rb") as file:
                if hashlib.file_digest(file, _md5).hexdigest() == MD5[name]:
                    return path
    except OSError as error:
        raise PmfkitError(f"cannot use the folder {printable(path.parent)}: {error.strerror}") from None

    url = f"{base_url.rstrip('/')}/{name}.zip"
    digest = _md5()
    with atomic_write(path) as out:
        for chunk in _downloaded_chunks(url, path):
            digest.update(chunk)
            if out.tell() + out.write(chunk) > MAX_DOWNLOAD:
                break
        if digest.hexdigest() != MD5[name]:
            raise PmfkitError(f"{printable(url)} does not have the published checksum, and was not kept")
    return path


def _md5() -> hashlib._Hash:
    return hashlib.md5(usedforsecurity=False)


def _downloaded_chunks(url: str, path: Path) -> Iterator[bytes]:
    """Yield the body at `url` in pieces. If that fails, the error tells the user to save the file as `path`."""
    import http.client
    import urllib.error
    import urllib.request

    try:
        with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
            while chunk := response.read(1 << 20):
                yield chunk
    except (OSError, ValueError, http.client.HTTPException) as error:
        if isinstance(error, urllib.error.HTTPError):
            error.close()
        raise PmfkitError(
            printable(f"cannot download {url} ({error}): if you can get it another way, save it as {path}")
        ) from None
