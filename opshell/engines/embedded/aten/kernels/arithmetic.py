"""What Python's arithmetic operators call, in all overloads."""

from __future__ import annotations

from typing import Any

import numpy as np

from opshell.core.errors import OpRuntimeError
from opshell.engines.embedded.aten.composing import synonym, with_number
from opshell.engines.embedded.aten.pointwise import pointwise
from opshell.engines.embedded.aten.rules import Aten, composite
from opshell.engines.embedded.aten.scalars import as_element
from opshell.engines.embedded.tensor.dtypes import Array
from opshell.engines.embedded.tensor.promotion import is_integral
from opshell.engines.embedded.tensor.tensor import Tensor


def _scaled(operand: Array, alpha: complex) -> Any:
    if not isinstance(operand, np.ndarray) or not is_integral(operand.dtype):
        return alpha * operand
    if not isinstance(alpha, int):
        raise OpRuntimeError(f"alpha must be a whole number for {operand.dtype} tensors, not {alpha}")
    return as_element(alpha, operand.dtype) * operand


@pointwise("add.Tensor", operands=2, on_floats=np.add)
def add(self: Array, other: Array, alpha: complex) -> Any:
    return self + other if alpha == 1 else self + _scaled(other, alpha)


@pointwise("sub.Tensor", operands=2, bools=False, on_floats=np.subtract)
def sub(self: Array, other: Array, alpha: complex) -> Any:
    return self - other if alpha == 1 else self - _scaled(other, alpha)


@composite("rsub.Tensor", "rsub.Scalar")
def rsub(aten: Aten, self: Tensor, other: Any, alpha: complex) -> Any:
    return aten.sub.Tensor(other, self, alpha=alpha)


@pointwise("mul.Tensor", operands=2, on_floats=np.multiply)
def mul(self: Array, other: Array) -> Any:
    return self * other


@pointwise("div.Tensor", operands=2, result="floating", on_floats=np.divide)
def div(self: Array, other: Array) -> Any:
    return self / other


def _divides_integers(self: Array, other: Array) -> bool:
    if not is_integral(self.dtype):
        return False
    if self.size and not other.all():
        raise OpRuntimeError("ZeroDivisionError: an integer tensor is divided by zero")
    return True


@pointwise("div.Tensor_mode", operands=2, result=lambda mode: "floating" if mode is None else "same")
def div_rounded(self: Array, other: Array, rounding_mode: str | None) -> Any:
    if rounding_mode is None:
        return self / other
    if rounding_mode == "floor":
        return floor_divide(self, other)
    if rounding_mode != "trunc":
        raise OpRuntimeError(f"rounding_mode must be None, 'trunc' or 'floor', not {rounding_mode!r}")
    return (self - np.fmod(self, other)) // other if _divides_integers(self, other) else np.trunc(self / other)


@pointwise("floor_divide", operands=2)
def floor_divide(self: Array, other: Array) -> Any:
    _divides_integers(self, other)
    return self // other


@pointwise("remainder.Tensor", "remainder.Scalar_Tensor", operands=2)
def remainder(self: Array, other: Array) -> Any:
    _divides_integers(self, other)
    result = self % other
    # A zero has the dividend's sign in PyTorch, and the divisor's in numpy.
    return np.where(result == 0, np.copysign(result, self), result) if result.dtype.kind == "f" else result


@pointwise("fmod.Tensor", operands=2)
def fmod(self: Array, other: Array) -> Any:
    _divides_integers(self, other)
    return np.fmod(self, other)


@pointwise("pow.Tensor_Tensor", "pow.Scalar", operands=2)
def power(self: Array, exponent: Array) -> Any:
    if self.dtype.kind != "i":
        return self**exponent
    # Of the negative powers, only those of 1 and -1 are whole numbers.
    return np.where((exponent < 0) & (abs(self) != 1), 0, self ** abs(exponent))


@pointwise("pow.Tensor_Scalar", operands=2, numbers_must_fit=True)
def power_of_number(self: Array, exponent: Array) -> Any:
    if self.dtype.kind == "i" and exponent < 0:
        raise OpRuntimeError("integers cannot be raised to a negative whole power", hint="convert with .float()")
    return self**exponent


@pointwise("neg", bools=False)
def neg(self: Array) -> Any:
    return -self


@pointwise("abs", result="real", bools=False)
def absolute(self: Array) -> Any:
    return np.abs(self)


@pointwise("reciprocal", result="floating")
def reciprocal(self: Array) -> Any:
    return 1 / self


@pointwise("relu", bools=False)
def relu(self: Array) -> Any:
    return np.maximum(self, 0)


@composite("positive")
def positive(aten: Aten, self: Tensor) -> Tensor:
    if self.dtype.name == "bool":
        raise OpRuntimeError("aten::positive does not take bools")
    return self


@composite("square")
def square(aten: Aten, self: Tensor) -> Any:
    return aten.pow.Tensor_Scalar(self, 2)


# These take a number in a tensor's place as it is.
synonym("add.Scalar", "add.Tensor")
synonym("sub.Scalar", "sub.Tensor")
synonym("mul.Scalar", "mul.Tensor")
synonym("div.Scalar", "div.Tensor")
synonym("div.Scalar_mode", "div.Tensor_mode")
synonym("floor_divide.Scalar", "floor_divide")

with_number("remainder.Scalar", "remainder.Tensor")
with_number("fmod.Scalar", "fmod.Tensor")
