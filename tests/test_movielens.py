import functools
import hashlib
import http.server
import importlib
import threading
import zipfile

import pytest

from pmfkit.errors import PmfkitError

module = importlib.import_module("pmfkit.datasets.movielens")

LAYOUTS = {
    "ml-100k": {
        "u.data": "1\t7\t4\t881250949\n2\t8\t3\t881250950\n",
        "u.item": "7|Misérables, Les|01-Jan-1995||0|1\n8|Up|01-Jan-2009||1|0\n",
        "u1.base": "",
        "u.user": "",
    },
    "ml-1m": {
        "ratings.dat": "1::7::4::881250949\n2::8::3::881250950\n",
        "movies.dat": "7::Misérables, Les::Drama|War\n8::Up::Comedy\n",
        "users.dat": "",
    },
}


class Handler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The folder that a local server serves, and a `movielens` that downloads from it."""
    folder = tmp_path / "served"
    folder.mkdir()
    for name, files in LAYOUTS.items():
        with zipfile.ZipFile(folder / f"{name}.zip", "w") as archive:
            for file, text in files.items():
                archive.writestr(f"{name}/{file}", text.encode("latin-1"))
        monkeypatch.setitem(module.MD5, name, hashlib.md5((folder / f"{name}.zip").read_bytes()).hexdigest())
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        url = f"http://127.0.0.1:{server.server_port}"
        yield folder, functools.partial(module.movielens, folder=tmp_path / "cache", base_url=url)
        server.shutdown()


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_set_is_downloaded_once(served, name):
    folder, movielens = served
    movielens(name)
    (folder / f"{name}.zip").unlink()
    ratings, titles = movielens(name)
    assert ratings.to_frame().rows() == [(1, 7, 4, 881250949), (2, 8, 3, 881250950)]
    assert titles.rows() == [(7, "Misérables, Les"), (8, "Up")]


def test_a_damaged_copy_is_replaced(served, tmp_path):
    _, movielens = served
    movielens()
    (tmp_path / "cache/ml-100k.zip").write_bytes(b"PK")
    assert len(movielens().ratings) == 2


@pytest.mark.parametrize(("name", "message"), [("ml-1m", "checksum"), ("ml-20m", "404"), ("ml-3", "'ml-100k'")])
def test_a_failed_download_keeps_nothing(served, tmp_path, name, message):
    folder, movielens = served
    (folder / "ml-1m.zip").write_bytes(b"something else")
    with pytest.raises(PmfkitError, match=message):
        movielens(name)
    assert not list(tmp_path.glob("cache/*"))
