"""The PyTorch engine's `TensorAccess`. Only a real device's memory is reached through its own copy kernels."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from opshell.core.errors import UnsupportedError
from opshell.engines.protocol import Undo
from opshell.engines.pytorch import memory, private, registry, tables
from opshell.engines.pytorch.private import torch
from opshell.engines.tensor_access import Around, Array


class PyTorchTensorAccess:
    def make(self, flat: Array, shape: Sequence[int], strides: Sequence[int], offset: int, device: str) -> Any:
        dtype = self.dtype(flat.dtype)
        if device == "meta":
            return torch.empty(flat.size, dtype=dtype, device=device).as_strided(shape, strides, offset).detach()
        is_simulated = memory.device is not None and device == memory.device.type
        tensor = memory.allocate(flat.shape, (1,), dtype, on_cpu=not is_simulated)
        memory.array_of(tensor)[...] = flat
        if is_simulated or device == "cpu":
            return memory.place(tensor, tensor.untyped_storage(), offset, shape, strides)
        return tensor.to(device).as_strided(shape, strides, offset).detach()

    def values(self, tensor: Any) -> Array:
        _require_dense(tensor)
        if private.tensor_keys(tensor).has(private.KEYS["ZeroTensor"]):  # a gradient of zero may have no memory
            return np.zeros(tensor.shape, self.numpy_dtype(tensor.dtype))
        return np.array(memory.array_of(tensor if _is_reachable(tensor) else tensor.detach().cpu()), order="C")

    def memory(self, tensor: Any) -> bytes:
        storage = tensor.untyped_storage()
        return b"" if tensor.is_meta else memory.bytes_of(storage if _is_reachable(tensor) else storage.cpu()).tobytes()

    def dtype(self, numpy_dtype: np.dtype[Any]) -> Any:
        return memory.torch_dtype(numpy_dtype)

    def numpy_dtype(self, dtype: Any) -> np.dtype[Any]:
        return memory.numpy_dtype(dtype)

    def preserve(self, tensor: Any) -> Undo:
        _require_dense(tensor)
        storage, geometry = tensor.untyped_storage(), memory.geometry(tensor)
        saved, restore_version = np.frombuffer(self.memory(tensor), np.uint8), private.keep_version(tensor)

        def restore() -> None:
            if memory.geometry(tensor) != geometry or tensor.untyped_storage() is not storage:
                memory.place(tensor, storage, *geometry)
            if not _is_reachable(tensor):
                if saved.size:
                    storage[: saved.size].copy_(torch.tensor(saved).untyped_storage())
            elif not np.array_equal(now := memory.bytes_of(storage)[: saved.size], saved):  # it may be read-only
                now[...] = saved
            restore_version()

        return restore

    def seed(self, seed: int) -> None:
        torch.default_generator.manual_seed(seed)

    @contextlib.contextmanager
    def keeping_random_state(self) -> Iterator[None]:
        state = torch.get_rng_state()
        try:
            yield
        finally:
            torch.set_rng_state(state)

    def with_python_warnings(self, work: Callable[[], None]) -> None:
        # Under `torch.ops`, C++ warns straight to the terminal. Tensor methods turn that into Python's warnings for as
        # long as they run, and this one calls back.
        def once(element: float) -> float:
            work()
            return element

        memory.allocate((), (), torch.float32, on_cpu=True).apply_(once)

    @contextlib.contextmanager
    def around_calls(self, around: Around) -> Iterator[None]:
        from opshell.engines.pytorch.tracing.interception import intercepting
        from opshell.engines.pytorch.tracing.outermost import Invocation, OutermostCalls
        from opshell.engines.recorder import Recorder

        def by_name(call: Invocation) -> Any:
            names = (argument.name for argument in tables.schema(call.op).arguments)
            return around(call.op, dict(zip(names, call.args, strict=False)) | call.kwargs, call.run)

        with intercepting(OutermostCalls(Recorder(max_hops=0), by_name)):
            yield

    @contextlib.contextmanager
    def without_own_kernels(self, op: str, key: str) -> Iterator[None]:
        with contextlib.ExitStack() as put_back:
            for attachment in reversed(list(registry.attachments(op).get(key, ()))):
                if not attachment.source.record.is_stock:
                    attachment.drop()
                    put_back.callback(attachment.add)
            yield

    def opcheck(
        self, op: str, args: Sequence[Any], kwargs: dict[str, Any], tests: Sequence[str]
    ) -> dict[str, Exception]:
        silenced = logging.root.manager.disable
        try:
            logging.disable()  # fake tensors log each exception that they raise
            found = torch.library.opcheck(
                private.overload(op), tuple(args), kwargs, test_utils=tuple(tests), raise_exception=False
            )
        except ImportError:  # it imports PyTorch's test tools, which need packages that PyTorch does not install
            return {}
        finally:
            logging.disable(silenced)
        return {test: outcome for test, outcome in (found or {}).items() if isinstance(outcome, Exception)}


def _is_reachable(tensor: Any) -> bool:
    return bool(tensor.is_cpu or memory.is_on_device(tensor))


def _require_dense(tensor: Any) -> None:
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_quantized:
        raise UnsupportedError("check takes only dense tensors, not sparse, nested or quantized ones")
