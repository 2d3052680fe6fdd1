"""Losses over classes: negative log likelihood and cross entropy."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from opshell.core.errors import OpIndexError, OpRuntimeError
from opshell.engines.embedded.aten.checked import checked, require_ndim, require_shape, same_floating
from opshell.engines.embedded.aten.kernels.losses import MEAN, NONE, loss_shape, reduced
from opshell.engines.embedded.aten.rules import Aten, composite
from opshell.engines.embedded.tensor.dtypes import Array
from opshell.engines.embedded.tensor.storage import blank
from opshell.engines.embedded.tensor.tensor import Tensor


def _class_dim(ndim: int) -> int:
    return 1 if ndim > 1 else 0


def _target_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    return shape[:1] + shape[2:] if len(shape) > 1 else ()


def _nll_shapes(ranks: tuple[int, ...], self: Array, target: Array, weight: Any, reduction: int, ignored: int) -> Any:
    require_ndim("the input", self.shape, *ranks)
    if target.dtype not in (np.int64, np.uint8):
        raise OpRuntimeError(f"class indices must be int64, not {target.dtype}", hint="convert with .long()")
    if (self.ndim, target.shape) != (1, (1,)):
        require_shape("the target", target, _target_shape(self.shape))
    require_shape("weight", weight, [self.shape[_class_dim(self.ndim)]])
    dtype = same_floating(self, weight)
    return blank(loss_shape(_target_shape(self.shape), reduction), dtype), blank((), dtype)


def _chosen(self: Array, target: Array, weight: Array | None, ignore_index: int) -> tuple[Any, Array, Any]:
    """Which targets count, their weights, and the index of their scores in `self`."""
    dim = _class_dim(self.ndim)
    counts = target.reshape(self.shape[:1] + self.shape[2:] if dim else (1,)) != ignore_index
    classes = target.reshape(counts.shape)[counts]
    outside = classes[(classes < 0) | (classes >= self.shape[dim])]
    if outside.size:
        raise OpIndexError(f"the target {outside[0]} is out of range: there are {self.shape[dim]} classes")
    sample, *position = counts.nonzero()
    weights = np.ones(len(classes), self.dtype) if weight is None else weight[classes]
    return counts, weights, (sample, classes, *position) if dim else classes


@checked("nll_loss_forward", shapes=partial(_nll_shapes, (1, 2)))
@checked("nll_loss2d_forward", shapes=partial(_nll_shapes, (4,)))
def nll_loss_forward(self: Array, target: Array, weight: Array | None, reduction: int, ignore_index: int) -> Any:
    counts, weights, index = _chosen(self, target, weight, ignore_index)
    losses, total_weight = -self[index] * weights, weights.sum()
    if reduction != NONE:
        return losses.sum() / total_weight if reduction == MEAN else losses.sum(), total_weight
    each = np.zeros(counts.shape, self.dtype)
    each[counts] = losses
    return each, 0 if self.ndim > 1 else total_weight


def _nll_gradient_shape(ranks: tuple[int, ...], grad: Array, self: Array, *rest: Any) -> Array:
    loss = _nll_shapes(ranks, self, *rest[:-1])[0]
    if loss.ndim or grad.size != 1:
        require_shape("the gradient", grad, loss.shape)
    return blank(self.shape, same_floating(self, grad))


@checked("nll_loss_backward", shapes=partial(_nll_gradient_shape, (1, 2)))
@checked("nll_loss2d_backward", shapes=partial(_nll_gradient_shape, (4,)))
def nll_loss_backward(
    grad: Array, self: Array, target: Array, weight: Any, reduction: int, ignore_index: int, total_weight: Array
) -> Any:
    counts, weights, index = _chosen(self, target, weight, ignore_index)
    each = grad.reshape(counts.shape)[counts] if reduction == NONE else grad
    result = np.zeros(self.shape, self.dtype)
    result[index] = -weights * (each / total_weight if reduction == MEAN else each)
    return result


@composite("nll_loss")
def nll_loss(aten: Aten, *arguments: Any) -> Any:
    return aten.nll_loss_forward.default(*arguments)[0]


@composite("nll_loss2d")
def nll_loss2d(aten: Aten, *arguments: Any) -> Any:
    return aten.nll_loss2d_forward.default(*arguments)[0]


@composite("nll_loss_nd")
def nll_loss_nd(aten: Aten, self: Tensor, target: Tensor, weight: Any, reduction: int, ignore_index: int) -> Any:
    if self.ndim <= 2 or self.ndim == 4:
        loss = aten.nll_loss2d if self.ndim == 4 else aten.nll_loss
        return loss.default(self, target, weight, reduction, ignore_index)
    require_shape("nll_loss's target", target._array, _target_shape(self.shape))
    n, classes, *spatial = self.shape
    images = self.contiguous().view([n, classes, 1, math.prod(spatial)])
    labels = target.contiguous().view([n, 1, math.prod(spatial)])
    result = aten.nll_loss2d.default(images, labels, weight, reduction, ignore_index)
    return result.view(target.shape) if reduction == NONE else result


@composite("cross_entropy_loss")
def cross_entropy_loss(
    aten: Aten, self: Tensor, target: Tensor, weight: Any, reduction: int, ignore_index: int, smoothing: float
) -> Any:
    if smoothing > 1:
        raise OpRuntimeError(f"label_smoothing must be from 0 to 1, not {smoothing}")
    scores = aten.log_softmax.int(self, _class_dim(self.ndim), self.dtype)
    if self.shape == target.shape:
        if not target.is_floating_point() or ignore_index >= 0:
            raise OpRuntimeError(
                "a target with the input's shape holds probabilities: it must be floating point, with no ignore_index"
            )
        return _against_probabilities(scores, target, weight, reduction, smoothing)
    loss = aten.nll_loss_nd.default(scores, target, weight, reduction, ignore_index)
    if smoothing <= 0:
        return loss
    share = smoothing / self.size(_class_dim(self.ndim))
    return (1 - smoothing) * loss + _against_all_classes(scores, target, weight, reduction, ignore_index) * share


def _weighted(scores: Tensor, weight: Tensor | None) -> Any:
    if weight is None:
        return scores
    require_shape("cross entropy's weight", weight._array, [scores.size(_class_dim(scores.ndim))])
    return scores * weight.view([len(weight)] + [1] * (scores.ndim - 2))


def _against_probabilities(scores: Tensor, target: Tensor, weight: Any, reduction: int, smoothing: float) -> Any:
    dim = _class_dim(scores.ndim)
    if smoothing > 0:
        target = target * (1 - smoothing) + smoothing / scores.size(dim)
    losses = -_weighted(scores * target, weight).sum([dim])
    return losses.sum() / losses.numel() if reduction == MEAN else reduced(losses, reduction)


def _against_all_classes(scores: Tensor, target: Tensor, weight: Any, reduction: int, ignore_index: int) -> Any:
    is_ignored = target == ignore_index
    losses = (-_weighted(scores, weight).sum([_class_dim(scores.ndim)])).masked_fill(is_ignored, 0.0)
    if reduction != MEAN:
        return reduced(losses, reduction)
    if weight is None:
        return losses.sum() / (~is_ignored).sum()
    weights = weight.gather(0, target.masked_fill(is_ignored, 0).reshape([-1]))
    return losses.sum() / weights.masked_fill(is_ignored.reshape([-1]), 0.0).sum()
