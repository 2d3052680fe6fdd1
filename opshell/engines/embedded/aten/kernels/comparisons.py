"""Comparing elements, testing them, and choosing among them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from opshell.core.errors import OpRuntimeError
from opshell.engines.embedded.aten.composing import common_dtype
from opshell.engines.embedded.aten.pointwise import pointwise, ufunc
from opshell.engines.embedded.aten.rules import Aten, composite, kernel
from opshell.engines.embedded.aten.scalars import limits_of
from opshell.engines.embedded.tensor import dtypes
from opshell.engines.embedded.tensor.dtypes import Array
from opshell.engines.embedded.tensor.geometry import broadcast_shapes
from opshell.engines.embedded.tensor.promotion import BOOL, is_integral, result_type
from opshell.engines.embedded.tensor.storage import blank, require_room
from opshell.engines.embedded.tensor.tensor import Tensor

ufunc(np.equal, "eq.Tensor", "eq.Scalar", result="own")
ufunc(np.not_equal, "ne.Tensor", "ne.Scalar", result="own")
ufunc(np.less, "lt.Tensor", "lt.Scalar", result="own")
ufunc(np.less_equal, "le.Tensor", "le.Scalar", result="own")
ufunc(np.greater, "gt.Tensor", "gt.Scalar", result="own")
ufunc(np.greater_equal, "ge.Tensor", "ge.Scalar", result="own")
ufunc(np.isnan, "isnan", result="own")
ufunc(np.signbit, "signbit", result="own")

ufunc(np.maximum, "maximum", "clamp_min.Tensor")
ufunc(np.minimum, "minimum", "clamp_max.Tensor")
ufunc(np.fmax, "fmax")
ufunc(np.fmin, "fmin")


@pointwise("isposinf", result="own")
def isposinf(self: Array) -> Any:
    return self == math.inf


@pointwise("isneginf", result="own")
def isneginf(self: Array) -> Any:
    return self == -math.inf


@composite("isinf")
def isinf(aten: Aten, self: Tensor) -> Any:
    if self.dtype.category <= dtypes.INTEGRAL:
        return aten.zeros_like.default(self, dtype=dtypes.bool_)
    if self.is_complex():
        return self.real.isinf() | self.imag.isinf()
    return self.abs() == math.inf


@composite("isfinite")
def isfinite(aten: Aten, self: Tensor) -> Any:
    if self.dtype.category <= dtypes.INTEGRAL:
        return aten.ones_like.default(self, dtype=dtypes.bool_)
    if self.is_complex():
        return self.real.isfinite() & self.imag.isfinite()
    return (self == self) * (self.abs() != math.inf)


@composite("isclose")
def isclose(aten: Aten, self: Tensor, other: Tensor, rtol: float, atol: float, equal_nan: bool) -> Any:
    if self.dtype is not other.dtype:
        raise OpRuntimeError(f"cannot compare {self.dtype} with {other.dtype}", hint="convert one with .to()")
    if rtol < 0 or atol < 0:
        raise OpRuntimeError(f"tolerances cannot be negative: rtol is {rtol} and atol is {atol}")
    close = self == other
    if equal_nan and self.dtype.category >= dtypes.FLOATING:
        close = close | (self.isnan() & other.isnan())
    if not rtol and not atol:
        return close
    if self.dtype.category <= dtypes.INTEGRAL:
        self, other = self.float(), other.float()
    distance = (self - other).abs()
    return close | (distance.isfinite() & (distance <= (other * rtol).abs() + atol))


@composite("allclose")
def allclose(aten: Aten, self: Tensor, other: Tensor, *tolerances: Any) -> bool:
    return bool(aten.isclose.default(self, other, *tolerances).all().item())


@kernel("equal", meta=None)
def equal(self: Array, other: Array) -> bool:
    common = result_type(self, other)
    return np.array_equal(self.astype(common, copy=False), other.astype(common, copy=False))


@pointwise("clamp", "clamp.Tensor", operands=3, numbers_must_fit=True)
def clamp(self: Array, low: Array | None, high: Array | None) -> Any:
    if low is None and high is None:
        raise OpRuntimeError("clamp needs a min, a max or both")
    raised = self if low is None else np.maximum(self, low)
    return raised if high is None else np.minimum(raised, high)


@pointwise("clamp_min", operands=2, numbers_must_fit=True)
def clamp_min(self: Array, low: Array) -> Any:
    return np.maximum(self, low)


@pointwise("clamp_max", operands=2, numbers_must_fit=True)
def clamp_max(self: Array, high: Array) -> Any:
    return np.minimum(self, high)


@kernel("nan_to_num", meta=lambda self, *replacements: blank(self.shape, self.dtype))
def nan_to_num(self: Array, nan: float | None, posinf: float | None, neginf: float | None) -> Array:
    result = self.copy(order="K")
    if is_integral(self.dtype):
        return result
    lowest, largest = limits_of(self.dtype)
    for part in (result.real, result.imag) if self.dtype.kind == "c" else (result,):
        is_nan, is_above, is_below = np.isnan(part), part == math.inf, part == -math.inf
        part[is_nan] = nan or 0.0
        part[is_above] = largest if posinf is None else posinf
        part[is_below] = lowest if neginf is None else neginf
    return result


def _where_shape(condition: Array, self: Array, other: Array) -> Array:
    if condition.dtype not in (BOOL, np.uint8):
        raise OpRuntimeError(f"the condition of where must be a bool tensor, not {condition.dtype}")
    return blank(broadcast_shapes(condition.shape, self.shape, other.shape), result_type(self, other))


@kernel("where.self", meta=_where_shape)
def where(condition: Array, self: Array, other: Array) -> Array:
    result = _where_shape(condition, self, other)
    require_room(result.shape, result.itemsize)
    return np.where(condition, self.astype(result.dtype, copy=False), other.astype(result.dtype, copy=False))


@composite("where.ScalarSelf", "where.ScalarOther", "where.Scalar")
def where_with_numbers(aten: Aten, condition: Tensor, self: Any, other: Any) -> Any:
    dtype = common_dtype(self, other)
    choices = (
        choice if isinstance(choice, Tensor) else aten.scalar_tensor(choice, dtype=dtype, device=condition.device)
        for choice in (self, other)
    )
    return aten.where.self(condition, *choices)


@composite("result_type.Tensor", "result_type.Scalar", "result_type.Scalar_Tensor", "result_type.Scalar_Scalar")
def promoted_type(aten: Aten, first: Any, second: Any) -> Any:
    return common_dtype(first, second)
