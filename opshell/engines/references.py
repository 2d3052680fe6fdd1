"""What `verify` and `bench` need of an engine to repeat a call with a reference kernel on the CPU."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from opshell.engines.tensor_access import Array

# Takes a call's arguments by name, with CPU tensors, and returns its result.
Reference = Callable[[dict[str, Any]], Any]


class View(NamedTuple):
    """Where a tensor's elements lie in its storage. The offset and the strides count elements."""

    storage: Any  # the same object for all tensors that share memory
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    conjugate: bool = False
    negative: bool = False

    @property
    def element_bytes(self) -> int:
        """The memory that its elements take. An expanded dimension takes none."""
        return (
            math.prod([size for size, step in zip(self.shape, self.strides, strict=True) if step]) * self.dtype.itemsize
        )

    @property
    def byte_range(self) -> tuple[int, int]:
        """From the first element to the end of the last."""
        last = self.offset
        for size, stride in zip(self.shape, self.strides, strict=True):
            if not size:
                return 0, 0
            last += (size - 1) * stride
        return self.offset * self.dtype.itemsize, (last + 1) * self.dtype.itemsize


class References(Protocol):
    """No method goes through a kernel that is under test, but for the copy from a device that numpy cannot reach."""

    tensor_type: type
    device_type: type
    cpu: Any  # the CPU, as the value of a Device argument

    def view(self, tensor: Any) -> View:
        """Raises UnsupportedError for a tensor that is not dense, or has no values."""

    def read(self, storage: Any, start: int, stop: int) -> Array:
        """Some bytes of a storage. They are a copy only if they must be."""

    def values(self, tensor: Any) -> Array:
        """A tensor's elements. They are a copy only if they must be."""

    def allocate(self, size: int) -> Any:
        """A CPU storage of this many bytes, which `read` shows for writing."""

    def tensor(self, view: View, storage: Any, offset: int) -> Any:
        """Such a tensor in another storage, which is the CPU's. Autograd does not know it."""

    def cpu_kernel(self, op: str, *, pinned: bool = False) -> Reference | None:
        """What computes the op on the CPU. If `pinned`, it stays the present kernel whatever is registered later."""

    def composite_kernel(self, op: str, key: str) -> Reference:
        """The kernel at this alias key, although a CPU kernel that cannot be uncovered hides it."""

    def synchronize(self) -> None:
        """Return once an asynchronous device has finished its work."""
