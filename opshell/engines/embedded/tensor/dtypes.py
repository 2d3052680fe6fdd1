"""Dtypes, memory formats and layouts, under PyTorch's names and numbers."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from opshell.core.errors import OpTypeError

Array = np.ndarray[Any, Any]
NumpyType = np.dtype[Any]

BOOLEAN, INTEGRAL, FLOATING, COMPLEX = range(4)


class DType:
    def __init__(self, name: str, number: int, category: int, itemsize: int) -> None:
        self.name = name
        self.number = number
        self.category = category
        self.itemsize = itemsize
        self.is_floating_point = category == FLOATING
        self.is_complex = category == COMPLEX
        self.is_signed = category != BOOLEAN and not name.startswith("u")

    @cached_property
    def dtype(self) -> NumpyType:
        """numpy's type. Under this name numpy finds it too, so `np.zeros(2, float32)` works."""
        if self.name != "bfloat16":
            return np.dtype(self.name)
        import ml_dtypes  # slow to import, and few sessions need it

        numpy_type: NumpyType = np.dtype(ml_dtypes.bfloat16)
        return numpy_type

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return "bool_" if self.name == "bool" else self.name


bool_ = DType("bool", 11, BOOLEAN, 1)
uint8 = DType("uint8", 0, INTEGRAL, 1)
int8 = DType("int8", 1, INTEGRAL, 1)
int16 = DType("int16", 2, INTEGRAL, 2)
int32 = DType("int32", 3, INTEGRAL, 4)
int64 = DType("int64", 4, INTEGRAL, 8)
uint16 = DType("uint16", 27, INTEGRAL, 2)
uint32 = DType("uint32", 28, INTEGRAL, 4)
uint64 = DType("uint64", 29, INTEGRAL, 8)
float16 = DType("float16", 5, FLOATING, 2)
bfloat16 = DType("bfloat16", 15, FLOATING, 2)
float32 = DType("float32", 6, FLOATING, 4)
float64 = DType("float64", 7, FLOATING, 8)
complex64 = DType("complex64", 9, COMPLEX, 8)
complex128 = DType("complex128", 10, COMPLEX, 16)

BY_NAME = {value.name: value for value in list(globals().values()) if isinstance(value, DType)}
OF_PYTHON_TYPE = {bool: bool_, int: int64, float: float64, complex: complex128}
BY_NUMBER = {dtype.number: dtype for dtype in BY_NAME.values()}
KNOWN: dict[NumpyType, DType] = {dtype.dtype: dtype for dtype in BY_NAME.values() if dtype is not bfloat16}


def dtype_of(numpy_type: NumpyType) -> DType:
    dtype = KNOWN.get(numpy_type)
    if dtype is None:
        if numpy_type.name not in BY_NAME or not numpy_type.isnative:
            raise OpTypeError(f"a tensor cannot hold numpy's {numpy_type}", hint=f"use one of {', '.join(BY_NAME)}")
        dtype = KNOWN[numpy_type] = BY_NAME[numpy_type.name]
    return dtype


class _Constant:
    """It is no named tuple, because `core.trees` would take that for a container."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return self.name


class MemoryFormat(_Constant):
    pass


class Layout(_Constant):
    pass


MEMORY_FORMATS = contiguous_format, preserve_format, channels_last, channels_last_3d = (
    MemoryFormat("contiguous_format"),
    MemoryFormat("preserve_format"),
    MemoryFormat("channels_last"),
    MemoryFormat("channels_last_3d"),
)
strided = Layout("strided")
