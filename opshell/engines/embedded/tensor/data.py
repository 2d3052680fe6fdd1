"""What `tensor(data)` makes of numbers, nested lists, arrays and tensors."""

from __future__ import annotations

from functools import reduce
from typing import Any

import numpy as np

from opshell.core.errors import OpRuntimeError, OpTypeError, OpValueError
from opshell.engines.embedded.dispatch.conversion import NUMBERS
from opshell.engines.embedded.tensor.dtypes import INTEGRAL, Array, DType, NumpyType, dtype_of
from opshell.engines.embedded.tensor.promotion import number_type, promote_types


def array_from(data: Any, dtype: DType | None) -> Array:
    """A copy of the data. Python's floats count as float32, while numpy's keep their precision."""
    found: set[NumpyType] = set()
    plain = _without_tensors(data, found)
    try:
        array = np.array(plain, order="C" if 0 in getattr(plain, "strides", ()) else "K")
    except ValueError:
        raise OpValueError("the data is ragged: lists at the same depth must have the same length") from None
    dtype_of(array.dtype)
    wanted = dtype or dtype_of(reduce(promote_types, found or {number_type(0.0)}))
    if array.dtype.kind == "c" and not wanted.is_complex and not hasattr(data, "dtype"):
        raise OpTypeError(f"complex numbers do not fit in {wanted}")
    if wanted.category == INTEGRAL and array.dtype.kind in "iuf" and array.size and not hasattr(data, "dtype"):
        limits = np.iinfo(wanted.dtype)
        lowest = limits.min if limits.min or array.dtype.kind == "f" else -limits.max
        if not lowest <= array.min().item() <= array.max().item() <= limits.max:
            raise OpRuntimeError(f"the data does not fit in {wanted}")
    with np.errstate(all="ignore"):
        return array.astype(wanted.dtype, copy=False)


def _without_tensors(data: Any, found: set[NumpyType]) -> Any:
    """The data with arrays for its tensors. Notes the dtype of every element."""
    if type(data) in NUMBERS:
        found.add(number_type(data))
        return data
    if not isinstance(data, list | tuple | range):
        array = _only_element(data) if hasattr(data, "_keys") else np.asarray(data)
        found.add(array.dtype)
        return array
    kinds = set(map(type, data))
    if kinds <= NUMBERS:
        found.update(number_type(kind()) for kind in kinds)
        return data
    return [_without_tensors(item, found) for item in data]


def _only_element(tensor: Any) -> Any:
    """As in PyTorch, a tensor in a list counts as one number, whatever its dimensions."""
    if tensor.numel() != 1:
        raise OpValueError("a tensor in a list must have one element", hint="aten.stack() joins larger ones")
    return tensor._values().reshape(())
