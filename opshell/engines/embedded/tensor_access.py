"""The embedded engine's `TensorAccess`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from opshell.core.errors import UnsupportedError
from opshell.core.tensor_spec import Constant, TensorSpec, numpy_dtype
from opshell.engines.embedded.dispatch.operator import Operator, Route
from opshell.engines.embedded.outermost import OutermostCalls
from opshell.engines.embedded.references import EmbeddedReferences
from opshell.engines.embedded.replay import EmbeddedReplay
from opshell.engines.embedded.tensor import dtypes
from opshell.engines.embedded.tensor.devices import Device
from opshell.engines.embedded.tensor.dtypes import DType, dtype_of
from opshell.engines.embedded.tensor.runtime import Runtime
from opshell.engines.embedded.tensor.tensor import Tensor
from opshell.engines.protocol import Undo
from opshell.engines.tensor_access import Around, Array


class EmbeddedTensorAccess:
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

    def make(self, flat: Array, shape: Sequence[int], strides: Sequence[int], offset: int, device: str) -> Tensor:
        tensor = self._runtime.allocate(flat.shape, (1,), flat.dtype, self._runtime.device(device))
        if not tensor.is_meta:
            tensor._array[...] = flat
        return tensor._place(tensor.untyped_storage(), shape, strides, offset)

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

    def seed(self, seed: int) -> None:
        self._runtime.random = np.random.default_rng(seed)

    @contextlib.contextmanager
    def keeping_random_state(self) -> Iterator[None]:
        generator = self._runtime.random
        state = generator.bit_generator.state
        try:
            yield
        finally:
            generator.bit_generator.state = state
            self._runtime.random = generator

    def with_python_warnings(self, work: Callable[[], None]) -> None:
        work()

    def around_calls(self, around: Around) -> contextlib.AbstractContextManager[None]:
        def by_name(op: Operator, values: Sequence[Any], route: Route) -> Any:
            names = (argument.name for argument in op.schema.arguments)
            return around(op.full_name, dict(zip(names, values, strict=False)), lambda: route(*values))

        return self._runtime.observed_by(OutermostCalls(by_name))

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

    def opcheck(
        self, op: str, args: Sequence[Any], kwargs: dict[str, Any], tests: Sequence[str]
    ) -> dict[str, Exception]:
        return {}
