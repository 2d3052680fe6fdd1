"""Copies of memory that the foreign side cannot take as it is. Each is an `aten::copy_`, so that traces show it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from opshell.core.errors import OpRuntimeError
from opshell.core.keys import BITS
from opshell.core.wording import listed
from opshell.engines.embedded.aten.kernels.memory import require_writable
from opshell.engines.embedded.tensor.devices import Device
from opshell.engines.embedded.tensor.dtypes import Array, DType, NumpyType, dtype_of
from opshell.engines.embedded.tensor.memory import can_share
from opshell.engines.embedded.tensor.runtime import Runtime
from opshell.engines.embedded.tensor.storage import address_of, require_room


class Needs(NamedTuple):
    """What the foreign function requires of memory. It must be writable too: few frameworks have read-only tensors."""

    dtypes: tuple[DType, ...]  # empty for any
    contiguous: bool
    alignment: int

    def are_met_by(self, array: Array) -> bool:
        flags = array.flags
        has_dtype = not self.dtypes or dtype_of(array.dtype) in self.dtypes
        has_layout = flags.c_contiguous or (not self.contiguous and can_share(array))
        is_aligned = flags.aligned and (self.alignment == 1 or not address_of(array) % self.alignment)
        return has_dtype and has_layout and is_aligned and flags.writeable

    def dtype_for(self, dtype: DType, is_written: bool) -> DType | None:
        """The dtype to pass an array in: if possible of the same category and wide enough, never of a lower one."""
        if not self.dtypes or dtype in self.dtypes:
            return dtype
        usable = [
            other
            for other in self.dtypes
            if other.category == dtype.category or (other.category > dtype.category and not is_written)
        ]
        return min(usable, key=lambda other: (other.category, other.itemsize < dtype.itemsize), default=None)

    def allocate(self, shape: Sequence[int], dtype: NumpyType) -> Array:
        require_room(shape, dtype.itemsize)
        if self.alignment == 1:
            return np.empty(shape, dtype)
        padded = np.empty(math.prod(shape) * dtype.itemsize + self.alignment, np.uint8)
        return np.ndarray(shape, dtype, padded, -address_of(padded) % self.alignment)


class Staging:
    """The copies of one call."""

    def __init__(self, runtime: Runtime, device: Device, needs: Needs, op: str) -> None:
        self._runtime, self._device, self._needs, self._op = runtime, device, needs, op
        self._copies: dict[int, Array] = {}  # by the original's id, so that a tensor given twice stays one
        self._to_copy_back: dict[int, Array] = {}
        self._written: list[tuple[str, Array]] = []

    def argument(self, array: Array, name: str, is_written: bool, is_viewed: bool) -> Array:
        if is_written:
            require_writable(self._runtime.wrap(array, self._device))
            self._require_apart(array, name)
        if self._needs.are_met_by(array):
            return array
        if is_viewed:
            raise OpRuntimeError(f"{self._op} returns a view of '{name}', but its foreign function needs a copy of it")
        is_new = id(array) not in self._copies
        copy = self._staged_copy(array, f"'{name}'", is_written)
        if is_new:
            self._copy(copy, array)
            if array.dtype.kind in "iu" and copy.dtype.kind in "iu" and not np.array_equal(copy, array):
                raise OpRuntimeError(f"{self._op}: the values of '{name}' do not fit the function's {copy.dtype}")
        return copy

    def output(self, array: Array) -> Array:
        return array if self._needs.are_met_by(array) else self._staged_copy(array, "a result", is_written=True)

    def result(self, array: Array) -> Array:
        """The array that the function returned, or a copy if a tensor cannot have its strides."""
        if can_share(array) and array.flags.writeable:
            return array
        copy = np.empty(array.shape, array.dtype)
        self._copy(copy, array)
        return copy

    def copy_back(self) -> None:
        for key, original in self._to_copy_back.items():
            self._copy(original, self._copies[key])

    def _require_apart(self, array: Array, name: str) -> None:
        """Copying one of two overlapping arguments back would overwrite what was written to the other."""
        for other_name, other in self._written:
            is_copied = not (self._needs.are_met_by(array) and self._needs.are_met_by(other))
            if is_copied and other is not array and np.shares_memory(array, other):
                message = f"{self._op} writes '{other_name}' and '{name}', which overlap, and its function needs a copy"
                raise OpRuntimeError(message, hint="pass a clone() for one of them")
        self._written.append((name, array))

    def _staged_copy(self, array: Array, what: str, is_written: bool) -> Array:
        own = dtype_of(array.dtype)
        dtype = self._needs.dtype_for(own, is_written)
        if dtype is None:
            taken = listed(self._needs.dtypes, "or")
            raise OpRuntimeError(
                f"{self._op}: {what} is {own}, and the foreign function takes only {taken}",
                hint="converting would lose values, so do it yourself with .to()",
            )
        if is_written:
            self._to_copy_back[id(array)] = array
        if id(array) not in self._copies:
            self._copies[id(array)] = self._needs.allocate(array.shape, dtype.dtype)
        return self._copies[id(array)]

    def _copy(self, target: Array, source: Array) -> None:
        # The layers above the backend have seen the op, and need not see its parts.
        tensors = [self._runtime.wrap(array, self._device) for array in (target, source)]
        self._runtime.aten.copy_.default.redispatch_values(BITS[self._device.backend], [*tensors, False])
