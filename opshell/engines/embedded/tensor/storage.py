"""The bytes that a tensor and its views share."""

from __future__ import annotations

import math
import os
import weakref
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from opshell.core.errors import OpRuntimeError
from opshell.engines.embedded.tensor.dtypes import Array, NumpyType
from opshell.engines.embedded.tensor.geometry import span

if TYPE_CHECKING:
    from opshell.engines.embedded.tensor.memory import TensorMemory

_ONE_ZERO = bytes(16)
_ALWAYS_FITS = 1 << 26


def blank(shape: Sequence[int], dtype: NumpyType) -> Array:
    """A read-only array of zeros that takes no memory, however large: what a meta tensor has for data."""
    return np.ndarray(tuple(shape), dtype, _ONE_ZERO, 0, (0,) * len(shape))


def require_room(shape: Sequence[int], itemsize: int) -> None:
    """Refuse more memory than the machine has. The system would grant it, and kill the process at the first write."""
    nbytes = math.prod(shape) * itemsize
    if nbytes > _ALWAYS_FITS and nbytes > _physical_memory():
        raise out_of_memory(nbytes)


def out_of_memory(nbytes: int) -> OpRuntimeError:
    message = f"not enough memory for a tensor of {nbytes / 2**30:,.1f} GiB"
    return OpRuntimeError(message, hint='device="meta" gives shapes without memory')


@cache
def _physical_memory() -> float:
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, ValueError, OSError):
        return math.inf


def _new_bytes(nbytes: int) -> Array:
    require_room((nbytes,), 1)
    try:
        return np.zeros(nbytes, np.uint8)
    except MemoryError:
        raise out_of_memory(nbytes) from None


class Sharers:
    """The living tensors of a storage, by id. A WeakValueDictionary would double the cost of making a view."""

    __slots__ = ("_limit", "_references")

    def __init__(self) -> None:
        self._references: dict[int, weakref.ref[TensorMemory]] = {}
        self._limit = 16

    def __setitem__(self, key: int, tensor: TensorMemory) -> None:
        references = self._references
        references[key] = weakref.ref(tensor)
        if len(references) > self._limit:
            for other, reference in list(references.items()):
                if reference() is None:
                    references.pop(other, None)
            self._limit = 2 * len(references) + 16

    def __delitem__(self, key: int) -> None:
        del self._references[key]

    def values(self) -> list[TensorMemory]:
        tensors = (reference() for reference in list(self._references.values()))
        return [tensor for tensor in tensors if tensor is not None]


class Storage:
    """`buffer` is a flat array of bytes, or None on the meta device."""

    def __init__(self, buffer: Array | None, nbytes: int) -> None:
        self.buffer = buffer
        self._nbytes = nbytes
        self.tensors = Sharers()

    @classmethod
    def allocate(cls, nbytes: int, meta: bool) -> Storage:
        return cls(None if meta else _new_bytes(nbytes), nbytes)

    @classmethod
    def under(cls, array: Array, stride: Sequence[int]) -> Storage:
        """The memory from an array's first element to its last."""
        if array.flags.c_contiguous:
            flat = array.reshape(-1)
        else:
            flat = np.lib.stride_tricks.as_strided(array, (span(array.shape, stride),), (array.itemsize,))
        return cls(flat.view(np.uint8), flat.nbytes)

    def nbytes(self) -> int:
        return self._nbytes

    size = nbytes

    def data_ptr(self) -> int:
        return 0 if self.buffer is None or not self._nbytes else address_of(self.buffer)

    def array(self, size: Sequence[int], stride: Sequence[int], offset: int, dtype: NumpyType) -> Array:
        itemsize = dtype.itemsize
        if min((*size, *stride, offset)) < 0:
            raise OpRuntimeError(f"size {list(size)}, strides {list(stride)} and offset {offset} cannot be negative")
        if self.buffer is not None and self._nbytes and 0 not in size:
            try:  # numpy checks the bounds too, and faster
                return np.ndarray(size, dtype, self.buffer, offset * itemsize, [step * itemsize for step in stride])
            except (ValueError, TypeError, OverflowError):
                pass
        needed = 0 if 0 in size else (offset + span(size, stride)) * itemsize
        if needed > self._nbytes:
            raise OpRuntimeError(
                f"a view of size {list(size)}, strides {list(stride)} and offset {offset} lies outside its storage: "
                f"it needs {needed} bytes, and there are {self._nbytes}"
            )
        try:
            if self.buffer is None:
                return blank(size, dtype)
            if not needed:
                return np.empty(size, dtype)
            return np.ndarray(size, dtype, self.buffer, offset * itemsize, [step * itemsize for step in stride])
        except ValueError as error:
            raise OpRuntimeError(f"there can be no tensor of size {list(size)}: {error}") from None

    def grow(self, nbytes: int) -> None:
        """Move to a larger buffer, and update every tensor of this storage, so that views still share their memory."""
        if nbytes <= self._nbytes:
            return
        if self.buffer is not None:
            old, self.buffer = self.buffer, _new_bytes(nbytes)
            self.buffer[: self._nbytes] = old
        self._nbytes = nbytes
        for tensor in self.tensors.values():
            tensor._place(self, tensor.shape, tensor.stride(), tensor._offset)

    def __repr__(self) -> str:
        return f"<storage of {self._nbytes} bytes>"


def address_of(array: Array) -> int:
    address: int = array.__array_interface__["data"][0]
    return address
