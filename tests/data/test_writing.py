import errno
import io
import json
import os
import subprocess
import sys
import zipfile

import polars as pl
import pytest

from pmfkit.data import atomic_write, check_output, printable, read_pairs, write_csv, write_json, write_table
from pmfkit.errors import PmfkitError

FORMULAS = ["=1+1", "+x", "-x", "@x", "'=x", "-5", "'tis"]
FRAME = pl.DataFrame({"user": range(len(FORMULAS)), "item": FORMULAS})


def test_formulas_are_written_as_text(tmp_path):
    stream = io.BytesIO()
    write_csv([FRAME[:3], FRAME[3:]], stream)
    assert pl.read_csv(stream.getvalue())["item"].to_list() == [
        "'=1+1",
        "'+x",
        "'-x",
        "'@x",
        "''=x",
        "-5",
        "'tis",
    ]
    write_table(FRAME, tmp_path / "a.XLSX")
    with zipfile.ZipFile(tmp_path / "a.XLSX") as book:
        assert b"<f>" not in book.read("xl/worksheets/sheet1.xml")
    assert read_pairs(io.BytesIO(stream.getvalue())).equals(FRAME)
    assert read_pairs(tmp_path / "a.XLSX").equals(FRAME)


@pytest.mark.parametrize("height", [0, 3])
def test_json_is_one_array(height):
    stream = io.BytesIO()
    write_json([FRAME[:0], FRAME[: height // 2], FRAME[height // 2 : height]], stream)
    assert json.loads(stream.getvalue()) == FRAME[:height].to_dicts()


def test_what_cannot_be_written_is_an_error(tmp_path):
    with pytest.raises(PmfkitError, match=r"\.csv, \.tsv"):
        write_table(FRAME, tmp_path / "a.doc")
    with pytest.raises(PmfkitError, match="32,767 characters"):
        write_table(pl.DataFrame({"a": ["x" * 40_000]}), tmp_path / "a.xlsx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.xlsx"])
@pytest.mark.parametrize(
    ("failure", "seen"),
    [(OSError(errno.ENOSPC, "No space"), PmfkitError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_failure_leaves_the_earlier_file(saved, tmp_path, name, failure, seen):
    def frames():
        yield FRAME
        raise failure

    path = saved("earlier", name)
    with pytest.raises(seen):
        write_table(frames(), path)
    assert path.read_text() == "earlier"
    assert list(tmp_path.iterdir()) == [path]


def run(code, *arguments, **options):
    script = "import os, sys, pmfkit.data\nwith pmfkit.data.atomic_write(sys.argv[1]) as file: " + code
    return subprocess.run([sys.executable, "-c", script, *arguments], check=False, **options)


def test_a_kill_leaves_the_earlier_file(saved):
    path = saved("earlier")
    assert run("file.write(b'new'); file.flush(); os._exit(9)", path).returncode == 9
    assert path.read_text() == "earlier"


@pytest.mark.skipif(os.name != "posix", reason="needs /dev")
def test_devices_are_written_in_place(saved):
    path = saved("earlier ")
    with path.open("a") as log:
        run("file.write(b'new')", "/dev/stdout", stdout=log)
    assert path.read_text() == "earlier new"
    write_table(FRAME, os.devnull)
    assert not os.path.isfile(os.devnull)


@pytest.mark.skipif(os.name != "posix", reason="needs symlinks and modes")
def test_links_and_permissions_are_kept(saved, tmp_path):
    path, link = saved("earlier"), tmp_path / "link"
    path.chmod(0o600)
    link.symlink_to(path)
    with atomic_write(link) as file:
        file.write(b"new")
    assert (link.is_symlink(), path.read_text(), path.stat().st_mode & 0o777) == (True, "new", 0o600)


def test_outputs_are_checked_before_any_work(saved, tmp_path):
    path = saved("a,x,1")
    os.link(path, tmp_path / "twin")
    for output, message in (
        ("twin", "also an input"),
        ("no/out", "no folder"),
        (".", "a folder"),
        ("n" * 300, "cannot"),
    ):
        with pytest.raises(PmfkitError, match=message):
            check_output(tmp_path / output, [None, path])
    with pytest.raises(PmfkitError, match="also an input"):
        check_output(path, [tmp_path])
    check_output(tmp_path / "new", [path, tmp_path, "missing"])
    assert sorted(os.listdir(tmp_path)) == ["ratings.csv", "twin"]


def test_printable_text_cannot_act_on_a_terminal():
    assert printable("é\x1b[2J\n\x9b\u202e 👩\u200d💻") == "é\\x1b[2J\\n\\x9b\\u202e 👩\u200d💻"
