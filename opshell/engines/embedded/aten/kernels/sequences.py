"""Factories of identity matrices and evenly spaced numbers. They work on every device from the start."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from opshell.core.errors import OpRuntimeError
from opshell.engines.embedded.aten.composing import call
from opshell.engines.embedded.aten.kernels.creation import allocate
from opshell.engines.embedded.aten.kernels.memory import resize_
from opshell.engines.embedded.aten.rules import Aten, composite, primitive
from opshell.engines.embedded.tensor import dtypes
from opshell.engines.embedded.tensor.dtypes import DType
from opshell.engines.embedded.tensor.runtime import Runtime
from opshell.engines.embedded.tensor.tensor import Tensor


@composite("eye")
def eye(aten: Aten, n: int, *options: Any) -> Any:
    return rectangular_eye(aten, n, n, *options)


@composite("eye.m")
def rectangular_eye(aten: Aten, n: int, m: int, *options: Any) -> Any:
    return aten.eye.m_out(n, m, out=allocate(aten, [0], *options))


@primitive("eye.out", "eye.m_out")
def eye_out(runtime: Runtime, *sizes_and_out: Any) -> Tensor:
    *sizes, out = sizes_and_out
    result = resize_(runtime, out, [sizes[0], sizes[-1]], None)
    if not result.is_meta:
        result._array[...] = 0
        np.fill_diagonal(result._array, 1)
    return result


def _allocate_for(aten: Aten, number: complex, dtype: DType | None, *options: Any) -> Any:
    return allocate(aten, [0], dtype or (dtypes.complex64 if isinstance(number, complex) else None), *options)


@composite("linspace")
def linspace(aten: Aten, start: float, end: float, steps: int, *options: Any) -> Any:
    return aten.linspace.out(start, end, steps, out=_allocate_for(aten, start + end, *options))


@composite("logspace")
def logspace(aten: Aten, start: float, end: float, steps: int, base: float, *options: Any) -> Any:
    return aten.logspace.out(start, end, steps, base, out=_allocate_for(aten, start + end, *options))


def _number(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    if value.ndim:
        raise OpRuntimeError(f"an end must be zero-dimensional, not of the shape {list(value.shape)}")
    return 0 if value.is_meta else value.item()


def _between_tensors(name: str) -> None:
    @composite(f"{name}.Tensor_Tensor", f"{name}.Tensor_Scalar", f"{name}.Scalar_Tensor")
    def from_tensors(aten: Aten, start: Any, end: Any, *rest: Any) -> Any:
        return call(aten, name, _number(start), _number(end), *rest)


_between_tensors("linspace")
_between_tensors("logspace")


def _spaced(runtime: Runtime, spacing: Callable[..., Any], start: float, end: float, steps: int, out: Tensor) -> Tensor:
    if steps < 0:
        raise OpRuntimeError(f"there cannot be {steps} steps")
    if isinstance(start + end, complex) and not out.is_complex():
        raise OpRuntimeError(f"the numbers from {start} to {end} do not fit in {out.dtype}")
    if out.numel() != steps:
        resize_(runtime, out, [steps], None)
    if not out.is_meta:
        ends = (start, end) if out.dtype.category >= dtypes.FLOATING or steps == 1 else np.trunc([start, end])
        with np.errstate(all="ignore"):
            out._array[...] = spacing(*ends, steps).reshape(out.shape)
    return out


@primitive("linspace.out")
def linspace_out(runtime: Runtime, start: float, end: float, steps: int, out: Tensor) -> Tensor:
    return _spaced(runtime, np.linspace, start, end, steps, out)


@primitive("logspace.out")
def logspace_out(runtime: Runtime, start: float, end: float, steps: int, base: float, out: Tensor) -> Tensor:
    return _spaced(runtime, partial(np.logspace, base=base), start, end, steps, out)
