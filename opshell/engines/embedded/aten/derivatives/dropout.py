"""Derivatives of dropout. That of a Bernoulli draw is zero."""

from __future__ import annotations

from typing import Any

from opshell.engines.embedded.aten.formulas import Calling, derivative, zero_gradient
from opshell.engines.embedded.aten.rules import Aten
from opshell.engines.embedded.tensor.tensor import Tensor


def _of_input(aten: Aten, grad: Tensor, p: float, train: bool | None, result1: Tensor) -> Any:
    scale = 1.0 if train is False else 0.0 if p == 1 else 1 / (1 - p)
    return aten.native_dropout_backward.default(grad, result1, scale)


derivative("native_dropout", input=_of_input)
derivative("native_dropout_backward", grad_output=Calling("native_dropout_backward", "grad mask scale"))
derivative("bernoulli", "bernoulli.p", "bernoulli_.float", self=zero_gradient)
derivative("bernoulli.Tensor", "bernoulli_.Tensor", self=zero_gradient, p=zero_gradient)
