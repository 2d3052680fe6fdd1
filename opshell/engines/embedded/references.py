"""The embedded engine's `References`."""

from __future__ import annotations

from typing import Any

import numpy as np

from opshell.core import keys as key_bits
from opshell.core.errors import UnsupportedError
from opshell.engines.embedded.dispatch.threads import KeyGuard
from opshell.engines.embedded.tensor.devices import Device
from opshell.engines.embedded.tensor.runtime import Runtime
from opshell.engines.embedded.tensor.storage import Storage
from opshell.engines.embedded.tensor.tensor import Tensor
from opshell.engines.references import Reference, View
from opshell.engines.tensor_access import Array

_CPU = key_bits.BITS["CPU"]
# Modes, autocast and autograd have had their turn with the call that is repeated.
_LAYERS = key_bits.ALL_KEYS & ~key_bits.below("Python") | key_bits.NEEDS_GRAD


class EmbeddedReferences:
    device_type: type = Device

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.tensor_type: type = runtime.Tensor
        self.cpu: Any = runtime.cpu

    def view(self, tensor: Tensor) -> View:
        if tensor.is_meta:
            raise UnsupportedError("it has a meta tensor")
        array = tensor._array
        return View(tensor.untyped_storage(), array.dtype, array.shape, tensor.stride(), tensor.storage_offset())

    def read(self, storage: Storage, start: int, stop: int) -> Array:
        return np.empty(0, np.uint8) if storage.buffer is None else storage.buffer[start:stop]

    def values(self, tensor: Tensor) -> Array:
        return tensor._array

    def allocate(self, size: int) -> Storage:
        return Storage.allocate(size, False)

    def tensor(self, view: View, storage: Storage, offset: int) -> Tensor:
        tensor = object.__new__(self._runtime.Tensor)
        tensor._keys = self._runtime.cpu.keys
        return tensor._place(storage, view.shape, view.strides, offset, view.dtype)

    def cpu_kernel(self, op: str, *, pinned: bool = False) -> Reference | None:
        operator = self._runtime.operator(op)
        kernel = operator.lookup("CPU")[1]
        if kernel is None or kernel.link is None:
            return None
        route = kernel.link(operator, _CPU)

        def reference(arguments: dict[str, Any]) -> Any:
            # A call's values are bound already, and may hold numbers in the place of tensors.
            is_complete = len(arguments) == len(operator.schema.arguments)
            values = arguments.values() if is_complete else operator.signature.bind((), arguments)
            with KeyGuard(self._runtime.local, exclude=_LAYERS):
                return (route if pinned else operator.route(_CPU))(*values)

        return reference

    def composite_kernel(self, op: str, key: str) -> Reference:
        raise UnsupportedError("the embedded engine uncovers a kernel in place")

    def synchronize(self) -> None:
        """Every kernel has finished when it returns."""
