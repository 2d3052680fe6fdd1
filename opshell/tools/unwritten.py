"""Telling what `empty` left in memory from what an op has computed."""

from __future__ import annotations

from typing import Any

import numpy as np

from opshell.core.op_names import op_name
from opshell.core.schema import returns_view
from opshell.engines.protocol import Engine
from opshell.engines.tensor_access import Array

# Note [Marked NaNs]
# Unwritten memory may hold NaNs, and often holds those of the run before. An op that fills only a part of it, such as
# `index_put_`, then returns NaNs that it did not make. Their places do not tell them from new ones, since a second run
# makes its NaNs where the first did. So while NaNs are sought, those in unwritten memory get a payload that no kernel
# produces. They stay NaNs, and no other value is touched. A real device's memory is read through a copy, and stays
# unmarked: there they count as NaNs that the op was given.
_PAYLOAD = 0x15  # it fits below the quiet bit of bfloat16
_INDEXING = {"index", "indices", "mask"}


def leaves_memory_unwritten(op: str) -> bool:
    """Whether the op's result holds whatever its memory held before."""
    name = op_name(op)
    words = name.name.strip("_").split("_")
    return name.namespace == "aten" and ("empty" in words or words[0] == "resize" or name.name == "set_")


def mark_nans(array: Array, first: int = 0) -> None:
    """From the element `first` on, in the order of memory. See Note [Marked NaNs]."""
    flat = array.ravel("K")[first:]
    if _can_be_marked(array) and flat.flags.writeable and np.may_share_memory(flat, array):
        with np.errstate(all="ignore"):
            _bits(flat)[np.isnan(flat)] = _mark(array)


def is_marked(array: Array) -> Array:
    """For each element, whether it is a NaN that lay in unwritten memory."""
    marked: Array = _bits(array) == _mark(array) if _can_be_marked(array) else np.zeros(array.shape, bool)
    return marked


def _can_be_marked(array: Array) -> bool:
    return array.dtype.name in ("float16", "bfloat16", "float32", "float64")


def _bits(array: Array) -> Array:
    return array.view(f"u{array.itemsize}")


def _mark(array: Array) -> Any:
    return _bits(np.array([np.nan], array.dtype))[0] | _PAYLOAD


class UnwrittenMemory:
    """The storages that `empty` and its kin gave out, and that no op has filled since."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._access = engine, engine.tensor_access()
        self._addresses: set[int] = set()

    def is_defined(self, op: str, result: Any) -> bool:
        """Take note of an op's result, and say whether its values mean anything."""
        address, schema = self._access.address(result), self._engine.schema(op)
        if leaves_memory_unwritten(op):
            self._addresses.add(address)
            return False
        is_partial = schema.is_mutable and any(each.name in _INDEXING for each in schema.arguments)
        if returns_view(schema) or (is_partial and not any(each.is_out for each in schema.arguments)):
            return address not in self._addresses
        if not schema.is_mutable or result.numel() * result.element_size() >= result.untyped_storage().nbytes():
            self._addresses.discard(address)
        return True
