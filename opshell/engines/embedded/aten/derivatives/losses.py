"""Derivatives of the losses."""

from __future__ import annotations

from typing import Any

from opshell.engines.embedded.aten.formulas import Calling, derivative
from opshell.engines.embedded.aten.kernels.losses import MEAN
from opshell.engines.embedded.aten.rules import Aten
from opshell.engines.embedded.tensor.tensor import Tensor

derivative(
    "nll_loss_forward", self=Calling("nll_loss_backward", "grad self target weight reduction ignore_index result1")
)
derivative(
    "nll_loss2d_forward", self=Calling("nll_loss2d_backward", "grad self target weight reduction ignore_index result1")
)
derivative(
    "mse_loss",
    self=Calling("mse_loss_backward", "grad self target reduction"),
    target=Calling("mse_loss_backward", "grad target self reduction"),
)
derivative(
    "smooth_l1_loss",
    self=Calling("smooth_l1_loss_backward", "grad self target reduction beta"),
    target=Calling("smooth_l1_loss_backward", "grad target self reduction beta"),
)
derivative(
    "huber_loss",
    self=Calling("huber_loss_backward", "grad self target reduction delta"),
    target=Calling("huber_loss_backward", "grad target self reduction delta"),
)


def _chained(grad: Tensor, slopes: Tensor, weight: Tensor | None, reduction: int) -> Any:
    gradient = grad * (slopes if weight is None else slopes * weight)
    return gradient / slopes.numel() if reduction == MEAN else gradient


derivative(
    "binary_cross_entropy",
    self=Calling("binary_cross_entropy_backward", "grad self target weight reduction"),
    target=lambda grad, self, weight, reduction: _chained(grad, (1 - self).log() - self.log(), weight, reduction),
)


def _of_logits(grad: Tensor, self: Tensor, target: Tensor, weight: Any, pos_weight: Any, reduction: int) -> Any:
    if pos_weight is None:
        return _chained(grad, self.sigmoid() - target, weight, reduction)
    positive = pos_weight * target
    return _chained(grad, (positive + 1 - target) * self.sigmoid() - positive, weight, reduction)


def _of_labels(aten: Aten, grad: Tensor, self: Tensor, weight: Any, pos_weight: Any, reduction: int) -> Any:
    slopes = -self if pos_weight is None else aten.log_sigmoid(-self) - pos_weight * aten.log_sigmoid(self)
    return _chained(grad, slopes, weight, reduction)


derivative("binary_cross_entropy_with_logits", self=_of_logits, target=_of_labels)
