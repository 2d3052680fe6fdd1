"""The embedded engine's `TensorAccess`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from opshell.core.errors import UnsupportedError
from opshell.core.tensor_spec import Constant, TensorSpec, numpy_dtype
from opshell.engines.embedded.layers import autocast, grad_mode
from opshell.engines.embedded.references import EmbeddedReferences
from opshell.engines.embedded.replay import EmbeddedReplay
from opshell.engines.embedded.tensor import dtypes
from opshell.engines.embedded.tensor.devices import Device
from opshell.engines.embedded.tensor.dtypes import DType, dtype_of
from opshell.engines.embedded.tensor.runtime import Runtime
from opshell.engines.embedded.tensor.tensor import Tensor
from opshell.engines.protocol import Undo
from opshell.engines.tensor_access import Array, GradMode


class EmbeddedTensorAccess:
    has_pending_bits = False

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.tensor_type: type = runtime.Tensor

    def spec(self, tensor: Tensor) -> TensorSpec:
        geometry = tuple(tensor.shape), tuple(tensor.stride()), tensor.storage_offset()
        return TensorSpec(tensor.dtype.name, *geometry, tensor.device.type, tensor.requires_grad)

    def address(self, tensor: Tensor) -> int:
        return tensor.untyped_storage().data_ptr()

    def array(self, tensor: Tensor) -> Array:
        return tensor._array

    def views(self, memory: Array | None, specs: Sequence[TensorSpec], device: str, /) -> list[Any]:
        place, kinds = self._runtime.device(device), [numpy_dtype(spec.dtype) for spec in specs]
        ends = ((spec.offset + spec.span) * kind.itemsize for spec, kind in zip(specs, kinds, strict=True))
        size = max(ends) if memory is None else memory.size
        storage = self._runtime.allocate((size,), (1,), np.dtype(np.uint8), place).untyped_storage()
        if memory is not None and storage.buffer is not None:
            storage.buffer[...] = memory
        tensors = []
        for spec, kind in zip(specs, kinds, strict=True):
            blank = self._runtime.allocate((0,), (1,), dtype_of(kind).dtype, place)
            tensors.append(blank._place(storage, spec.shape, spec.strides, spec.offset))
            if (spec.conj or spec.neg) and memory is not None:  # this engine has no such bits
                blank._array[...] = spec.values
        return tensors

    def constant(self, value: object) -> Constant | None:
        if isinstance(value, Device):
            return Constant("device", value.type)
        if isinstance(value, DType):
            return Constant("dtype", value.name)
        if isinstance(value, dtypes.MemoryFormat):
            return Constant("memory_format", value.name)
        return Constant("layout", value.name) if isinstance(value, dtypes.Layout) else None

    def named(self, constant: Constant) -> Any:
        if constant.kind == "device":
            return constant.name
        known: list[Any] = [*dtypes.BY_NAME.values(), *dtypes.MEMORY_FORMATS, dtypes.strided]
        found = next((each for each in known if each.name == constant.name), None)
        if found is None:
            raise UnsupportedError(f"the embedded engine has no {constant.kind} {constant.name}")
        return found

    def values(self, tensor: Tensor) -> Array:
        return tensor._array.copy()

    def memory(self, tensor: Tensor) -> bytes:
        buffer = tensor.untyped_storage().buffer
        return b"" if buffer is None else buffer.tobytes()

    def dtype(self, numpy_dtype: np.dtype[Any]) -> DType:
        return dtype_of(numpy_dtype)

    def numpy_dtype(self, dtype: DType) -> np.dtype[Any]:
        return dtype.dtype

    def preserve(self, tensor: Tensor) -> Undo:
        storage, placement, dtype = tensor.untyped_storage(), tensor._placement(), tensor._array.dtype
        saved, counter = self.memory(tensor), tensor._version_counter()
        version = counter.value

        def restore() -> None:
            if storage.buffer is not None and storage.buffer.flags.writeable:
                storage.buffer[: len(saved)] = np.frombuffer(saved, np.uint8)
            tensor._place(storage, *placement, dtype)
            counter.value = version

        return restore

    def from_numpy(self, array: Array) -> Tensor:
        return self._runtime.from_numpy(array)

    def grad_mode(self, mode: GradMode) -> Any:
        return getattr(grad_mode, mode)(self._runtime)

    def autocast(self, device: str, dtype: str) -> Any:
        return autocast.autocast(self._runtime, device, dtype=self.named(Constant("dtype", dtype)))

    def seed(self, seed: int, device: str = "cpu") -> None:
        self._runtime.seed(seed)

    def generator(self, seed: int, device: str) -> None:
        return None

    def keeping_random_state(self) -> contextlib.AbstractContextManager[None]:
        return self._runtime.keeping_random_state()

    def with_python_warnings(self, work: Callable[[], Any]) -> Any:
        return work()

    def transforms(self) -> None:
        return None

    def before_fork(self) -> None:
        pass

    def enter_child(self) -> None:
        pass

    def can_run_backward(self) -> bool:
        return True

    def recipe(self, op: str, imports: Sequence[str], function: object) -> None:
        return None

    def stock_engine(self) -> NoReturn:
        raise UnsupportedError("the embedded engine uncovers its built-in kernels in place")

    def is_in_host_memory(self, device: str) -> bool:
        return device != "meta"

    def can_uncover(self, op: str, key: str) -> bool:
        return True

    def kernel_at(self, op: str, key: str) -> NoReturn:
        self.stock_engine()

    @contextlib.contextmanager
    def without_own_kernels(self, op: str, key: str) -> Iterator[None]:
        # Unregistering and registering again would change the order of the session's kernels.
        stacks, routes = self._runtime.kernels_of(op), self._runtime.operator(op).routes
        before = dict(stacks)
        try:
            stacks[key] = [kernel for kernel in before[key] if kernel.source.origin == "builtin"]
            if not stacks[key]:
                del stacks[key]
            routes.clear()
            yield
        finally:
            stacks.clear()
            stacks.update(before)
            routes.clear()

    def references(self) -> EmbeddedReferences:
        return EmbeddedReferences(self._runtime)

    def replay(self) -> EmbeddedReplay:
        return EmbeddedReplay(self._runtime)
