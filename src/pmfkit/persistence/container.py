"""A plain tree to one file and back: safetensors for its arrays, JSON for the rest, and a checksum over both.

Reading builds nothing but dicts, lists, numbers, text and arrays, so a file cannot run code.
"""

import hashlib
import json
import mmap
import struct
from collections.abc import Collection
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open

from pmfkit.errors import PmfkitError
from pmfkit.io.files import AnyPath, atomic_write, checked_path
from pmfkit.io.terminal import printable

Tree = Any
"""Dicts and lists, nested to any depth, of numbers, text, None and arrays."""
Arrays = dict[str, np.ndarray]

_DTYPES = {
    "float64": "F64",
    "int64": "I64",
    "float32": "F32",
    "int32": "I32",
    "uint32": "U32",
    "float16": "F16",
    "uint16": "U16",
    "int8": "I8",
    "uint8": "U8",
}


class Contents(NamedTuple):
    tree: Tree
    version: int
    checksum: str


def write(path: AnyPath, kind: str, version: int, tree: Tree) -> None:
    """Safetensors' own writers shuffle the metadata, so equal models would differ, and cannot write to our file."""
    text, arrays = _flattened(tree)
    metadata = {"format": kind, "version": str(version), "record": text, "sha256": _checksum(text, arrays)}
    header: dict[str, object] = {"__metadata__": metadata}
    widest_first = sorted(arrays, key=lambda name: -arrays[name].itemsize)  # That keeps each one aligned.
    end = 0
    for name in widest_first:
        array, start, end = arrays[name], end, end + arrays[name].nbytes
        header[name] = {"dtype": _DTYPES[array.dtype.name], "shape": array.shape, "data_offsets": [start, end]}
    encoded = json.dumps(header).encode()
    encoded += b" " * (-len(encoded) % 8)
    with atomic_write(path, private=True) as file:
        file.write(struct.pack("<Q", len(encoded)) + encoded)
        for name in widest_first:
            file.write(arrays[name].reshape(-1).data)


def read(path: AnyPath, kind: str, newest: int, mapped: Collection[str] = ()) -> Contents:
    """The arrays whose paths match a pattern in `mapped` stay on disk."""
    location, shown = checked_path(path), printable(path)
    try:
        with open(location, "rb") as raw:
            claims_to_be_ours = f'"format": "{kind}"'.encode() in raw.read(100)
        with safe_open(location, "numpy", backend="pread") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != kind:
                raise PmfkitError(f"{shown} is not a {kind} file")
            if (version := int(metadata["version"])) > newest:
                raise PmfkitError(
                    f"{shown} has format version {version}, and this pmfkit reads up to {newest}: upgrade pmfkit"
                )
            names = file.keys()
            on_disk = {name for name in names for pattern in mapped if fnmatchcase(name, pattern)}
            arrays = {name: _map(location, name) if name in on_disk else file.get_tensor(name) for name in names}
        if metadata["sha256"] != _checksum(metadata["record"], arrays) or version < 1:
            raise ValueError("its checksum does not match")
        tree = _joined(json.loads(metadata["record"]), "", arrays)
        if arrays:
            raise ValueError(f"nothing refers to its array {min(arrays)}")
        return Contents(tree, version, metadata["sha256"])
    except OSError as error:
        raise PmfkitError(f"cannot read {shown}: {printable(error.strerror or error)}") from None
    except PmfkitError:
        raise
    except (SafetensorError, KeyError, TypeError, ValueError, RecursionError) as error:
        if isinstance(error, SafetensorError) and not claims_to_be_ours:
            raise PmfkitError(f"{shown} is not a {kind} file") from None
        raise damaged(path, error) from None


def _map(location: str, name: str) -> np.ndarray:
    """One array of a file whose header safetensors has checked. Its own reader can only copy."""
    with open(location, "rb") as file:
        (length,) = struct.unpack("<Q", file.read(8))
        entry, data = json.loads(file.read(length))[name], mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    dtype = {code: dtype for dtype, code in _DTYPES.items()}[entry["dtype"]]
    return np.ndarray(entry["shape"], dtype, data, 8 + length + entry["data_offsets"][0])


def damaged(path: AnyPath, cause: object) -> PmfkitError:
    return PmfkitError(f"{printable(path)} is damaged or incomplete ({printable(cause)}): use another copy")


def digest(tree: Tree) -> str:
    return _checksum(*_flattened(tree))


def _checksum(text: str, arrays: Arrays) -> str:
    checksum = hashlib.sha256(text.encode())
    for name, array in sorted(arrays.items()):
        checksum.update(f"{name} {array.dtype.name} {array.shape}".encode())
        checksum.update(array.reshape(-1).data)
    return checksum.hexdigest()


def _flattened(tree: Tree) -> tuple[str, Arrays]:
    """JSON, in which each array leaves the word "array", and the arrays under their dotted paths."""
    arrays: Arrays = {}

    def visit(value: Tree, name: str) -> Tree:
        if isinstance(value, np.ndarray):
            arrays[name] = np.ascontiguousarray(value)
            return "array"
        if isinstance(value, dict):
            return {key: visit(item, f"{name}.{key}") for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [visit(item, f"{name}.{place}") for place, item in enumerate(value)]
        return value.item() if isinstance(value, np.generic) else value

    return json.dumps(visit(tree, "")), arrays


def _joined(value: Tree, name: str, arrays: Arrays) -> Tree:
    """The inverse of `_flattened`. It takes the arrays out of `arrays`."""
    if isinstance(value, dict):
        return {key: _joined(item, f"{name}.{key}", arrays) for key, item in value.items()}
    if isinstance(value, list):
        return [_joined(item, f"{name}.{place}", arrays) for place, item in enumerate(value)]
    return arrays.pop(name, value)
