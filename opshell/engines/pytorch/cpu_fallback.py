"""Runs an op of the numpy device on the CPU.

Nothing is copied on the way in: the CPU's kernel works on the device's own memory, so no write can be lost.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from opshell.core.errors import UnsupportedError
from opshell.engines.pytorch import calls, memory, private
from opshell.engines.pytorch.device_only_ops import DEVICE_ONLY_OPS
from opshell.engines.pytorch.private import torch


def cpu_fallback(op: Any, /, *args: Any, **kwargs: Any) -> Any:
    name = op.name()
    if name in DEVICE_ONLY_OPS:
        return run_on_cpu(name, lambda args, kwargs: DEVICE_ONLY_OPS[name](*args, **kwargs), args, kwargs)
    # The keys above the backend have had their turn. The tracer's key stays, so that it sees this hop too.
    keys = memory.CPU_KEYS
    if private.included_keys().has(private.DispatchKey.PythonDispatcher):
        keys = keys.add(private.DispatchKey.PythonDispatcher)
    kernel = private.dispatcher_handle(op).redispatch_boxed
    return run_on_cpu(name, lambda args, kwargs: calls.call_boxed(name, kernel, keys, args, kwargs), args, kwargs)


def run_on_cpu(op: str, kernel: Callable[[Any, Any], Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`kernel` gets the arguments as a tuple and a dict."""
    visit = _Visit(op)
    try:
        result = kernel(visit.to_cpu(args), visit.to_cpu(kwargs))
    except RuntimeError as error:
        # The CPU cannot enlarge memory that it has only borrowed. It has left the size that it wants on the tensor.
        if "not resizable" not in str(error) or not visit.make_room():
            raise
        return run_on_cpu(op, kernel, args, kwargs)
    visit.adopt_changes()
    return visit.to_device(result)


class _Visit:
    """One call's device tensors, each with the CPU tensor that stands for it."""

    def __init__(self, op: str) -> None:
        self._op = op
        self._pairs: list[tuple[Any, Any]] = []
        self._moved = False

    def to_cpu(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return value if value.is_cpu else self._stand_in(value)
        if isinstance(value, torch.device) and memory.device is not None and value.type == memory.device.type:
            self._moved = True
            return memory.CPU
        return _map(self.to_cpu, value)

    def _stand_in(self, tensor: Any) -> Any:
        if not memory.is_on_device(tensor) or tensor.layout is not torch.strided:
            raise UnsupportedError(f"the CPU fallback cannot run {self._op} on a tensor of {tensor.device}")
        for known, stand_in in self._pairs:
            if known is tensor:
                return stand_in
        if tensor.untyped_storage().nbytes():
            stand_in = memory.on_cpu(tensor)
        else:  # an `out=` that is yet to be sized, most likely
            stand_in = memory.allocate(tensor.shape, tensor.stride(), tensor.dtype, on_cpu=True)
        self._pairs.append((tensor, stand_in))
        self._moved = True
        return stand_in

    def make_room(self) -> bool:
        """Enlarge the storages that the kernel found too small. False if there are none."""
        grown = False
        for tensor, stand_in in self._pairs:
            needed = (stand_in.storage_offset() + memory.span(stand_in.shape, stand_in.stride())) * stand_in.itemsize
            if needed > stand_in.untyped_storage().nbytes():
                memory.grow(tensor.untyped_storage(), needed)
                grown = True
        return grown

    def adopt_changes(self) -> None:
        """Give each tensor the shape, and if need be the memory, that the kernel gave its stand-in."""
        for tensor, stand_in in self._pairs:
            storage, cpu_storage = tensor.untyped_storage(), stand_in.untyped_storage()
            moved = cpu_storage.nbytes() and cpu_storage.data_ptr() != storage.data_ptr()
            if moved:
                storage = memory.grow(storage, cpu_storage.nbytes())
                memory.bytes_of(storage)[: cpu_storage.nbytes()] = memory.bytes_of(cpu_storage)
            if moved or memory.geometry(stand_in) != memory.geometry(tensor):
                memory.place(tensor, storage, *memory.geometry(stand_in))

    def to_device(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return _map(self.to_device, value)
        if not (value.is_cpu and self._moved):
            return value
        if value.layout is not torch.strided or value.is_quantized or value.is_nested:
            raise UnsupportedError(f"{self._op} gives a kind of tensor that the device lacks: it has only dense ones")
        for tensor, stand_in in self._pairs:
            if value is stand_in:
                return tensor
        cpu_storage = value.untyped_storage()
        for tensor, stand_in in self._pairs:
            if cpu_storage is stand_in.untyped_storage():
                return memory.same_view(value, tensor.untyped_storage())
        storage = memory.device_storage(cpu_storage.nbytes())
        memory.bytes_of(storage)[:] = memory.bytes_of(cpu_storage)
        return memory.same_view(value, storage)


def _map(convert: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, list):
        return [convert(member) for member in value]
    if isinstance(value, tuple):
        return tuple(map(convert, value))
    if isinstance(value, dict):
        return {key: convert(member) for key, member in value.items()}
    return value
