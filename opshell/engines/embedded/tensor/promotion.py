"""PyTorch's type promotion, which is not numpy's: an int64 tensor times a float16 one is float16."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from opshell.core.errors import OpRuntimeError
from opshell.engines.embedded.tensor import dtypes
from opshell.engines.embedded.tensor.dtypes import COMPLEX, FLOATING, INTEGRAL, Array, NumpyType, dtype_of

FLOAT32, FLOAT64, INT64, BOOL = (np.dtype(name) for name in ("float32", "float64", "int64", "bool"))
_OF_NUMBER: dict[type, NumpyType] = {bool: BOOL, int: INT64, float: FLOAT32, complex: np.dtype("complex64")}


def category(dtype: NumpyType) -> int:
    return dtype_of(dtype).category


@cache
def promote_types(first: NumpyType, second: NumpyType) -> NumpyType:
    if first == second:
        return first
    low, high = sorted((dtype_of(first), dtype_of(second)), key=lambda dtype: (dtype.category, dtype.itemsize))
    if high.category >= FLOATING > low.category:
        return high.dtype
    if {low, high} & {dtypes.uint16, dtypes.uint32, dtypes.uint64}:
        raise OpRuntimeError(f"{low} and {high} have no common type", hint="convert one with .to()")
    if high.category == FLOATING:
        return FLOAT32 if low.itemsize == high.itemsize else high.dtype
    return np.promote_types(compute_type(low.dtype), high.dtype)


def result_type(*operands: Any) -> NumpyType:
    """The dtype of an elementwise result. Operands are arrays or Python numbers; None is passed over.

    Tensors with dimensions decide. Zero-dimensional ones, and then numbers, count only if of a higher category.
    """
    ranks: list[NumpyType | None] = [None, None, None]
    for operand in operands:
        if operand is None:
            continue
        number_type = _OF_NUMBER.get(type(operand))
        rank, dtype = (2, number_type) if number_type is not None else (0 if operand.ndim else 1, operand.dtype)
        so_far = ranks[rank]
        ranks[rank] = dtype if so_far is None else promote_types(so_far, dtype)
    result, *weaker = (dtype for dtype in ranks if dtype is not None)
    for dtype in weaker:
        if category(dtype) == COMPLEX and category(result) == FLOATING:
            result = promote_types(result, _OF_NUMBER[complex])
        elif category(dtype) > category(result):
            result = dtype
    return result


def number_type(number: complex) -> NumpyType:
    """The dtype of a tensor made from this Python number."""
    return _OF_NUMBER[type(number)]


def floating(dtype: NumpyType) -> NumpyType:
    """The dtype of a result that cannot be integral, such as a quotient's."""
    return dtype if category(dtype) >= FLOATING else FLOAT32


def compute_type(dtype: NumpyType) -> NumpyType:
    """What to do arithmetic in: the 16-bit floats are too coarse to accumulate in."""
    return FLOAT32 if dtype.itemsize == 2 and category(dtype) == FLOATING else dtype


def widened(array: Array) -> Array:
    """The array in its `compute_type`."""
    return array.astype(compute_type(array.dtype), copy=False)


def sum_type(dtype: NumpyType) -> NumpyType:
    return dtype if category(dtype) >= FLOATING else INT64


def can_cast(source: NumpyType, target: NumpyType) -> bool:
    """Whether an in-place or out= op may store a result. Precision may be lost, but a float cannot become an int."""
    return category(source) <= category(target)


def is_integral(dtype: NumpyType) -> bool:
    """Whether the dtype is an integer or bool."""
    return category(dtype) <= INTEGRAL
