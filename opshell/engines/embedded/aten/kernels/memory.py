"""Allocating, resizing, filling and copying. These work on every device from the start."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from opshell.core.errors import OpRuntimeError, UnsupportedError
from opshell.engines.embedded.aten.rules import Aten, composite, primitive
from opshell.engines.embedded.aten.scalars import require_fit
from opshell.engines.embedded.tensor import dtypes
from opshell.engines.embedded.tensor.array_kernels import QUIET
from opshell.engines.embedded.tensor.devices import Device
from opshell.engines.embedded.tensor.dtypes import Array, DType, MemoryFormat
from opshell.engines.embedded.tensor.geometry import (
    broadcast_shapes,
    contiguous_strides,
    dense_strides_like,
    span,
)
from opshell.engines.embedded.tensor.runtime import Runtime
from opshell.engines.embedded.tensor.tensor import Tensor


@primitive("empty.memory_format")
def empty(
    runtime: Runtime,
    size: list[int],
    dtype: DType | None,
    layout: object,
    device: Device | None,
    pin_memory: object,
    memory_format: MemoryFormat | None,
) -> Tensor:
    return empty_strided(runtime, size, contiguous_strides(size, memory_format), dtype, layout, device, pin_memory)


@primitive("empty_strided")
def empty_strided(
    runtime: Runtime,
    size: Sequence[int],
    stride: Sequence[int],
    dtype: DType | None,
    layout: object,
    device: Device | None,
    pin_memory: object,
) -> Tensor:
    return runtime.allocate(size, stride, (dtype or dtypes.float32).dtype, device or runtime.cpu)


@composite("empty_like")
def empty_like(aten: Aten, self: Tensor, *options: Any) -> Any:
    dtype, _layout, device, _pin_memory, memory_format = options
    if memory_format in (None, dtypes.preserve_format):
        stride = dense_strides_like(self.shape, self.stride())
    else:
        stride = contiguous_strides(self.shape, memory_format)
    return aten.empty_strided.default(self.shape, stride, dtype=dtype or self.dtype, device=device or self.device)


@primitive("resize_")
def resize_(runtime: Runtime, self: Tensor, size: Sequence[int], memory_format: MemoryFormat | None) -> Tensor:
    if tuple(size) == self.shape and memory_format is None:
        return self
    stride, storage = contiguous_strides(size, memory_format), self.untyped_storage()
    storage.grow((self.storage_offset() + span(size, stride)) * self.itemsize)
    return self._place(storage, size, stride, self.storage_offset())


@composite("resize_as_")
def resize_as_(aten: Aten, self: Tensor, template: Tensor, memory_format: MemoryFormat | None) -> Any:
    return aten.resize_.default(self, template.shape, memory_format=memory_format)


@composite("resize")
def resize(aten: Aten, self: Tensor, size: list[int], memory_format: MemoryFormat | None) -> Any:
    return aten.resize_.default(self.clone(), size, memory_format=memory_format)


@primitive("set_.source_Tensor")
def set_(runtime: Runtime, self: Tensor, source: Tensor) -> Tensor:
    if source.dtype is not self.dtype or source.device is not self.device:
        raise OpRuntimeError(f"set_ needs a {self.dtype} tensor on {self.device}")
    return self._place(source.untyped_storage(), source.shape, source.stride(), source.storage_offset())


def require_writable(tensor: Tensor) -> None:
    array = tensor._array
    if 0 in array.strides and any(n > 1 and not step for n, step in zip(tensor.shape, tensor.stride(), strict=True)):
        if array.size:
            raise OpRuntimeError("several elements of this tensor share one place in memory", hint="clone() it first")
    elif not array.flags.writeable and not tensor.is_meta:
        raise OpRuntimeError("this tensor's memory is a read-only numpy array", hint="clone() it first")


def _write(target: Tensor, values: Array) -> Tensor:
    if not target.is_meta:
        drops_imaginary = values.dtype.kind == "c" and target._array.dtype.kind not in "cb"
        try:
            QUIET.copy().run(np.copyto, target._array, values.real if drops_imaginary else values, "unsafe")
        except ValueError as error:
            raise OpRuntimeError(f"cannot write to this tensor: {error}") from None
    return target


@primitive("fill_.Scalar")
def fill_(runtime: Runtime, self: Tensor, value: complex) -> Tensor:
    # PyTorch lets a single 16-bit float overflow to infinity.
    if not (self._array.size == 1 and self.itemsize == 2 and self.is_floating_point()):
        require_fit(value, self._array.dtype)
    return _write(self, np.asarray(value))


@primitive("fill_.Tensor")
def fill_from_tensor(runtime: Runtime, self: Tensor, value: Tensor) -> Tensor:
    if value.ndim:
        raise OpRuntimeError(f"fill_ takes a zero-dimensional tensor, not one of the shape {list(value.shape)}")
    return _write(self, value._array)


@primitive("zero_")
def zero_(runtime: Runtime, self: Tensor) -> Tensor:
    return _write(self, np.asarray(0))


@composite("fill.Scalar", "fill.Tensor")
def fill(aten: Aten, self: Tensor, value: Any) -> Any:
    return aten.empty_like.default(self).fill_(value)


@composite("zero")
def zero(aten: Aten, self: Tensor) -> Any:
    return aten.zeros_like.default(self)


@primitive("_copy_from")
def copy_from(runtime: Runtime, self: Tensor, dst: Tensor, non_blocking: bool) -> Tensor:
    return _write(dst, self._array)


@primitive("_copy_from_and_resize")
def copy_from_and_resize(runtime: Runtime, self: Tensor, dst: Tensor) -> Tensor:
    return _write(resize_(runtime, dst, self.shape, None), self._array)


@composite("copy_")
def copy_(aten: Aten, self: Tensor, src: Any, non_blocking: bool) -> Any:
    if not isinstance(src, Tensor):
        return _write(self, np.asarray(src)) if self.is_cpu else aten.fill_.Scalar(self, src)
    if src.shape != self.shape and broadcast_shapes(src.shape, self.shape) != self.shape:
        raise OpRuntimeError(f"cannot copy a tensor of the shape {list(src.shape)} into one of {list(self.shape)}")
    require_writable(self)
    if src.is_meta and not self.is_meta:
        raise UnsupportedError("cannot copy out of a meta tensor: it has no data")
    if self.is_meta or (self.is_cpu and src.is_cpu):
        return _write(self, src._array)
    if not (src.is_cpu or self.is_cpu or src.device is self.device):
        src = src.cpu()  # neither device's kernel may touch the other's memory
    aten._copy_from.default(src, self, non_blocking)
    return self


@composite("copy")
def copy(aten: Aten, self: Tensor, src: Any, non_blocking: bool) -> Any:
    return aten.copy_.default(aten.empty_like.default(self), src, non_blocking)


@composite("clone")
def clone(aten: Aten, self: Tensor, memory_format: MemoryFormat | None) -> Any:
    return to_copy(aten, self, None, None, None, None, False, memory_format)


@composite("lift_fresh_copy")
def lift_fresh_copy(aten: Aten, self: Tensor) -> Any:
    return aten.clone.default(self)


@composite("_to_copy")
def to_copy(aten: Aten, self: Tensor, *options: Any) -> Any:
    *tensor_options, non_blocking, memory_format = options
    return aten.copy_.default(empty_like(aten, self, *tensor_options, memory_format), self, non_blocking)


@composite("to.dtype_layout")
def to(
    aten: Aten,
    self: Tensor,
    dtype: DType | None,
    layout: object,
    device: Device | None,
    pin_memory: object,
    non_blocking: bool,
    copy: bool,
    memory_format: MemoryFormat | None,
) -> Any:
    keeps_layout = memory_format in (None, dtypes.preserve_format) or self.is_contiguous(memory_format)
    if not copy and dtype in (None, self.dtype) and device in (None, self.device) and keeps_layout:
        return self
    return aten._to_copy.default(
        self, dtype=dtype, device=device, non_blocking=non_blocking, memory_format=memory_format
    )


@composite("to.dtype")
def to_dtype(aten: Aten, self: Tensor, dtype: DType, *rest: Any) -> Any:
    return to(aten, self, dtype, None, None, None, *rest)


@composite("to.device")
def to_device(aten: Aten, self: Tensor, device: Device, dtype: DType, *rest: Any) -> Any:
    return to(aten, self, dtype, None, device, None, *rest)


@composite("to.other")
def to_other(aten: Aten, self: Tensor, other: Tensor, *rest: Any) -> Any:
    return to(aten, self, other.dtype, None, other.device, None, *rest)


@composite("type_as")
def type_as(aten: Aten, self: Tensor, other: Tensor) -> Any:
    return aten.to.other(self, other)


@composite("contiguous")
def contiguous(aten: Aten, self: Tensor, memory_format: MemoryFormat) -> Any:
    return self if self.is_contiguous(memory_format) else aten.clone.default(self, memory_format=memory_format)


@primitive("_local_scalar_dense")
def local_scalar_dense(runtime: Runtime, self: Tensor) -> Any:
    if self.is_meta:
        raise OpRuntimeError("a meta tensor has no value to read")
    if not self.numel():
        raise OpRuntimeError("an empty tensor has no value to read")
    first = self._array.flat[0]
    return float(first) if self.is_floating_point() else first.item()


@composite("item")
def item(aten: Aten, self: Tensor) -> Any:
    if self.numel() != 1:
        raise OpRuntimeError(f"a tensor of {self.numel()} elements is not one number", hint="tolist() gives them all")
    return aten._local_scalar_dense.default(self)


@composite("is_nonzero")
def is_nonzero(aten: Aten, self: Tensor) -> bool:
    if self.numel() != 1:
        raise OpRuntimeError(
            f"a tensor of {self.numel()} elements is neither true nor false", hint="use any() or all()"
        )
    return bool(aten.item.default(self))
