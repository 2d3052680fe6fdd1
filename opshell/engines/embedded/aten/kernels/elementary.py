"""Elementwise functions: exponentials, trigonometry, rounding, and the fused steps that optimizers take."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from opshell.core.errors import OpRuntimeError
from opshell.engines.embedded.aten import special
from opshell.engines.embedded.aten.composing import with_number
from opshell.engines.embedded.aten.pointwise import pointwise, ufunc
from opshell.engines.embedded.aten.rules import Aten, composite
from opshell.engines.embedded.aten.scalars import as_element
from opshell.engines.embedded.tensor.dtypes import Array
from opshell.engines.embedded.tensor.promotion import is_integral
from opshell.engines.embedded.tensor.tensor import Tensor

for _name in ("exp", "exp2", "expm1", "log", "log2", "log10", "sqrt", "hypot", "logaddexp", "logaddexp2"):
    ufunc(getattr(np, _name), _name, result="floating")

for _name in ("sin", "cos", "tan", "sinh", "cosh", "tanh"):
    ufunc(getattr(np, _name), _name, result="floating")
    ufunc(getattr(np, f"arc{_name}"), f"a{_name}", result="floating")

ufunc(np.arctan2, "atan2", result="floating")
ufunc(np.copysign, "copysign.Tensor", result="floating")
with_number("copysign.Scalar", "copysign.Tensor")


@pointwise("log1p", result="floating", on_floats=np.log1p)
def log1p(self: Array) -> Any:
    if self.dtype.kind != "c":
        return np.log1p(self)
    # numpy adds 1 to a complex number first, which loses a small one. The quotient undoes that rounding.
    total = 1 + self
    small = np.where(total == 1, self, np.log(total) * (self / (total - 1)))
    return np.where(np.abs(self) < 0.5, small, np.log(total))


@pointwise("rsqrt", result="floating")
def rsqrt(self: Array) -> Any:
    return 1 / np.sqrt(self)


@pointwise("sigmoid", result="floating")
def sigmoid(self: Array) -> Any:
    return 1 / (1 + np.exp(-self))


@pointwise("logit", result="floating")
def logit(self: Array, eps: float | None) -> Any:
    if eps is not None and eps >= 0:
        self = np.where(self < eps, eps, np.minimum(self, 1 - eps))
    return np.log(self / (1 - self))


@pointwise("erf", result="floating")
def erf(self: Array) -> Any:
    return special.erf(self)


@pointwise("erfc", result="floating")
def erfc(self: Array) -> Any:
    return special.erfc(self)


@pointwise("sinc", result="floating")
def sinc(self: Array) -> Any:
    return np.sinc(self)


@pointwise("xlogy.Tensor", operands=2, result="floating")
def xlogy(self: Array, other: Array) -> Any:
    return np.where((self == 0) & ~np.isnan(other), 0, self * np.log(np.asarray(other, self.dtype)))


with_number("xlogy.Scalar_Self", "xlogy.Tensor")
with_number("xlogy.Scalar_Other", "xlogy.Tensor")


@composite("deg2rad")
def deg2rad(aten: Aten, self: Tensor) -> Any:
    return self * (math.pi / 180)


@composite("rad2deg")
def rad2deg(aten: Aten, self: Tensor) -> Any:
    return self * (180 / math.pi)


def _rounding(function: np.ufunc, name: str) -> None:
    @pointwise(name, bools=False)
    def to_whole(self: Array) -> Any:
        return self if is_integral(self.dtype) else function(self)


_rounding(np.ceil, "ceil")
_rounding(np.floor, "floor")
_rounding(np.trunc, "trunc")
_rounding(np.rint, "round")


@pointwise("round.decimals", bools=False)
def round_to_decimals(self: Array, decimals: int) -> Any:
    return np.round(self, decimals)


@pointwise("frac", bools=False)
def frac(self: Array) -> Any:
    return self - np.trunc(self)


@pointwise("sign", "sgn")
def sign(self: Array) -> Any:
    if self.dtype.kind in "bc":
        return self if self.dtype.kind == "b" else np.where(self == 0, 0, self / np.abs(self))
    return np.where(np.isnan(self), 0, np.sign(self))


@pointwise("heaviside", operands=2)
def heaviside(self: Array, values: Array) -> Any:
    return np.where(self == 0, values, self > 0)


@pointwise("lerp.Scalar", "lerp.Tensor", operands=3)
def lerp(self: Array, end: Array, weight: Array) -> Any:
    step = end - self
    # Measuring from the nearer end makes both ends exact.
    return np.where(abs(weight) < 0.5, self + weight * step, end - (1 - weight) * step)


@pointwise("addcmul", operands=3)
def addcmul(self: Array, first: Array, second: Array, value: complex) -> Any:
    return self + as_element(value, self.dtype) * first * second


@pointwise("addcdiv", operands=3)
def addcdiv(self: Array, first: Array, second: Array, value: complex) -> Any:
    if is_integral(self.dtype):
        raise OpRuntimeError("addcdiv does not divide integers", hint="convert with .float()")
    return self + as_element(value, self.dtype) * first / second


@pointwise("tanh_backward", operands=2)
def tanh_backward(grad_output: Array, output: Array) -> Any:
    return grad_output * (1 - output * output).conj()


@pointwise("sigmoid_backward", operands=2)
def sigmoid_backward(grad_output: Array, output: Array) -> Any:
    return grad_output * (1 - output.conj()) * output.conj()


@pointwise("threshold_backward", operands=2)
def threshold_backward(grad_output: Array, self: Array, threshold: float) -> Any:
    return np.where(self <= threshold, 0, grad_output)
