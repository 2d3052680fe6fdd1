"""Losses on distances and margins, all made of other ops."""

from __future__ import annotations

import math
from typing import Any

from opshell.core.errors import OpRuntimeError
from opshell.engines.embedded.aten.kernels.losses import reduced
from opshell.engines.embedded.aten.rules import Aten, composite
from opshell.engines.embedded.tensor.tensor import Tensor

_TINY = 1e-12


def _require_same_rank(*tensors: Tensor) -> None:
    if len({tensor.ndim for tensor in tensors}) > 1:
        raise OpRuntimeError(f"the tensors must have equally many dimensions, not {[each.ndim for each in tensors]}")


@composite("pairwise_distance")
def pairwise_distance(aten: Aten, x1: Tensor, x2: Tensor, p: float, eps: float, keepdim: bool) -> Any:
    return (x1 - x2 + eps).norm(p, -1, keepdim)


@composite("margin_ranking_loss")
def margin_ranking(aten: Aten, first: Tensor, second: Tensor, target: Tensor, margin: float, reduction: int) -> Any:
    _require_same_rank(first, second, target)
    return reduced((-target * (first - second) + margin).clamp_min(0), reduction)


@composite("hinge_embedding_loss")
def hinge_embedding(aten: Aten, self: Tensor, target: Tensor, margin: float, reduction: int) -> Any:
    apart = aten.where(target != 1, (margin - self).clamp_min(0), 0)
    return reduced(apart + aten.where(target != -1, self, 0), reduction)


@composite("cosine_embedding_loss")
def cosine_embedding(aten: Aten, first: Tensor, second: Tensor, target: Tensor, margin: float, reduction: int) -> Any:
    if target.ndim > 1 or not first.ndim == second.ndim == target.ndim + 1:
        raise OpRuntimeError("the inputs must have one dimension more than the target, which has at most one")
    squares = ((first * first).sum(-1) + _TINY) * ((second * second).sum(-1) + _TINY)
    cosine = (first * second).sum(-1) / squares.sqrt()
    apart = aten.where(target == -1, (cosine - margin).clamp_min(0), 0)
    return reduced(aten.where(target == 1, 1 - cosine, 0) + apart, reduction)


@composite("triplet_margin_loss")
def triplet_margin(
    aten: Aten,
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float,
    p: float,
    eps: float,
    swap: bool,
    reduction: int,
) -> Any:
    _require_same_rank(anchor, positive, negative)
    near, far = (aten.pairwise_distance(anchor, other, p, eps) for other in (positive, negative))
    if swap:
        far = far.minimum(aten.pairwise_distance(positive, negative, p, eps))
    return reduced((margin + near - far).clamp_min(0), reduction)


@composite("poisson_nll_loss")
def poisson_nll(aten: Aten, input: Tensor, target: Tensor, is_log: bool, full: bool, eps: float, reduction: int) -> Any:
    losses = input.exp() - target * input if is_log else input - target * (input + eps).log()
    if full:
        stirling = target * target.log() - target + 0.5 * (2 * math.pi * target).log()
        losses = losses + stirling.masked_fill(target <= 1, 0)
    return reduced(losses, reduction)
