"""A tensor's shape, strides, dtype and keys: everything about it except its values."""

from __future__ import annotations

import math
from typing import NamedTuple

from opshell.engines.embedded.tensor.dtypes import NumpyType, dtype_of
from opshell.engines.embedded.tensor.geometry import Shape, contiguous_strides, same_layout
from opshell.engines.embedded.tensor.storage import Storage
from opshell.engines.embedded.tensor.tensor import Tensor


class Layout(NamedTuple):
    shape: Shape
    steps: Shape  # the strides as numpy has them, in bytes
    dtype: NumpyType
    keys: int

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_contiguous(self) -> bool:
        in_order = [stride * self.dtype.itemsize for stride in contiguous_strides(self.shape)]
        return same_layout(self.shape, self.steps, in_order)

    def lies_like(self, other: Layout) -> bool:
        return (self.shape, self.steps, self.dtype) == (other.shape, other.steps, other.dtype)

    def is_transpose_of(self, other: Layout) -> bool:
        return (self.shape[::-1], self.steps[::-1]) == (other.shape, other.steps)

    def __str__(self) -> str:
        return f"{dtype_of(self.dtype).name}{list(self.shape)}"


def layout_of(tensor: Tensor) -> Layout:
    array = tensor._array
    return Layout(array.shape, array.strides, array.dtype, tensor._keys)


def shallow_copy(tensor: Tensor) -> Tensor:
    """Another Python object with the same memory and the same autograd state."""
    other = object.__new__(type(tensor))
    vars(other).update(vars(tensor))
    if other._storage is not None:
        other._storage.tensors[id(other)] = other
    return other


def scratch_copy(tensor: Tensor) -> Tensor:
    """A tensor with the same values and layout in memory of its own, which may be written without harm."""
    storage = tensor.untyped_storage()
    copy = object.__new__(tensor._runtime.Tensor)
    copy._keys, copy.grad_fn, copy.output_nr = tensor._keys, tensor.grad_fn, tensor.output_nr
    memory = Storage(None if storage.buffer is None else storage.buffer.copy(), storage.nbytes())
    return copy._place(memory, *tensor._placement(), tensor._array.dtype)
