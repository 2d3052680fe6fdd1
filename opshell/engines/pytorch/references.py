"""The PyTorch engine's `References`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from opshell.core.errors import UnsupportedError
from opshell.engines.pytorch import calls, memory, private, tables
from opshell.engines.pytorch.cpu_fallback import REDUCING_LOSSES
from opshell.engines.pytorch.device_only_ops import DEVICE_ONLY_OPS
from opshell.engines.pytorch.private import torch
from opshell.engines.references import Reference, View
from opshell.engines.stored_calls import split_arguments
from opshell.engines.tensor_access import Array


def _copy_from(source: torch.Tensor, target: torch.Tensor, non_blocking: bool = False) -> torch.Tensor:
    return target.copy_(source)


def _copy_from_and_resize(source: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    return target.resize_(source.shape).copy_(source)


def _into_out(op: Callable[..., torch.Tensor], /, *args: Any, out: torch.Tensor) -> torch.Tensor:
    return _copy_from_and_resize(op(*args), out)


_EQUIVALENTS: dict[str, Callable[..., Any]] = {
    **{name: partial(_into_out, op) for name, op in REDUCING_LOSSES.items()},
    "aten::_copy_from": _copy_from,
    "aten::_copy_from_and_resize": _copy_from_and_resize,
}


# Modes, transforms, autocast, autograd and the tracer have had their turn with the call that is repeated. These layers
# resolve lazy views, and stay on, since kernels rely on them for the ops that they call.
_LAZY_VIEWS = ("Conjugate", "Negative", "ZeroTensor")


class PyTorchReferences:
    tensor_type: type = torch.Tensor
    device_type: type = torch.device
    cpu: Any = memory.CPU

    def view(self, tensor: torch.Tensor) -> View:
        with private.DisableTorchFunction():
            if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_quantized or tensor.is_meta:
                raise UnsupportedError("it has a sparse, nested, quantized or meta tensor")
            storage, dtype, offset = tensor.untyped_storage(), memory.numpy_dtype(tensor.dtype), tensor.storage_offset()
            return View(storage, dtype, tuple(tensor.shape), tensor.stride(), offset, tensor.is_conj(), tensor.is_neg())

    def read(self, storage: Any, start: int, stop: int) -> Array:
        if start == stop:
            return np.empty(0, np.uint8)
        if (block := getattr(storage, "block", None)) is not None and stop <= block.bytes.size:
            return block.bytes[start:stop]  # type: ignore[no-any-return]  # the numpy device's own
        if stop > storage.nbytes() or not storage.data_ptr():
            raise UnsupportedError("it has a tensor whose elements are not in its storage")
        if storage.device in (memory.CPU, memory.device):
            return memory.bytes_of(storage)[start:stop]
        with private.unobserved(*_LAZY_VIEWS):
            # `storage.cpu()` would need the device's `set_`, which a young backend lacks.
            part = storage if stop - start == storage.nbytes() else storage[start:stop]
            flat = memory.place(
                torch.empty(0, dtype=torch.uint8, device=storage.device), part, 0, (stop - start,), (1,)
            )
            return memory.bytes_of(flat.cpu().untyped_storage())

    def values(self, tensor: torch.Tensor) -> Array:
        view = self.view(tensor)
        strides = [stride * view.dtype.itemsize for stride in view.strides]
        array: Array = np.ndarray(view.shape, view.dtype, self.read(view.storage, *view.byte_range), 0, strides)
        array = array.conj() if view.conjugate else array
        return -array if view.negative else array

    def allocate(self, size: int) -> Any:
        return torch.UntypedStorage(size)

    def tensor(self, view: View, storage: Any, offset: int) -> torch.Tensor:
        dtype = memory.torch_dtype(view.dtype)
        with private.DisableTorchFunction():
            tensor: torch.Tensor = memory.view_of(storage, dtype, offset, view.shape, view.strides)
        return memory.with_pending_bits(tensor, view.conjugate, view.negative)

    def cpu_kernel(self, op: str, *, pinned: bool = False) -> Reference | None:
        if (equivalent := DEVICE_ONLY_OPS.get(op) or _EQUIVALENTS.get(op)) is not None:
            kernel: Callable[..., Any] = lambda keys, /, *args, **kwargs: equivalent(*args, **kwargs)  # noqa: E731
        elif not private.has_computed_kernel(op, "CPU"):
            return None
        elif pinned:
            kernel = private.computed_kernel(op, private.DispatchKey.CPU).call_boxed
        else:
            kernel = private.dispatcher_handle(private.overload(op)).redispatch_boxed
        return self._by_name(op, kernel)

    def composite_kernel(self, op: str, key: str) -> Reference:
        kernel = private.kernel_at(op, key)
        return self._by_name(op, lambda keys, /, *args, **kwargs: kernel(*args, **kwargs))

    def _by_name(self, op: str, kernel: Callable[..., Any]) -> Reference:
        """The kernel takes a key set first."""
        schema = tables.schema(op)

        def reference(arguments: dict[str, Any]) -> Any:
            args, kwargs = split_arguments(schema, arguments)
            with private.unobserved(*_LAZY_VIEWS):
                return calls.call_boxed(op, kernel, memory.CPU_KEYS, tuple(args), kwargs)

        return reference

    def synchronize(self) -> None:
        device = torch.accelerator.current_accelerator()
        module = None if device is None else getattr(torch, device.type, None)
        # Waiting for a device that the program has not used would start it up.
        if getattr(module, "is_initialized", lambda: True)() and getattr(module, "is_available", bool)():
            getattr(module, "synchronize", torch.accelerator.synchronize)()
