"""Converting a Scalar argument to a tensor's dtype. As in PyTorch, one that does not fit is refused, not wrapped."""

from __future__ import annotations

import math
from functools import cache

import numpy as np

from opshell.core.errors import OpRuntimeError
from opshell.engines.embedded.tensor.dtypes import Array, NumpyType


@cache
def limits_of(dtype: NumpyType) -> tuple[float, float]:
    """The lowest and the largest finite number of a dtype other than bool, or of the parts of a complex one."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    # numpy's finfo does not know bfloat16.
    largest = (2 - 2.0**-7) * 2.0**127 if dtype.name == "bfloat16" else float(np.finfo(dtype).max)
    return -largest, largest


def require_fit(number: complex, dtype: NumpyType) -> None:
    if dtype.kind == "b":
        return
    lowest, largest = limits_of(dtype)
    if dtype.kind == "u" and isinstance(number, int):
        lowest = -largest  # PyTorch lets the integer -1 stand for an unsigned type's largest
    fits = lowest <= number.real <= largest or (dtype.kind not in "iu" and not math.isfinite(number.real))
    if not fits or (number.imag and dtype.kind != "c"):
        raise OpRuntimeError(f"{number} does not fit in {dtype}")


def as_element(value: complex | Array, dtype: NumpyType) -> Array:
    """A number or a zero-dimensional array, as a zero-dimensional array of this dtype."""
    given = np.asarray(value)
    if given.ndim:
        raise OpRuntimeError(f"the value must be zero-dimensional, not of the shape {list(given.shape)}")
    require_fit(given.item(), dtype)
    return (given if dtype.kind in "cb" else given.real).astype(dtype)
