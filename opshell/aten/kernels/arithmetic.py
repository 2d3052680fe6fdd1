"""The four operations, in all their overloads."""

from __future__ import annotations

from typing import Any

import numpy as np

from opshell.aten.pointwise import pointwise
from opshell.aten.rules import Aten, composite
from opshell.tensor.dtypes import Array
from opshell.tensor.tensor import Tensor


@pointwise("add.Tensor", operands=2)
def add(self: Array, other: Array, alpha: complex) -> Any:
    return self + other if alpha == 1 else self + alpha * other


@pointwise("sub.Tensor", operands=2)
def sub(self: Array, other: Array, alpha: complex) -> Any:
    return self - other if alpha == 1 else self - alpha * other


@pointwise("mul.Tensor", operands=2)
def mul(self: Array, other: Array) -> Any:
    return self * other


@pointwise("div.Tensor", operands=2, result="floating")
def div(self: Array, other: Array) -> Any:
    return self / other


@pointwise("relu")
def relu(self: Array) -> Any:
    return np.maximum(self, 0)


@composite("add.Scalar")
def add_scalar(aten: Aten, self: Tensor, other: complex, alpha: complex) -> Any:
    return aten.add.Tensor(self, other, alpha=alpha)
