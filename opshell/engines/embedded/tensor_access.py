"""The embedded engine's `TensorAccess`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from opshell.engines.embedded.dispatch.operator import Operator, Route
from opshell.engines.embedded.outermost import OutermostCalls
from opshell.engines.embedded.tensor.dtypes import DType, dtype_of
from opshell.engines.embedded.tensor.runtime import Runtime
from opshell.engines.embedded.tensor.tensor import Tensor
from opshell.engines.protocol import Undo
from opshell.engines.tensor_access import Around, Array


class EmbeddedTensorAccess:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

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

    def opcheck(
        self, op: str, args: Sequence[Any], kwargs: dict[str, Any], tests: Sequence[str]
    ) -> dict[str, Exception]:
        return {}
