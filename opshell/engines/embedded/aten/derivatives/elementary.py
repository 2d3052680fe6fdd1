"""Derivatives of the elementwise functions."""

from __future__ import annotations

import math
from typing import Any

from opshell.engines.embedded.aten.composing import as_tensor
from opshell.engines.embedded.aten.formulas import Calling, derivative, holomorphic, zero_gradient
from opshell.engines.embedded.aten.rules import Aten
from opshell.engines.embedded.tensor.tensor import Tensor

_LN2, _LN10, _ERF_SLOPE = math.log(2), math.log(10), 2 / math.sqrt(math.pi)

holomorphic("exp", self=lambda grad, result: grad * result)
holomorphic("exp2", self=lambda grad, result: grad * result * _LN2)
holomorphic("expm1", self=lambda grad, result: grad * (result + 1))
holomorphic("log", self=lambda grad, self: grad / self)
holomorphic("log2", self=lambda grad, self: grad / (self * _LN2))
holomorphic("log10", self=lambda grad, self: grad / (self * _LN10))
holomorphic("log1p", self=lambda grad, self: grad / (self + 1))
holomorphic("sqrt", self=lambda grad, result: grad / (2 * result))
holomorphic("rsqrt", self=lambda grad, result: -0.5 * grad * result.pow(3))

holomorphic("sin", self=lambda grad, self: grad * self.cos())
holomorphic("cos", self=lambda grad, self: grad * -self.sin())
holomorphic("tan", self=lambda grad, result: grad * (1 + result * result))
holomorphic("sinh", self=lambda grad, self: grad * self.cosh())
holomorphic("cosh", self=lambda grad, self: grad * self.sinh())
derivative("tanh", self=Calling("tanh_backward", "grad result"))
holomorphic("asin", self=lambda grad, self: grad * (1 - self * self).rsqrt())
holomorphic("acos", self=lambda grad, self: -grad * (1 - self * self).rsqrt())
holomorphic("atan", self=lambda grad, self: grad / (1 + self * self))
holomorphic("asinh", self=lambda grad, self: grad * (self * self + 1).rsqrt())
holomorphic("atanh", self=lambda grad, self: grad / (1 - self * self))

derivative("sigmoid", self=Calling("sigmoid_backward", "grad result"))
derivative("erf", self=lambda grad, self: grad * _ERF_SLOPE * (-self * self).exp())
derivative("erfc", self=lambda grad, self: grad * -_ERF_SLOPE * (-self * self).exp())
holomorphic(
    "sinc", self=lambda grad, self, result: (grad * ((math.pi * self).cos() - result) / self).where(self != 0, 0)
)
derivative("deg2rad", self=lambda grad: grad.deg2rad())
derivative("rad2deg", self=lambda grad: grad.rad2deg())
derivative("frac", self=lambda grad: grad)


def _of_acosh(grad: Tensor, self: Tensor) -> Any:
    # One root of the product would take the wrong branch in the left half of the complex plane.
    return grad * ((self - 1).rsqrt() * (self + 1).rsqrt() if self.is_complex() else (self * self - 1).rsqrt())


holomorphic("acosh", self=_of_acosh)


def _of_logit(grad: Tensor, self: Tensor, eps: float | None) -> Any:
    margin, outside = (0, math.nan) if eps is None or eps < 0 else (eps, 0)
    return (grad / (self * (1 - self))).masked_fill((self < margin) | (self > 1 - margin), outside)


derivative("logit", self=_of_logit)


def _over_squared_radius(grad: Tensor, self: Tensor, other: Tensor) -> Any:
    squared = self * self + other * other
    return (grad / squared).masked_fill(squared == 0, 0)


derivative(
    "atan2",
    self=lambda grad, self, other: _over_squared_radius(grad, self, other) * other,
    other=lambda grad, self, other: _over_squared_radius(grad, self, other) * -self,
)
derivative(
    "hypot",
    self=lambda grad, self, result: grad * (self / result),
    other=lambda grad, other, result: grad * (other / result),
)
derivative(
    "logaddexp",
    self=lambda grad, self, other: grad * (self - other).sigmoid(),
    other=lambda grad, self, other: grad * (other - self).sigmoid(),
)
derivative(
    "logaddexp2",
    self=lambda grad, self, other: grad / (1 + (other - self).exp2()),
    other=lambda grad, self, other: grad / (1 + (self - other).exp2()),
)
derivative(
    *("copysign.Tensor", "copysign.Scalar"),
    self=lambda grad, self, result: (grad * (result / self)).where(self != 0, 0),
)
derivative("copysign.Tensor", other=zero_gradient)


def _of_factor(aten: Aten, grad: Tensor, self: Tensor, other: Any) -> Any:
    other = as_tensor(other, self)
    return aten.xlogy.Tensor(grad, other).masked_fill((self == 0) & (other <= 0), 0)


derivative("xlogy.Tensor", "xlogy.Scalar_Other", self=_of_factor)
derivative("xlogy.Tensor", "xlogy.Scalar_Self", other=lambda grad, self, other: grad * self / other)
holomorphic(
    *("lerp.Scalar", "lerp.Tensor"),
    self=lambda grad, weight: grad * (1 - weight),
    end=lambda grad, weight: grad * weight,
)
holomorphic("lerp.Tensor", weight=lambda grad, self, end: grad * (end - self))
holomorphic(
    "addcmul",
    self=lambda grad: grad,
    tensor1=lambda grad, tensor2, value: grad * (tensor2 * value),
    tensor2=lambda grad, tensor1, value: grad * (tensor1 * value),
)
holomorphic(
    "addcdiv",
    self=lambda grad: grad,
    tensor1=lambda grad, tensor2, value: grad * (value / tensor2),
    tensor2=lambda grad, tensor1, tensor2, value: -grad * (value * tensor1 / (tensor2 * tensor2)),
)

derivative(
    "tanh_backward",
    grad_output=lambda aten, grad, output: aten.tanh_backward(grad, output.conj()),
    output=lambda grad, grad_output, output: grad.conj() * grad_output * (-2 * output.conj()),
)
derivative(
    "sigmoid_backward",
    grad_output=lambda aten, grad, output: aten.sigmoid_backward(grad, output.conj()),
    output=lambda grad, grad_output, output: grad.conj() * grad_output * (1 - 2 * output.conj()),
)
derivative("threshold_backward", grad_output=Calling("threshold_backward", "grad self threshold"), self=zero_gradient)
