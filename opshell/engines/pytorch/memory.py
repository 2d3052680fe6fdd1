"""Tensors as numpy arrays and back, on the CPU and on the device whose memory numpy owns.

Nothing here goes through the dispatcher: it would show in traces, and reach the very kernels that it serves. Nor is
`Tensor.numpy()` used, which forbids its tensor ever to be resized.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from opshell.core.errors import OpRuntimeError, UnsupportedError
from opshell.core.strides import span, strides_in_order
from opshell.engines.pytorch import private
from opshell.engines.pytorch.device_runtime import statistics
from opshell.engines.pytorch.private import torch
from opshell.engines.tensor_access import Array

CPU = torch.device("cpu")
CPU_KEYS = private.DispatchKeySet(private.DispatchKey.CPU)
device: Any = None  # the numpy device, once it is set up
_ALIGNMENT = 64  # PyTorch's own; vectorised kernels may round differently on another


def stock_kernel(name: str, key: str = "CPU") -> Any:
    """PyTorch's kernel of an ATen op, whatever is stacked on it later. It takes a key set first."""
    return private.computed_kernel(f"aten::{name}", private.KEYS[key]).call_boxed


_empty_strided = stock_kernel("empty_strided")
_set_storage = stock_kernel("set_.source_Storage_storage_offset")  # touches no memory, so it suits the device too


class _Block:
    """The memory of one device storage, as bytes and as a CPU storage."""

    _counted: tuple[tuple[statistics.Counter, int], ...] = ()

    def __init__(self, size: int) -> None:
        padded = np.zeros(size + _ALIGNMENT, np.uint8)
        address = _address(padded)
        start = -address % _ALIGNMENT
        self.address = address + start
        self.bytes = padded[start : start + size]
        self.on_cpu = private.borrow_storage(self.address, CPU, size)
        self.on_cpu.keeps_alive = padded
        if size:
            statistics.blocks.add(1)
            statistics.sizes.add(size)
            self._counted = (statistics.blocks, 1), (statistics.sizes, size)

    def __del__(self) -> None:
        for counter, amount in self._counted:
            counter.remove(amount)


class _Window:
    """Exposes a storage's bytes to numpy, and keeps the storage alive for as long as an array uses them."""

    def __init__(self, storage: Any) -> None:
        self.storage = storage
        data = (storage.data_ptr(), False)
        self.__array_interface__ = {"version": 3, "shape": (storage.nbytes(),), "typestr": "|u1", "data": data}


def device_storage(size: int) -> Any:
    block = _Block(size)
    storage = private.borrow_storage(block.address, device, size)
    storage.block = block  # a storage's Python object lives as long as any tensor uses it
    return storage


def grow(storage: Any, size: int) -> Any:
    """A device storage of at least this many bytes: the same one wherever possible, so that its views follow."""
    if size <= storage.nbytes():
        return storage
    if not private.can_repoint_storage:
        if storage.nbytes():
            raise UnsupportedError(f"PyTorch {torch.__version__} cannot enlarge a tensor on {device} that holds data")
        return device_storage(size)
    block, old = _Block(size), bytes_of(storage)
    block.bytes[: old.size] = old
    private.repoint_storage(storage, block.address, size)
    storage.block = block
    return storage


def pin_if_kept(window: weakref.ref[Any]) -> None:
    """Forbid resizing a CPU storage whose array a kernel has kept: that array would be left on freed memory."""
    kept = window()
    if kept is not None and kept.storage.resizable():
        with private.unobserved():
            view_of(kept.storage, torch.uint8, 0, (0,), (1,)).numpy()


def window_of(array: Array) -> weakref.ref[Any] | None:
    """What an array of `array_of` and all its views keep alive, if it lies on memory that PyTorch owns."""
    window = getattr(array.base, "base", None)
    return weakref.ref(window) if isinstance(window, _Window) else None


def is_on_device(tensor: Any) -> bool:
    """Whether the tensor is on the numpy device."""
    return bool(tensor.device == device)


def geometry(tensor: Any) -> tuple[int, Any, Any]:
    """What `place` takes after the storage."""
    return tensor.storage_offset(), tensor.shape, tensor.stride()


def place(tensor: Any, storage: Any, offset: int, shape: Sequence[int], strides: Sequence[int]) -> Any:
    """Make a tensor a view of a storage."""
    return _set_storage(CPU_KEYS, tensor, storage, offset, shape, strides)


def view_of(storage: Any, dtype: Any, offset: int, shape: Sequence[int], strides: Sequence[int]) -> Any:
    on_cpu = storage.device == CPU
    blank = _empty_strided(CPU_KEYS, (0,), (1,), dtype=dtype) if on_cpu else private.device_tensor((0,), dtype)
    return place(blank, storage, offset, shape, strides)


def allocate(shape: Sequence[int], strides: Sequence[int], dtype: Any, on_cpu: bool) -> Any:
    if on_cpu:
        return _empty_strided(CPU_KEYS, shape, strides, dtype=dtype)
    return view_of(device_storage(span(shape, strides) * dtype.itemsize), dtype, 0, shape, strides)


def same_view(tensor: Any, storage: Any) -> Any:
    """The tensor's dtype and geometry on another storage."""
    view = view_of(storage, tensor.dtype, tensor.storage_offset(), tensor.shape, tensor.stride())
    return with_pending_bits(view, tensor.is_conj(), tensor.is_neg())


def with_pending_bits(tensor: torch.Tensor, conjugate: bool, negative: bool) -> torch.Tensor:
    if conjugate:
        private.set_conj(tensor, True)
    if negative:
        private.set_neg(tensor, True)
    return tensor


def on_cpu(tensor: Any) -> Any:
    """A CPU tensor on a device tensor's own memory. Views of one storage stay views of one storage."""
    storage = tensor.untyped_storage()
    if hasattr(storage, "block"):
        return same_view(tensor, storage.block.on_cpu)
    borrowed = private.borrow_storage(storage.data_ptr(), CPU, bytes_of(storage).size)
    borrowed.keeps_alive = storage
    return same_view(tensor, borrowed)


def array_of(tensor: Any) -> Array:
    """An array on the tensor's own memory."""
    if not (tensor.is_cpu or is_on_device(tensor)) or tensor.layout is not torch.strided:
        raise UnsupportedError(
            f"numpy cannot reach the memory of a tensor on {tensor.device} with the layout {tensor.layout}",
            hint="attach the kernel with `impl --tensors`",
        )
    dtype = numpy_dtype(tensor.dtype)
    if not tensor.numel():
        return np.empty(tensor.shape, dtype)
    item = dtype.itemsize
    strides = [stride * item for stride in tensor.stride()]
    try:
        array = np.ndarray(
            tensor.shape, dtype, bytes_of(tensor.untyped_storage()), tensor.storage_offset() * item, strides
        )
    except (TypeError, ValueError):
        raise OpRuntimeError(f"a tensor of shape {list(tensor.shape)} reaches outside its storage") from None
    # PyTorch leaves these two pending only for a few ops that read.
    array = array.conj() if tensor.is_conj() else array
    return -array if tensor.is_neg() else array


def tensor_of(array: Array, storages: Sequence[Any], on_cpu: bool) -> Any:
    """A view, if the array lies in one of the storages and PyTorch has such views; otherwise a copy."""
    dtype = torch_dtype(array.dtype)
    item = array.itemsize
    if array.base is not None and array.size and array.dtype.isnative:
        address = _address(array)
        for storage in storages:
            start = address - storage.data_ptr()
            if 0 <= start < storage.nbytes() and all(n >= 0 and n % item == 0 for n in (start, *array.strides)):
                return view_of(storage, dtype, start // item, array.shape, [n // item for n in array.strides])
    # A copy can be resized later, and does not change when the kernel writes to its own array again.
    tensor = allocate(array.shape, _dense_strides(array), dtype, on_cpu)
    array_of(tensor)[...] = array
    return tensor


def view_in_copy(array: Array, original: Array, copy: Any) -> Any:
    """The part of a dense array's copy that a view of that array shows. None if it is no such view."""
    start, item = _address(array) - _address(original), array.itemsize
    is_inside = 0 <= start < original.nbytes and array.dtype == original.dtype
    if not is_inside or any(step < 0 or step % item for step in array.strides):
        return None
    return view_of(copy.untyped_storage(), copy.dtype, start // item, array.shape, [n // item for n in array.strides])


def _dense_strides(array: Array) -> tuple[int, ...]:
    """Strides without gaps, in the order in which the array lies in memory."""
    axes = list(range(array.ndim))
    if not array.flags.c_contiguous and all(array.strides):
        axes.sort(key=lambda axis: -abs(array.strides[axis]))
    return strides_in_order(array.shape, axes)


def name_of(constant: object) -> str:
    """A dtype, a layout or a memory format, without the `torch.` that it prints with."""
    return str(constant).removeprefix("torch.")


@functools.cache
def numpy_dtype(dtype: Any) -> np.dtype[Any]:
    name = name_of(dtype)
    if name in np.sctypeDict:
        return np.dtype(name)
    import ml_dtypes

    if not hasattr(ml_dtypes, name):
        raise UnsupportedError(f"numpy has no dtype for {dtype}", hint="attach the kernel with `impl --tensors`")
    scalar_type: type[np.generic] = getattr(ml_dtypes, name)
    return np.dtype(scalar_type)


@functools.cache
def torch_dtype(dtype: np.dtype[Any]) -> Any:
    """None when PyTorch has no such dtype."""
    found = vars(torch).get(dtype.name)
    return found if isinstance(found, torch.dtype) else None


def bytes_of(storage: Any) -> Array:
    block: _Block | None = getattr(storage, "block", None)
    if block is not None:
        return block.bytes
    return np.asarray(_Window(storage)) if storage.data_ptr() else np.empty(0, np.uint8)


def _address(array: Array) -> int:
    return int(array.__array_interface__["data"][0])
