"""Where an array lies: in this machine's memory, as NumPy's, or on a GPU, as CuPy's.

A method's tables of rows lie wherever its back end placed them. NumPy's functions and operators pass a CuPy array on
to CuPy, so one piece of code serves both, provided that it never mixes the two kinds in one operation. The few
functions that call a CPU kernel are `functools.singledispatch`, and `pmfkit.kernels.cuda.arrays` has their GPU forms.
"""

import dataclasses
from typing import Any

import numpy as np


def is_on_device(value: object) -> bool:
    return hasattr(value, "__cuda_array_interface__")


def beside(values: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Return `values`, copied to the GPU if that is where `other` lies."""
    return np.asarray(values, like=other)


def on_host[T](value: T) -> T:
    """Return the array, or the list, tuple or dataclass of arrays, with each one on a GPU copied to NumPy."""
    found: Any = value
    if is_on_device(found):
        return found.get()
    if isinstance(found, list | tuple):
        found = type(found)(map(on_host, found))
    elif dataclasses.is_dataclass(type(found)):
        fields = {field.name: on_host(getattr(found, field.name)) for field in dataclasses.fields(found)}
        found = dataclasses.replace(found, **fields)
    return found
