"""Activation functions, and the ops that give their gradients."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from opshell.core.errors import OpRuntimeError
from opshell.engines.embedded.aten.checked import checked, require_shape, same_dtype, same_floating
from opshell.engines.embedded.aten.kernels.elementary import sigmoid
from opshell.engines.embedded.aten.pointwise import pointwise
from opshell.engines.embedded.aten.rules import Aten, composite, decomposition
from opshell.engines.embedded.aten.special import erf
from opshell.engines.embedded.tensor.dtypes import Array
from opshell.engines.embedded.tensor.geometry import broadcast_shapes, wrap_dim
from opshell.engines.embedded.tensor.storage import blank
from opshell.engines.embedded.tensor.tensor import Tensor

GELU_SLOPE, GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def _floating(self: Array) -> Array:
    if self.dtype.kind != "f":
        raise OpRuntimeError(f"this activation takes floating point, not {self.dtype}", hint="convert with .float()")
    return self


def _softplus(x: Array) -> Any:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def _normal_cdf(x: Array, approximate: str) -> Any:
    if approximate == "none":
        return 0.5 + 0.5 * erf(x * math.sqrt(0.5))
    if approximate == "tanh":
        return 0.5 + 0.5 * np.tanh(GELU_SLOPE * (x + GELU_CUBIC * x * x * x))
    raise OpRuntimeError(f"gelu's approximate must be 'none' or 'tanh', not {approximate!r}")


@pointwise("gelu")
def gelu(self: Array, approximate: str) -> Any:
    return np.multiply(self, _normal_cdf(_floating(self), approximate), out=np.empty_like(self))


@pointwise("gelu_backward", operands=2)
def gelu_backward(grad: Array, self: Array, approximate: str) -> Any:
    cdf = _normal_cdf(_floating(self), approximate)
    if approximate == "tanh":
        density = 2 * cdf * (1 - cdf) * GELU_SLOPE * (1 + 3 * GELU_CUBIC * self * self)
    else:
        density = np.exp(-0.5 * self * self) / math.sqrt(2 * math.pi)
    return grad * (cdf + self * density)


@pointwise("silu")
def silu(self: Array) -> Any:
    return self * sigmoid(_floating(self))


@pointwise("silu_backward", operands=2)
def silu_backward(grad: Array, self: Array) -> Any:
    gate = sigmoid(self)
    return grad * gate * (1 + self * (1 - gate))


@decomposition("silu_backward")
def silu_backward_in_ops(aten: Aten, grad: Tensor, self: Tensor) -> Any:
    gate = self.sigmoid()
    return grad * gate * (1 + self * (1 - gate))


@pointwise("mish")
def mish(self: Array) -> Any:
    return self * np.tanh(_softplus(_floating(self)))


@pointwise("mish_backward", operands=2)
def mish_backward(grad: Array, self: Array) -> Any:
    gate = np.tanh(_softplus(self))
    return grad * (gate + self * sigmoid(self) * (1 - gate * gate))


@decomposition("mish_backward")
def mish_backward_in_ops(aten: Aten, grad: Tensor, self: Tensor) -> Any:
    gate = aten.softplus.default(self).tanh()
    return grad * (gate + self * self.sigmoid() * (1 - gate * gate))


@pointwise("elu")
def elu(self: Array, alpha: float, scale: float, input_scale: float) -> Any:
    return scale * np.where(_floating(self) > 0, self, alpha * np.expm1(self * input_scale))


def _elu_gradient_shape(grad: Array, *rest: Any) -> Array:
    return blank(broadcast_shapes(grad.shape, rest[-1].shape), same_floating(grad, rest[-1]))


@checked("elu_backward", shapes=_elu_gradient_shape)
def elu_backward(grad: Array, alpha: float, scale: float, input_scale: float, is_result: bool, x: Array) -> Any:
    below_zero = x + alpha * scale if is_result else alpha * scale * np.exp(x * input_scale)
    return grad * np.where(x <= 0, input_scale * below_zero, scale)


@composite("selu")
def selu(aten: Aten, self: Tensor) -> Any:
    return aten.elu.default(self, _SELU_ALPHA, _SELU_SCALE)


@composite("celu")
def celu(aten: Aten, self: Tensor, alpha: float) -> Any:
    if not alpha:
        raise OpRuntimeError("celu's alpha cannot be 0")
    return aten.elu.default(self, alpha, 1.0, 1 / alpha)


@pointwise("leaky_relu")
def leaky_relu(self: Array, negative_slope: float) -> Any:
    return np.where(_floating(self) > 0, self, self * negative_slope)


@pointwise("leaky_relu_backward", operands=2)
def leaky_relu_backward(grad: Array, self: Array, negative_slope: float, self_is_result: bool) -> Any:
    return np.where(self > 0, grad, grad * negative_slope)


@pointwise("hardtanh")
def hardtanh(self: Array, low: float, high: float) -> Any:
    if self.dtype.kind in "bc":
        raise OpRuntimeError(f"hardtanh takes real numbers, not {self.dtype}")
    if self.dtype.kind != "f":
        low, high = int(low), int(high)
    return np.minimum(np.maximum(self, low), high)


@pointwise("hardtanh_backward", operands=2)
def hardtanh_backward(grad: Array, self: Array, low: float, high: float) -> Any:
    return np.where((self <= low) | (self >= high), 0, grad)


@composite("relu6")
def relu6(aten: Aten, self: Tensor) -> Any:
    return aten.hardtanh.default(self, 0, 6)


@pointwise("hardsigmoid")
def hardsigmoid(self: Array) -> Any:
    return np.clip(_floating(self) + 3, 0, 6) / 6


@pointwise("hardsigmoid_backward", operands=2)
def hardsigmoid_backward(grad: Array, self: Array) -> Any:
    return np.where(np.abs(self) < 3, grad / 6, 0)


@pointwise("hardswish")
def hardswish(self: Array) -> Any:
    return self * hardsigmoid(self)


@pointwise("hardswish_backward", operands=2)
def hardswish_backward(grad: Array, self: Array) -> Any:
    return np.where(self <= -3, 0, np.where(self < 3, grad * (self / 3 + 0.5), grad))


@pointwise("hardshrink")
def hardshrink(self: Array, width: float) -> Any:
    return np.where(np.abs(_floating(self)) <= width, 0, self)


@pointwise("softshrink")
def softshrink(self: Array, width: float) -> Any:
    if width < 0:
        raise OpRuntimeError(f"softshrink's lambd cannot be negative, and is {width}")
    return self - np.clip(_floating(self), -width, width)


@pointwise("hardshrink_backward", "softshrink_backward", operands=2)
def shrink_backward(grad: Array, self: Array, width: float) -> Any:
    return np.where(np.abs(self) <= width, 0, grad)


@pointwise("softplus")
def softplus(self: Array, beta: float, threshold: float) -> Any:
    scaled = _floating(self) * beta
    return np.where(scaled > threshold, self, _softplus(scaled) / beta)


@pointwise("softplus_backward", operands=2)
def softplus_backward(grad: Array, self: Array, beta: float, threshold: float) -> Any:
    return np.where(self * beta > threshold, grad, grad * sigmoid(self * beta))


@pointwise("threshold")
def threshold(self: Array, limit: float, value: float) -> Any:
    number = self.dtype.type
    return np.where(self <= number(limit), number(value), self)


def _log_sigmoid_shapes(self: Array) -> tuple[Array, Array]:
    return blank(self.shape, same_floating(self)), blank(self.shape, self.dtype)


@checked("log_sigmoid_forward", shapes=_log_sigmoid_shapes)
def log_sigmoid_forward(self: Array) -> Any:
    buffer = np.exp(-np.abs(self))
    return np.minimum(self, 0) - np.log1p(buffer), buffer


@pointwise("log_sigmoid_backward", operands=2)
def log_sigmoid_backward(grad: Array, self: Array, buffer: Array) -> Any:
    return grad * sigmoid(-self)


@composite("log_sigmoid")
def log_sigmoid(aten: Aten, self: Tensor) -> Any:
    return aten.log_sigmoid_forward.default(self)[0]


def _glu_shape(self: Array, dim: int) -> Array:
    dim = wrap_dim(dim, self.ndim)
    if not self.ndim or self.shape[dim] % 2:
        raise OpRuntimeError(f"the shape {list(self.shape)} cannot be halved in dimension {dim}")
    return blank([n // 2 if at == dim else n for at, n in enumerate(self.shape)], same_floating(self))


@checked("glu", shapes=_glu_shape)
def glu(self: Array, dim: int) -> Any:
    values, gates = np.split(self, 2, dim)
    return values * sigmoid(gates)


def _glu_gradient_shape(grad: Array, self: Array, dim: int) -> Array:
    require_shape("the gradient", grad, _glu_shape(self, dim).shape)
    return blank(self.shape, same_floating(grad, self))


@checked("glu_backward", shapes=_glu_gradient_shape)
def glu_backward(grad: Array, self: Array, dim: int) -> Any:
    values, gates = np.split(self, 2, dim)
    opened = sigmoid(gates)
    return np.concatenate([grad * opened, grad * values * opened * (1 - opened)], dim)


@composite("prelu")
def prelu(aten: Aten, self: Tensor, weight: Tensor) -> Any:
    channels = self.shape[1] if self.ndim > 1 else 1
    if weight.ndim > 1 or weight.numel() not in (1, channels):
        raise OpRuntimeError(
            f"prelu needs one weight, or one for each of {channels} channels, not the shape {list(weight.shape)}"
        )
    shape = [weight.numel() if dim == 1 else 1 for dim in range(self.ndim)]
    return aten._prelu_kernel.default(self, weight.reshape(shape))


def _prelu_shape(self: Array, weight: Array) -> Array:
    return blank(broadcast_shapes(self.shape, weight.shape), same_floating(self, weight))


@checked("_prelu_kernel", shapes=_prelu_shape)
def prelu_kernel(self: Array, weight: Array) -> Any:
    return np.where(self > 0, self, self * weight)


def _prelu_gradient_shapes(grad: Array, self: Array, weight: Array) -> tuple[Array, Array]:
    same_dtype(grad, self)
    result = _prelu_shape(self, weight)
    require_shape("the gradient", grad, result.shape)
    return result, result


@checked("_prelu_kernel_backward", shapes=_prelu_gradient_shapes)
def prelu_backward(grad: Array, self: Array, weight: Array) -> Any:
    return np.where(self > 0, grad, grad * weight), np.where(self > 0, 0, grad * self)
