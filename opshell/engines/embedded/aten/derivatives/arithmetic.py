"""Derivatives of arithmetic, and of comparing and choosing."""

from __future__ import annotations

from typing import Any

from opshell.engines.embedded.aten.composing import as_tensor
from opshell.engines.embedded.aten.formulas import derivative, holomorphic, zero_gradient
from opshell.engines.embedded.aten.rules import Aten
from opshell.engines.embedded.tensor.tensor import Tensor


def _scaled(grad: Tensor, factor: complex) -> Tensor:
    return grad if factor == 1 else grad * factor.conjugate()


derivative("add.Tensor", "add.Scalar", "sub.Tensor", "sub.Scalar", self=lambda grad: grad)
derivative("add.Tensor", other=lambda grad, alpha: _scaled(grad, alpha))
derivative("sub.Tensor", other=lambda grad, alpha: _scaled(-grad, alpha))
derivative("rsub.Tensor", "rsub.Scalar", self=lambda grad, alpha: _scaled(-grad, alpha))
derivative("rsub.Tensor", other=lambda grad: grad)
holomorphic("mul.Tensor", "mul.Scalar", self=lambda grad, other: grad * other)
holomorphic("mul.Tensor", other=lambda grad, self: grad * self)
derivative("neg", self=lambda grad: -grad)
derivative("abs", self=lambda grad, self: grad * self.sgn())
holomorphic("reciprocal", self=lambda grad, result: -grad * (result * result))
derivative("relu", self=lambda aten, grad, result: aten.threshold_backward(grad, result, 0))


def _of_dividend(aten: Aten, grad: Tensor, other: Any, rounding_mode: str | None) -> Any:
    return zero_gradient(aten, grad) if rounding_mode else grad / other


def _of_divisor(aten: Aten, grad: Tensor, self: Any, other: Tensor, rounding_mode: str | None) -> Any:
    return zero_gradient(aten, grad) if rounding_mode else -grad * (aten.div.Tensor(self, other) / other)


holomorphic("div.Tensor", "div.Scalar", self=lambda grad, other: grad / other)
holomorphic("div.Tensor", other=lambda aten, grad, self, other: _of_divisor(aten, grad, self, other, None))
holomorphic("div.Tensor_mode", "div.Scalar_mode", self=_of_dividend)
holomorphic("div.Tensor_mode", other=_of_divisor)
derivative("remainder.Tensor", "remainder.Scalar", "fmod.Tensor", "fmod.Scalar", self=lambda grad: grad)
derivative(
    *("remainder.Tensor", "remainder.Scalar_Tensor"),
    other=lambda aten, grad, self, other: -grad * aten.div.Tensor_mode(self, other, rounding_mode="floor"),
)
derivative("fmod.Tensor", other=lambda grad, self, other: -grad * self.div(other, rounding_mode="trunc"))


def _of_base(aten: Aten, grad: Tensor, self: Tensor, exponent: Any) -> Any:
    if isinstance(exponent, Tensor):
        exponent = exponent.to(grad.dtype)
        return (grad * (exponent * self.pow(exponent - 1))).masked_fill(exponent == 0, 0)
    return grad * (exponent * self.pow(exponent - 1)) if exponent else zero_gradient(aten, grad)


def _of_exponent(grad: Tensor, self: Any, exponent: Tensor, result: Tensor) -> Any:
    base = as_tensor(self, result).to(result.dtype)
    # 0 to any positive power is 0, though its logarithm is infinite.
    return grad * (result * base.log()).masked_fill((base == 0) & (exponent >= 0), 0)


holomorphic("pow.Tensor_Tensor", "pow.Tensor_Scalar", self=_of_base)
holomorphic("pow.Tensor_Tensor", "pow.Scalar", exponent=_of_exponent)


def _shared(grad: Tensor, loses: Tensor, ties: Tensor) -> Any:
    return (grad / 2).where(ties, grad).masked_fill(loses, 0)


derivative(
    "maximum",
    self=lambda grad, self, other: _shared(grad, self < other, self == other),
    other=lambda grad, self, other: _shared(grad, self > other, self == other),
)
derivative(
    "minimum",
    self=lambda grad, self, other: _shared(grad, self > other, self == other),
    other=lambda grad, self, other: _shared(grad, self < other, self == other),
)
derivative(
    "fmax",
    self=lambda grad, self, other: grad.where((self >= other) | other.isnan(), 0),
    other=lambda grad, self, other: grad.masked_fill((self >= other) | other.isnan(), 0),
)
derivative(
    "fmin",
    self=lambda grad, self, other: grad.where((self <= other) | other.isnan(), 0),
    other=lambda grad, self, other: grad.masked_fill((self <= other) | other.isnan(), 0),
)


def _of_clamped(grad: Tensor, self: Tensor, min: Any, max: Any) -> Any:
    grad = grad if min is None else grad.where(self >= min, 0)
    return grad if max is None else grad.where(self <= max, 0)


derivative("clamp", "clamp.Tensor", self=_of_clamped)
derivative(
    "clamp.Tensor",
    min=lambda grad, self, min, max: grad.where(self < min if max is None else (self < min) & (min < max), 0),
    max=lambda grad, self, min, max: grad.where(self > max if min is None else (self > max) | (max < min), 0),
)
derivative("clamp_min", "clamp_min.Tensor", self=lambda grad, self, min: grad.where(self >= min, 0))
derivative("clamp_max", "clamp_max.Tensor", self=lambda grad, self, max: grad.where(self <= max, 0))
derivative("clamp_min.Tensor", min=lambda grad, self, min: grad.where(self < min, 0))
derivative("clamp_max.Tensor", max=lambda grad, self, max: grad.where(self > max, 0))
derivative("nan_to_num", self=lambda grad, self: grad * self.isfinite())
derivative(
    "where.self",
    self=lambda aten, grad, condition: aten.where(condition, grad, 0),
    other=lambda aten, grad, condition: aten.where(condition, 0, grad),
)


def _of_direction(aten: Aten, grad: Tensor, self: Tensor, result: Tensor) -> Any:
    if not self.is_complex():
        return zero_gradient(aten, grad)
    return ((grad - result * result * grad.conj()) / (2 * self.abs())).masked_fill(self == 0, 0)


derivative("isnan", "isinf", "isposinf", "isneginf", "signbit", "equal", "allclose", "is_same_size")
derivative("logical_and", "logical_or", "logical_xor", "logical_not")
for _comparison in ("eq", "ne", "lt", "le", "gt", "ge"):
    derivative(f"{_comparison}.Tensor", f"{_comparison}.Scalar")
    derivative(f"{_comparison}_.Tensor", f"{_comparison}_.Scalar", self=zero_gradient)
derivative("ceil", "floor", "trunc", "round", "round.decimals", "sign", self=zero_gradient)
derivative("sgn", self=_of_direction)
derivative("floor_divide.Scalar", self=zero_gradient)
derivative("floor_divide", self=zero_gradient, other=zero_gradient)
derivative("heaviside", self=zero_gradient, values=lambda grad, self: grad.where(self == 0, 0))
