"""Arrays and numbers as ctypes passes them to C."""

from __future__ import annotations

import ctypes
from functools import cache
from typing import Any

import numpy as np

from opshell.engines.embedded.tensor.dtypes import Array, NumpyType
from opshell.engines.embedded.tensor.memory import strides_of
from opshell.engines.embedded.tensor.storage import address_of

_NUMBERS: dict[type, Any] = {bool: ctypes.c_bool, int: ctypes.c_int64, float: ctypes.c_double}


class Pointer:
    """A tensor's first element, as any ctypes function takes it. `strides` count elements."""

    def __init__(self, array: Array) -> None:
        self.address = address_of(array)
        self.shape, self.strides = array.shape, strides_of(array)
        self.ndim, self.size, self.dtype = array.ndim, array.size, array.dtype
        self._array = array  # keeps the memory alive
        self._as_parameter_ = ctypes.cast(self.address, _pointer_type(array.dtype))

    def __repr__(self) -> str:
        return f"<pointer to {self.dtype}{list(self.shape)} at {self.address:#x}>"


def is_c_function(function: Any) -> bool:
    return isinstance(function, ctypes._CFuncPtr)  # type: ignore[attr-defined]


def as_c_value(value: Any) -> Any:
    """For a function without `argtypes`, to which ctypes would pass 32 bits of an int, and no float at all."""
    return _NUMBERS[type(value)](value) if type(value) in _NUMBERS else value


@cache
def _pointer_type(dtype: NumpyType) -> Any:
    """A typed pointer lets `argtypes` catch a wrong dtype. C sees half floats as their bits, complex ones as pairs."""
    if dtype.kind == "c":
        dtype = np.finfo(dtype).dtype
    elif dtype.name in ("float16", "bfloat16"):
        dtype = np.dtype(np.uint16)
    return ctypes.POINTER(np.ctypeslib.as_ctypes_type(dtype))
