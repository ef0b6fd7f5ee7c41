"""The model file: whole or not at all, and never trusted."""

import dataclasses
import datetime
import errno
import functools
import operator
import os
import pickle
import random
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from answers import FIXTURES
from support import BASE, METHODS, fitted, stars

import pmfkit
from pmfkit import PmfkitError
from pmfkit.data.column import Column
from pmfkit.inference import memory
from pmfkit.persistence import container, schema


@pytest.fixture
def path(tmp_path):
    fitted("gibbs").save(tmp_path / "model.pmf")
    return tmp_path / "model.pmf"


def test_another_process_gives_the_same_lists(path):
    code = "import pmfkit, sys; print(pmfkit.load(sys.argv[1]).recommend().write_csv(), end='')"
    assert (
        subprocess.check_output([sys.executable, "-c", code, path], text=True)
        == fitted("gibbs").recommend().write_csv()
    )


def test_any_cut_or_changed_byte_is_noticed(path):
    data, rng = path.read_bytes(), random.Random(0)
    header = int.from_bytes(data[:8], "little")
    places = [*range(0, 130, 3), *rng.sample(range(header - 8), 60), *rng.sample(range(header + 8, len(data)), 20)]
    for place in places:
        for spoiled in data[:place], data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]:
            path.write_bytes(spoiled)
            with pytest.raises(PmfkitError, match=r"is damaged|is not a pmfkit model"):
                pmfkit.load(path)


def test_foreign_and_newer_files_are_named_as_such(path, tmp_path):
    other, marker = tmp_path / "other", tmp_path / "ran"

    class Runs:
        def __reduce__(self):
            return Path.touch, (marker,)

    for data in b"", b"user,item,rating\n1,2,3\n", pickle.dumps(Runs()), safetensors.numpy.save({"a": np.ones(2)}):
        other.write_bytes(data)
        with pytest.raises(PmfkitError, match="other is not a pmfkit model file"):
            pmfkit.load(other)
    assert not marker.exists()
    path.write_bytes(path.read_bytes().replace(b'"version": "4"', b'"version": "7"'))
    with pytest.raises(PmfkitError, match=r"format version 7.*upgrade pmfkit"):
        pmfkit.load(path)
    for missing in tmp_path / "nothing", tmp_path:
        with pytest.raises(PmfkitError, match="cannot read"):
            pmfkit.load(missing)


@pytest.mark.parametrize("name", ["gibbs", "hinge", "constrained"])
def test_arrays_that_do_not_fit_are_refused_though_the_checksum_is_right(name, path):
    fitted(name).save(path)
    arrays = safetensors.numpy.load_file(path)
    with safetensors.safe_open(path, "numpy") as file:
        metadata = file.metadata()
    for key, array in arrays.items():
        wild = np.nan if array.dtype.kind == "f" else np.iinfo(array.dtype).max
        for changed in array[:1], array[None], array.astype(np.int8), np.full_like(array, wild):
            if changed.tobytes() != array.tobytes() or changed.shape != array.shape:
                forged = arrays | {key: np.ascontiguousarray(changed)}
                safetensors.numpy.save_file(
                    forged, path, metadata | {"sha256": container._checksum(metadata["record"], forged)}
                )
                with pytest.raises(PmfkitError, match="is damaged"):
                    pmfkit.load(path)


@pytest.fixture(scope="module")
def shop_file(tmp_path_factory):
    """A file that has every ranking term."""
    path = tmp_path_factory.mktemp("shop") / "model.pmf"
    pmfkit.load(FIXTURES / "v3-shop.pmf").save(path)
    return path


@pytest.mark.parametrize(
    ("field", "change", "reason"),
    [
        ("parts.exposure.settings", lambda old: old | {"stray": 1}, "unknown field `stray` - at `$.{}`"),
        ("parts.exposure.settings", lambda old: {}, "missing required field `powers` - at `$.{}`"),
        ("parts.rating_model.likelihood.kind", lambda old: "other", "'other' - at `$.{}`"),
        ("parts.rating_model.likelihood.scale.typical_weight", lambda old: 0, "> 0.0 - at `$.{}`"),
        ("parts.rating_model.likelihood.scale.center", lambda old: np.inf, " - at `$.{}`"),
        ("parts.rating_model.likelihood.scale.low", lambda old: np.nan, "got NaN - at `$.{}`"),
        ("parts.rating_model.rows.items.means", lambda old: 1, "got `int` - at `$.{}`"),
        ("parts.rating_model.rows.items.means", lambda old: old.astype(float), "float32, got float64 - at `$.{}`"),
        ("parts.rating_model.rows.items.noise_factors", np.negative, "Expected positive numbers - at `$.{}`"),
        ("parts.exposure.precisions.items", np.negative, "positive definite matrix - at `$.{}`"),
        ("parts.relevance.anytime.intercepts", lambda old: old[:3], "length 4 on axis 0, got 3 - at `$.{}`"),
        ("parts.relevance.anytime.signals", lambda old: old[::-1], "must start with the exposure model"),
        ("parts.relevance.order.tables.next", lambda old: old | {"indexes": ~old["indexes"]}, "range - at `$.{}`"),
        ("parts.exposure", lambda old: None, "the exposure model is missing"),
        ("training.method", lambda old: old | {"rank": -1}, "not -1 - at `$.{}`"),
    ],
)
def test_a_record_that_does_not_fit_is_refused_with_what_and_where(field, change, reason, shop_file, tmp_path):
    tree = container.read(shop_file, schema.KIND, schema.VERSION).tree
    *parents, name = field.split(".")
    record = functools.reduce(operator.getitem, parents, tree)
    record[name] = change(record[name])
    container.write(tmp_path / "model.pmf", schema.KIND, schema.VERSION, tree)
    with pytest.raises(PmfkitError, match=f"is damaged.*{re.escape(reason.format(field))}"):
        pmfkit.load(tmp_path / "model.pmf")


@pytest.mark.parametrize(
    ("name", "change", "reason"),
    [
        ("places", lambda places: places + 2, "not in the order of the ratings"),
        ("places", lambda places: places[::-1].copy(), "not in the order of the ratings"),
        ("columns", lambda columns: {}, "do not have the columns"),
        ("columns", lambda own: {"time": own["time"] | {"values": own["time"]["values"][1:]}}, "the wrong length"),
    ],
)
def test_events_that_do_not_fit_their_counts_are_refused(name, change, reason, path):
    clicks = {"user": [1, 1, 2, 2, 2], "item": [1, 1, 2, 2, 3], "time": [1, 2, 3, 4, 5]}
    pmfkit.fit(clicks, pmfkit.Implicit(rank=2)).save(path)
    tree = container.read(path, schema.KIND, schema.VERSION).tree
    events = tree["ratings"]["events"]
    events[name] = change(events[name])
    container.write(path, schema.KIND, schema.VERSION, tree)
    with pytest.raises(PmfkitError, match=f"is damaged.*{reason}"):
        pmfkit.load(path)


def test_a_full_disk_leaves_the_earlier_file(path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(PmfkitError, match="No space left"):
        fitted("als").save(path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [before]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fifty_kills_never_leave_half_a_model(tmp_path):
    """Each child writes two models' files in turn. Forking spares fifty start-ups."""
    paths = [tmp_path / f"{name}.pmf" for name in ("model", "gibbs", "als")]
    for path in paths[1:]:
        fitted(path.stem).save(path)
    code = """
import os, random, signal, sys, time
from pmfkit.persistence import container, schema
target, *sources = sys.argv[1:]
trees = [container.read(source, schema.KIND, schema.VERSION).tree for source in sources]
whole, seen = [open(source, "rb").read() for source in sources], set()
container.write(target, schema.KIND, schema.VERSION, trees[0])
for _ in range(50):
    if not (child := os.fork()):
        while True:
            container.write(target, schema.KIND, schema.VERSION, trees[random.getrandbits(1)])
    time.sleep(random.uniform(0, 0.05))
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
    seen.add(whole.index(open(target, "rb").read()))
print(len(seen))
"""
    assert subprocess.check_output([sys.executable, "-c", code, *paths], text=True).strip() == "2"


def test_a_checkpoint_of_another_fit_is_refused_and_kept(tmp_path):
    pmfkit.fit(stars()[0], METHODS["als"], checkpoint=tmp_path / "state")
    before = (tmp_path / "state").read_bytes()
    for data, options in (stars()[1], {}), (stars()[0], {"seed": 1}):
        with pytest.raises(PmfkitError, match="checkpoint of a fit with other"):
            pmfkit.fit(data, METHODS["als"], checkpoint=tmp_path / "state", **options)
    assert (tmp_path / "state").read_bytes() == before
    (tmp_path / "notes").write_text("precious")
    with pytest.raises(PmfkitError, match="not a pmfkit checkpoint"):
        pmfkit.fit(BASE, checkpoint=tmp_path / "notes")


def test_a_fit_too_large_for_memory_is_refused_with_the_figure(monkeypatch):
    assert memory.available() > 1e8
    monkeypatch.setattr(memory, "available", lambda: 10**8)
    with pytest.raises(PmfkitError, match=r"needs about \d+\.\d GB of memory and 0.1 GB is free"):
        pmfkit.fit([(k, k, k % 5) for k in range(20_000)], pmfkit.Gibbs(rank=512))


@pytest.mark.skipif(os.name != "posix", reason="needs file modes")
def test_new_files_are_private_and_replaced_ones_keep_their_mode(tmp_path):
    pmfkit.fit(stars()[0], METHODS["als"], checkpoint=tmp_path / "state").save(path := tmp_path / "model.pmf")
    assert [file.stat().st_mode & 0o777 for file in tmp_path.iterdir()] == [0o600, 0o600]
    path.chmod(0o640)
    fitted("als").save(path)
    assert path.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("step", [1, 10**10])
def test_times_are_kept(step, path):
    ratings = stars()[0]
    ratings = dataclasses.replace(ratings, columns={"time": Column(np.arange(len(ratings)) * step - 5)})
    pmfkit.fit(ratings, METHODS["textbook"]).save(path)
    np.testing.assert_array_equal(pmfkit.load(path).ratings.times, ratings.times)


def test_a_model_knows_its_file_and_the_day_of_its_fit(path):
    with safetensors.safe_open(path, "numpy") as file:
        assert pmfkit.load(path).checksum == file.metadata()["sha256"]
    assert fitted("gibbs").checksum is pmfkit.load(path).update([(1, 2, 3)]).checksum is None
    age = datetime.datetime.now(datetime.UTC).date() - datetime.date.fromisoformat(
        pmfkit.load(path).summary().fitted_at
    )
    assert age.days in (0, 1)
