"""Derivatives of the activation functions."""

from __future__ import annotations

from typing import Any

from opshell.engines.embedded.aten.formulas import Calling, derivative, joint_derivative
from opshell.engines.embedded.aten.rules import Aten
from opshell.engines.embedded.tensor.tensor import Tensor

derivative("gelu", self=lambda aten, grad, self, approximate: aten.gelu_backward(grad, self, approximate=approximate))
derivative("silu", self=Calling("silu_backward", "grad self"))
derivative("mish", self=Calling("mish_backward", "grad self"))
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
derivative("hardtanh", self=Calling("hardtanh_backward", "grad self min_val max_val"))
derivative("hardsigmoid", self=Calling("hardsigmoid_backward", "grad self"))
derivative("hardswish", self=Calling("hardswish_backward", "grad self"))
derivative("hardshrink", self=Calling("hardshrink_backward", "grad self lambd"))
derivative("softshrink", self=Calling("softshrink_backward", "grad self lambd"))
derivative("softplus", self=Calling("softplus_backward", "grad self beta threshold"))
derivative("threshold", self=Calling("threshold_backward", "grad self threshold"))
derivative("log_sigmoid_forward", self=Calling("log_sigmoid_backward", "grad self result1"))
derivative("glu", self=Calling("glu_backward", "grad self dim"))


@joint_derivative("_prelu_kernel", of=("self", "weight"))
def prelu(aten: Aten, grad: Tensor, self: Tensor, weight: Tensor) -> Any:
    return aten._prelu_kernel_backward.default(grad, self, weight)
