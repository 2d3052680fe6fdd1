"""Runs an op of the numpy device on the CPU.

Nothing is copied on the way in: the CPU's kernel works on the device's own memory, so no write can be lost.
"""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable
from typing import Any

from opshell.core.errors import UnsupportedError
from opshell.core.strides import span
from opshell.core.trees import leaves, map_leaves
from opshell.engines.pytorch import calls, memory, private
from opshell.engines.pytorch.device_only_ops import DEVICE_ONLY_OPS
from opshell.engines.pytorch.device_runtime import generators
from opshell.engines.pytorch.private import torch
from opshell.engines.pytorch.private.device_check import mixed_devices

# The CPU's out= kernels of these warn of a resized output whenever they reduce, even into a scalar.
REDUCING_LOSSES = {
    "aten::mse_loss.out": torch.ops.aten.mse_loss,
    "aten::smooth_l1_loss.out": torch.ops.aten.smooth_l1_loss,
}


def cpu_fallback(op: Any, /, *args: Any, **kwargs: Any) -> Any:
    name = op.name()
    if any(tensor.is_cpu for tensor in leaves((args, kwargs), torch.Tensor)):
        warn_of_mixed_devices(op, args, kwargs)
    if name in DEVICE_ONLY_OPS:
        return run_on_cpu(name, lambda args, kwargs: DEVICE_ONLY_OPS[name](*args, **kwargs), args, kwargs)
    if name in REDUCING_LOSSES and not kwargs["out"].dim() and args[2:3] != (0,):  # 0 is no reduction
        return run_on_cpu(name, lambda args, kwargs: kwargs["out"].copy_(REDUCING_LOSSES[name](*args)), args, kwargs)
    # The keys above the backend have had their turn. The tracer's key stays, so that it sees this hop too.
    keys = memory.CPU_KEYS
    if private.included_keys().has(private.DispatchKey.PythonDispatcher):
        keys = keys.add(private.DispatchKey.PythonDispatcher)
    kernel = private.dispatcher_handle(op).redispatch_boxed
    return run_on_cpu(name, lambda args, kwargs: calls.call_boxed(name, kernel, keys, args, kwargs), args, kwargs)


def warn_of_mixed_devices(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """The call goes on, since all memory is the host's and users' scripts may count on that."""
    if error := mixed_devices(op, args, kwargs):
        warnings.warn(f"a real device would refuse this call: {error}", stacklevel=1)


def run_on_cpu(op: str, kernel: Callable[[Any, Any], Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`kernel` gets the arguments as a tuple and a dict."""
    views = _CpuViews(op)
    is_random = generators.has_own_generator() and _draws_numbers(op)
    try:
        with generators.lent_to_the_cpu() if is_random else contextlib.nullcontext():
            result = kernel(*map_leaves(views.to_cpu, (args, kwargs)))
    except RuntimeError as error:
        # The CPU cannot enlarge memory that it has only borrowed. It has left the size that it wants on the tensor.
        if "not resizable" not in str(error) or not views.make_room():
            raise
        return run_on_cpu(op, kernel, args, kwargs)
    views.adopt_changes()
    return map_leaves(views.to_device, result, torch.Tensor)


def _draws_numbers(op: str) -> bool:
    return not op.startswith("aten::") or torch.Tag.nondeterministic_seeded in private.overload(op).tags


class _CpuViews:
    """One call's device tensors, each with the CPU tensor on the same memory."""

    def __init__(self, op: str) -> None:
        self._op = op
        self._pairs: list[tuple[Any, Any]] = []
        self._moved = False

    def to_cpu(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return value if value.is_cpu else self._cpu_tensor(value)
        if isinstance(value, torch.device) and memory.device is not None and value.type == memory.device.type:
            self._moved = True
            return memory.CPU
        return value

    def _cpu_tensor(self, tensor: Any) -> Any:
        if not memory.is_on_device(tensor) or tensor.layout is not torch.strided:
            raise UnsupportedError(f"the CPU fallback cannot run {self._op} on a tensor of {tensor.device}")
        for known, on_cpu in self._pairs:
            if known is tensor:
                return on_cpu
        if tensor.untyped_storage().nbytes():
            on_cpu = memory.on_cpu(tensor)
        else:  # an `out=` that is yet to be sized, most likely
            on_cpu = memory.allocate(tensor.shape, tensor.stride(), tensor.dtype, on_cpu=True)
        self._pairs.append((tensor, on_cpu))
        self._moved = True
        return on_cpu

    def make_room(self) -> bool:
        """Enlarge the storages that the kernel found too small. False if there are none."""
        grown = False
        for tensor, on_cpu in self._pairs:
            needed = (on_cpu.storage_offset() + span(on_cpu.shape, on_cpu.stride())) * on_cpu.itemsize
            if needed > on_cpu.untyped_storage().nbytes():
                memory.grow(tensor.untyped_storage(), needed)
                grown = True
        return grown

    def adopt_changes(self) -> None:
        """Give each tensor the shape, and if need be the memory, that the kernel gave its CPU tensor."""
        for tensor, on_cpu in self._pairs:
            storage, cpu_storage = tensor.untyped_storage(), on_cpu.untyped_storage()
            moved = cpu_storage.nbytes() and cpu_storage.data_ptr() != storage.data_ptr()
            if moved:
                storage = memory.grow(storage, cpu_storage.nbytes())
                memory.bytes_of(storage)[: cpu_storage.nbytes()] = memory.bytes_of(cpu_storage)
            if moved or memory.geometry(on_cpu) != memory.geometry(tensor):
                memory.place(tensor, storage, *memory.geometry(on_cpu))

    def to_device(self, value: Any) -> Any:
        if not (value.is_cpu and self._moved):
            return value
        if value.layout is not torch.strided or value.is_quantized or value.is_nested:
            raise UnsupportedError(f"{self._op} gives a kind of tensor that the device lacks: it has only dense ones")
        for tensor, on_cpu in self._pairs:
            if value is on_cpu:
                return tensor
        cpu_storage = value.untyped_storage()
        for tensor, on_cpu in self._pairs:
            if cpu_storage is on_cpu.untyped_storage():
                return memory.same_view(value, tensor.untyped_storage())
        storage = memory.device_storage(cpu_storage.nbytes())
        memory.bytes_of(storage)[:] = memory.bytes_of(cpu_storage)
        return memory.same_view(value, storage)
