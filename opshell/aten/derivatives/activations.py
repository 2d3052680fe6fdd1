"""Derivatives of the activation functions."""

from __future__ import annotations

from typing import Any

from opshell.aten.formulas import derivative, joint_derivative
from opshell.aten.rules import Aten
from opshell.tensor.tensor import Tensor

derivative("gelu", self=lambda aten, grad, self, approximate: aten.gelu_backward(grad, self, approximate=approximate))
derivative("silu", self=lambda aten, grad, self: aten.silu_backward(grad, self))
derivative("mish", self=lambda aten, grad, self: aten.mish_backward(grad, self))
derivative(
    "elu",
    self=lambda aten, grad, self, alpha, scale, input_scale: aten.elu_backward(
        grad, alpha, scale, input_scale, False, self
    ),
)
derivative("celu", self=lambda aten, grad, self, alpha: aten.elu_backward(grad, alpha, 1, 1 / alpha, False, self))
derivative(
    "leaky_relu",
    self=lambda aten, grad, self, negative_slope: aten.leaky_relu_backward(grad, self, negative_slope, False),
)
derivative(
    "hardtanh", self=lambda aten, grad, self, min_val, max_val: aten.hardtanh_backward(grad, self, min_val, max_val)
)
derivative("hardsigmoid", self=lambda aten, grad, self: aten.hardsigmoid_backward(grad, self))
derivative("hardswish", self=lambda aten, grad, self: aten.hardswish_backward(grad, self))
derivative("hardshrink", self=lambda aten, grad, self, lambd: aten.hardshrink_backward(grad, self, lambd))
derivative("softshrink", self=lambda aten, grad, self, lambd: aten.softshrink_backward(grad, self, lambd))
derivative(
    "softplus", self=lambda aten, grad, self, beta, threshold: aten.softplus_backward(grad, self, beta, threshold)
)
derivative("threshold", self=lambda aten, grad, self, threshold: aten.threshold_backward(grad, self, threshold))
derivative("log_sigmoid_forward", self=lambda aten, grad, self, result1: aten.log_sigmoid_backward(grad, self, result1))
derivative("glu", self=lambda aten, grad, self, dim: aten.glu_backward(grad, self, dim))


@joint_derivative("_prelu_kernel", of=("self", "weight"))
def prelu(aten: Aten, grad: Tensor, self: Tensor, weight: Tensor) -> Any:
    return aten._prelu_kernel_backward.default(grad, self, weight)
