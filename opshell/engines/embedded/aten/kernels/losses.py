"""Losses that compare two tensors element by element."""

from __future__ import annotations

from typing import Any

import numpy as np

from opshell.core.errors import OpRuntimeError
from opshell.engines.embedded.aten.checked import checked, require_shape, same_floating
from opshell.engines.embedded.aten.rules import Aten, composite
from opshell.engines.embedded.tensor.dtypes import Array
from opshell.engines.embedded.tensor.geometry import Shape, broadcast_shapes
from opshell.engines.embedded.tensor.promotion import result_type
from opshell.engines.embedded.tensor.storage import blank
from opshell.engines.embedded.tensor.tensor import Tensor

NONE, MEAN, SUM = range(3)


def loss_shape(shape: Shape, reduction: int) -> Shape:
    if reduction not in (NONE, MEAN, SUM):
        raise OpRuntimeError(f"reduction must be 0 (none), 1 (mean) or 2 (sum), not {reduction}")
    return shape if reduction == NONE else ()


def reduced(losses: Tensor, reduction: int) -> Any:
    loss_shape(losses.shape, reduction)
    return losses if reduction == NONE else losses.mean() if reduction == MEAN else losses.sum()


def _reduced_array(losses: Array, reduction: int) -> Any:
    return losses if reduction == NONE else losses.sum() / (losses.size if reduction == MEAN else 1)


def _chained(grad: Array, slopes: Array, reduction: int) -> Any:
    return grad * slopes / (slopes.size if reduction == MEAN else 1)


def _shape(self: Array, target: Array, reduction: int, width: float = 0) -> Array:
    if width < 0:
        raise OpRuntimeError(f"the quadratic part cannot have the negative width {width}")
    result = blank(loss_shape(broadcast_shapes(self.shape, target.shape), reduction), result_type(self, target))
    same_floating(result)
    return result


def _gradient_shape(grad: Array, self: Array, target: Array, *rest: Any) -> Array:
    return blank(broadcast_shapes(grad.shape, self.shape, target.shape), _shape(self, target, *rest).dtype)


@checked("mse_loss", shapes=_shape)
def mse_loss(self: Array, target: Array, reduction: int) -> Any:
    return _reduced_array(np.square(self - target), reduction)


@checked("mse_loss_backward", shapes=_gradient_shape)
def mse_loss_backward(grad: Array, self: Array, target: Array, reduction: int) -> Any:
    return _chained(grad, 2 * (self - target), reduction)


@composite("l1_loss")
def l1_loss(aten: Aten, self: Tensor, target: Tensor, reduction: int) -> Any:
    return reduced((self - target).abs(), reduction)


@checked("smooth_l1_loss", shapes=_shape)
def smooth_l1_loss(self: Array, target: Array, reduction: int, beta: float) -> Any:
    distance = np.abs(self - target)
    return _reduced_array(np.where(distance < beta, 0.5 * distance * distance / beta, distance - 0.5 * beta), reduction)


@checked("smooth_l1_loss_backward", shapes=_gradient_shape)
def smooth_l1_loss_backward(grad: Array, self: Array, target: Array, reduction: int, beta: float) -> Any:
    difference = self - target
    return _chained(grad, np.where(np.abs(difference) < beta, difference / beta, np.sign(difference)), reduction)


def _huber_shape(self: Array, target: Array, reduction: int, delta: float) -> Array:
    if delta <= 0:
        raise OpRuntimeError(f"delta must be positive, not {delta}")
    return _shape(self, target, reduction)


@checked("huber_loss", shapes=_huber_shape)
def huber_loss(self: Array, target: Array, reduction: int, delta: float) -> Any:
    return delta * smooth_l1_loss(self, target, reduction, delta)


@checked("huber_loss_backward", shapes=_gradient_shape)
def huber_loss_backward(grad: Array, self: Array, target: Array, reduction: int, delta: float) -> Any:
    return _chained(grad, np.clip(self - target, -delta, delta), reduction)


def _binary_shape(self: Array, target: Array, weight: Array | None, reduction: int) -> Array:
    require_shape("the target", target, self.shape)
    if weight is not None and broadcast_shapes(weight.shape, self.shape) != self.shape:
        raise OpRuntimeError(f"weights of the shape {list(weight.shape)} do not fit an input of {list(self.shape)}")
    return blank(loss_shape(self.shape, reduction), same_floating(self, target))


@checked("binary_cross_entropy", shapes=_binary_shape)
def binary_cross_entropy(self: Array, target: Array, weight: Array | None, reduction: int) -> Any:
    for name, values in ("input", self), ("target", target):
        if not ((values >= 0) & (values <= 1)).all():
            raise OpRuntimeError(
                f"binary_cross_entropy's {name} must be from 0 to 1",
                hint="binary_cross_entropy_with_logits takes any input",
            )
    # PyTorch keeps the logarithms above -100, so that a confident mistake has a finite loss.
    losses = (target - 1) * np.maximum(np.log1p(-self), -100) - target * np.maximum(np.log(self), -100)
    return _reduced_array(losses if weight is None else losses * weight, reduction)


def _binary_gradient_shape(grad: Array, self: Array, *rest: Any) -> Array:
    return blank(self.shape, _binary_shape(self, *rest).dtype)


@checked("binary_cross_entropy_backward", shapes=_binary_gradient_shape)
def binary_cross_entropy_backward(grad: Array, self: Array, target: Array, weight: Array | None, reduction: int) -> Any:
    slopes = (self - target) / np.maximum((1 - self) * self, 1e-12)
    return _chained(grad, slopes if weight is None else slopes * weight, reduction)


@composite("binary_cross_entropy_with_logits")
def with_logits(aten: Aten, self: Tensor, target: Tensor, weight: Any, pos_weight: Any, reduction: int) -> Any:
    logarithms = aten.log_sigmoid.default(self)
    if pos_weight is not None:
        logarithms.mul_((pos_weight - 1).mul(target).add_(1))
    losses = (1 - target).mul_(self).sub_(logarithms)
    return reduced(losses if weight is None else losses.mul_(weight), reduction)


@composite("kl_div")
def kl_div(aten: Aten, self: Tensor, target: Tensor, reduction: int, log_target: bool) -> Any:
    same_floating(self._array)
    same_floating(target._array)
    if log_target:
        return reduced(target.exp() * (target - self), reduction)
    return reduced(aten.xlogy.Tensor(target, target) - target * self, reduction)
