"""Factories. As in PyTorch, each allocates through the dispatcher and then fills, so they work on every device."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from opshell.core.errors import OpRuntimeError
from opshell.engines.embedded.aten.kernels.memory import empty_like, resize_
from opshell.engines.embedded.aten.rules import Aten, composite, primitive
from opshell.engines.embedded.tensor import dtypes
from opshell.engines.embedded.tensor.devices import Device
from opshell.engines.embedded.tensor.dtypes import DType, dtype_of
from opshell.engines.embedded.tensor.promotion import number_type
from opshell.engines.embedded.tensor.runtime import Runtime
from opshell.engines.embedded.tensor.tensor import Tensor


def allocate(aten: Aten, size: Any, dtype: DType | None, layout: object, device: Device | None, pin: object) -> Any:
    """An empty tensor, from a factory's last four arguments."""
    return aten.empty.memory_format(size, dtype=dtype, device=device)


@composite("zeros")
def zeros(aten: Aten, size: list[int], *options: Any) -> Any:
    return aten.zero_.default(allocate(aten, size, *options))


@composite("ones")
def ones(aten: Aten, size: list[int], *options: Any) -> Any:
    return aten.fill_.Scalar(allocate(aten, size, *options), 1)


@composite("full")
def full(aten: Aten, size: list[int], value: complex, dtype: DType | None, *options: Any) -> Any:
    return aten.fill_.Scalar(allocate(aten, size, dtype or dtype_of(number_type(value)), *options), value)


@composite("scalar_tensor")
def scalar_tensor(aten: Aten, value: complex, *options: Any) -> Any:
    return aten.fill_.Scalar(allocate(aten, [], *options), value)


@composite("zeros_like")
def zeros_like(aten: Aten, self: Tensor, *options: Any) -> Any:
    return aten.zero_.default(empty_like(aten, self, *options))


@composite("ones_like")
def ones_like(aten: Aten, self: Tensor, *options: Any) -> Any:
    return aten.fill_.Scalar(empty_like(aten, self, *options), 1)


@composite("full_like")
def full_like(aten: Aten, self: Tensor, value: complex, *options: Any) -> Any:
    return aten.fill_.Scalar(empty_like(aten, self, *options), value)


@composite("new_empty")
def new_empty(
    aten: Aten, self: Tensor, size: list[int], dtype: DType | None, layout: object, device: Device | None, pin: object
) -> Any:
    return aten.empty.memory_format(size, dtype=dtype or self.dtype, device=device or self.device)


@primitive("new_empty_strided")
def new_empty_strided(
    runtime: Runtime,
    self: Tensor,
    size: list[int],
    stride: list[int],
    dtype: DType | None,
    layout: object,
    device: Device | None,
    pin_memory: object,
) -> Tensor:
    return runtime.allocate(size, stride, (dtype or self.dtype).dtype, device or self.device)


@composite("new_zeros")
def new_zeros(aten: Aten, self: Tensor, size: list[int], *options: Any) -> Any:
    return aten.zero_.default(new_empty(aten, self, size, *options))


@composite("new_ones")
def new_ones(aten: Aten, self: Tensor, size: list[int], *options: Any) -> Any:
    return aten.fill_.Scalar(new_empty(aten, self, size, *options), 1)


@composite("new_full")
def new_full(aten: Aten, self: Tensor, size: list[int], value: complex, *options: Any) -> Any:
    return aten.fill_.Scalar(new_empty(aten, self, size, *options), value)


@composite("arange")
def arange(aten: Aten, end: float, *options: Any) -> Any:
    return arange_by_step(aten, 0, end, 1, *options)


@composite("arange.start")
def arange_from(aten: Aten, start: float, end: float, *options: Any) -> Any:
    return arange_by_step(aten, start, end, 1, *options)


@composite("arange.start_step")
def arange_by_step(aten: Aten, start: float, end: float, step: float, dtype: DType | None, *options: Any) -> Any:
    all_whole = all(isinstance(number, int) for number in (start, end, step))
    out = allocate(aten, [0], dtype or (dtypes.int64 if all_whole else dtypes.float32), *options)
    return aten.arange.start_out(start, end, step, out=out)


@primitive("arange.start_out")
def arange_out(runtime: Runtime, start: float, end: float, step: float, out: Tensor) -> Tensor:
    if out.dtype is dtypes.bool_ or complex in map(type, (start, end, step)):
        raise OpRuntimeError("arange counts in real numbers, not in bools or complex numbers")
    if out.dtype is dtypes.int64 and math.isfinite(start + end + step):
        start, end, step = int(start), int(end), int(step)
    if not step or not math.isfinite(end - start) or (end - start) * step < 0:
        raise OpRuntimeError(f"steps of {step} do not lead from {start} to {end}")
    all_whole = all(isinstance(number, int) for number in (start, end, step))
    count = int(-((start - end) // step)) if all_whole else math.ceil((end - start) / step)
    if out.numel() != count:
        resize_(runtime, out, [count], None)
    if not out.is_meta:
        start, step = (start, step) if out.dtype.category >= dtypes.FLOATING else (int(start), int(step))
        out._array[...] = (start + step * np.arange(count)).reshape(out.shape)
    return out
