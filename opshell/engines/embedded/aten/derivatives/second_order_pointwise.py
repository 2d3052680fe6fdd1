"""Derivatives of the activations' and losses' backward ops, which a gradient of a gradient needs."""

from __future__ import annotations

import math
from typing import Any

from opshell.engines.embedded.aten.formulas import Calling, derivative, joint_derivative, zero_like_self
from opshell.engines.embedded.aten.kernels.activations import GELU_CUBIC, GELU_SLOPE
from opshell.engines.embedded.aten.kernels.losses import MEAN, NONE
from opshell.engines.embedded.aten.rules import Aten
from opshell.engines.embedded.tensor.tensor import Tensor


def _gelu_curvature(x: Tensor, approximate: str) -> Any:
    if approximate == "none":
        return (2 - x * x) * (-0.5 * x * x).exp() / math.sqrt(2 * math.pi)
    gate, slope = (GELU_SLOPE * (x + GELU_CUBIC * x * x * x)).tanh(), GELU_SLOPE * (1 + 3 * GELU_CUBIC * x * x)
    return (1 - gate * gate) * (slope + x * (3 * GELU_SLOPE * GELU_CUBIC * x - gate * slope * slope))


def _sigmoid_slope(x: Tensor) -> Any:
    gate = x.sigmoid()
    return gate * (1 - gate)


def _mish_curvature(aten: Aten, x: Tensor) -> Any:
    gate, slope = aten.softplus.default(x).tanh(), x.sigmoid()
    return (1 - gate * gate) * slope * (2 + x * (1 - slope - 2 * gate * slope))


derivative(
    "gelu_backward",
    grad_output=lambda aten, grad, self, approximate: aten.gelu_backward(grad, self, approximate=approximate),
    self=lambda grad, grad_output, self, approximate: grad * grad_output * _gelu_curvature(self, approximate),
)
derivative(
    "silu_backward",
    grad_output=Calling("silu_backward", "grad self"),
    self=lambda grad, grad_output, self: grad * grad_output * _sigmoid_slope(self) * (2 - self * (self / 2).tanh()),
)
derivative(
    "mish_backward",
    grad_output=Calling("mish_backward", "grad self"),
    self=lambda aten, grad, grad_output, self: grad * grad_output * _mish_curvature(aten, self),
)
derivative(
    "log_sigmoid_backward",
    grad_output=Calling("log_sigmoid_backward", "grad self buffer"),
    self=lambda grad, grad_output, self: -grad * grad_output * _sigmoid_slope(self),
)
derivative(
    "softplus_backward",
    grad_output=Calling("softplus_backward", "grad self beta threshold"),
    self=lambda grad, grad_output, self, beta, threshold: (
        grad * grad_output * beta * _sigmoid_slope(self * beta) * (self * beta < threshold)
    ),
)
derivative(
    "elu_backward",
    grad_output=Calling("elu_backward", "grad alpha scale input_scale is_result self_or_result"),
    self_or_result=lambda grad, grad_output, input_scale, is_result, self_or_result, result: (
        grad * (grad_output if is_result else result) * input_scale * (self_or_result < 0)
    ),
)
derivative(
    "hardswish_backward",
    grad_output=Calling("hardswish_backward", "grad self"),
    self=lambda grad, grad_output, self: grad * grad_output / 3 * (self.abs() < 3),
)
derivative(
    "leaky_relu_backward",
    grad_output=lambda aten, grad, self, negative_slope: aten.leaky_relu_backward(grad, self, negative_slope, False),
    self=zero_like_self,
)
derivative(
    "hardtanh_backward", grad_output=Calling("hardtanh_backward", "grad self min_val max_val"), self=zero_like_self
)
derivative("hardsigmoid_backward", grad_output=Calling("hardsigmoid_backward", "grad self"), self=zero_like_self)
derivative("hardshrink_backward", grad_out=Calling("hardshrink_backward", "grad self lambd"), self=zero_like_self)
derivative("softshrink_backward", grad_output=Calling("softshrink_backward", "grad self lambd"), self=zero_like_self)


@joint_derivative("_prelu_kernel_backward", of=("grad_output", "self", "weight"))
def prelu(grads: list[Tensor], grad_output: Tensor, self: Tensor, weight: Tensor) -> Any:
    of_input, of_weight = grads
    leaks = self <= 0
    of_grad_output = (of_input * weight + of_weight * self).where(leaks, of_input)
    return of_grad_output, of_weight * grad_output * leaks, of_input * grad_output * leaks


@joint_derivative("glu_backward", of=("grad_output", "self"))
def glu(aten: Aten, grad: Tensor, grad_output: Tensor, self: Tensor, dim: int) -> Any:
    (values, gates), (of_values, of_gates) = self.chunk(2, dim), grad.chunk(2, dim)
    opened, slope = gates.sigmoid(), _sigmoid_slope(gates)
    halves = [of_gates, of_values + of_gates * values * (1 - 2 * opened)]
    of_self = aten.cat.default([grad_output * slope * half for half in halves], dim)
    return of_values * opened + of_gates * values * slope, of_self


def _of_distance_loss(grad: Tensor, grad_output: Tensor, slope: Any, curvature: Any, reduction: int) -> Any:
    """For a loss of `self - target`: the gradients of `grad_output`, `self` and `target`."""
    share = grad / grad.numel() if reduction == MEAN else grad
    of_self = share * grad_output * curvature
    return share * slope, of_self, -of_self


_LOSS_INPUTS = ("grad_output", "self", "target")


@joint_derivative("mse_loss_backward", of=_LOSS_INPUTS)
def mse_loss(grad: Tensor, grad_output: Tensor, self: Tensor, target: Tensor, reduction: int) -> Any:
    return _of_distance_loss(grad, grad_output, 2 * (self - target), 2, reduction)


@joint_derivative("huber_loss_backward", of=_LOSS_INPUTS)
def huber_loss(grad: Tensor, grad_output: Tensor, self: Tensor, target: Tensor, reduction: int, delta: float) -> Any:
    difference = self - target
    return _of_distance_loss(grad, grad_output, difference.clamp(-delta, delta), difference.abs() < delta, reduction)


@joint_derivative("smooth_l1_loss_backward", of=_LOSS_INPUTS)
def smooth_l1_loss(grad: Tensor, grad_output: Tensor, self: Tensor, target: Tensor, reduction: int, beta: float) -> Any:
    if not beta:
        return _of_distance_loss(grad, grad_output, (self - target).sign(), 0, reduction)
    return huber_loss(grad / beta, grad_output, self, target, reduction, beta)


@joint_derivative("binary_cross_entropy_backward", of=_LOSS_INPUTS)
def binary_cross_entropy(
    grad: Tensor, grad_output: Tensor, self: Tensor, target: Tensor, weight: Tensor | None, reduction: int
) -> Any:
    variance = (self * (1 - self)).clamp_min(1e-12)
    share = (grad if weight is None else grad * weight) / variance / (grad.numel() if reduction == MEAN else 1)
    of_self = share * grad_output * (self * self - 2 * self * target + target) / variance
    return share * (self - target), of_self, -share * grad_output


def _register_nll(name: str) -> None:
    def of_grad_output(
        aten: Aten, grad: Tensor, target: Tensor, weight: Any, reduction: int, ignore_index: int, grad_output_shape: Any
    ) -> Any:
        loss = getattr(aten, name).default(grad, target, weight, reduction, ignore_index)
        return loss if reduction == NONE and loss.ndim else loss.reshape(grad_output_shape)

    derivative(f"{name}_backward", grad_output=of_grad_output, self=zero_like_self)


_register_nll("nll_loss")
_register_nll("nll_loss2d")
