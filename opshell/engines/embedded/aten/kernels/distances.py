"""Distances and similarities between rows."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from opshell.core.errors import OpRuntimeError
from opshell.engines.embedded.aten.checked import checked, require_ndim, require_shape, same_floating
from opshell.engines.embedded.aten.rules import Aten, composite
from opshell.engines.embedded.aten.taps import summed_into
from opshell.engines.embedded.tensor.dtypes import Array, dtype_of
from opshell.engines.embedded.tensor.geometry import broadcast_shapes
from opshell.engines.embedded.tensor.promotion import result_type
from opshell.engines.embedded.tensor.storage import blank, require_room
from opshell.engines.embedded.tensor.tensor import Tensor


def _lengths(differences: Array, p: float) -> Any:
    sizes = np.abs(differences)
    if p == 0:
        return np.sign(sizes).sum(-1)
    return sizes.max(-1, initial=0) if p == math.inf else (sizes**p).sum(-1) ** (1 / p)


def _chained(grad: Array, differences: Array, lengths: Array, p: float) -> Any:
    """The gradient of the differences. At a length of zero, it is taken to be zero."""
    if p == 0:
        return np.zeros_like(differences)
    sizes = np.abs(differences)
    if p == math.inf:
        slopes = sizes == sizes.max(-1, keepdims=True, initial=0)
    else:
        slopes = np.where(sizes == 0, 0, (sizes / lengths[..., None]) ** (p - 1))
    return grad[..., None] * np.sign(differences) * slopes


def _require_norm(p: float) -> None:
    if not p >= 0:
        raise OpRuntimeError(f"p must be at least 0, not {p}")


def _cdist_shape(x1: Array, x2: Array, p: float, compute_mode: int | None = None) -> Array:
    _require_norm(p)
    if min(x1.ndim, x2.ndim) < 2 or x1.shape[-1] != x2.shape[-1]:
        raise OpRuntimeError(f"it takes matrices with equally long rows, not {list(x1.shape)} and {list(x2.shape)}")
    if compute_mode not in (None, 0, 1, 2):
        raise OpRuntimeError(f"compute_mode must be 0, 1 or 2, not {compute_mode}")
    return blank((*broadcast_shapes(x1.shape[:-2], x2.shape[:-2]), x1.shape[-2], x2.shape[-2]), same_floating(x1, x2))


def _all_differences(x1: Array, x2: Array) -> Any:
    rows, others = x1[..., None, :], x2[..., None, :, :]
    require_room(broadcast_shapes(rows.shape, others.shape), x1.itemsize)
    return rows - others


@checked("_cdist_forward", shapes=_cdist_shape)
def cdist_forward(x1: Array, x2: Array, p: float, compute_mode: int | None) -> Any:
    return _lengths(_all_differences(x1, x2), p)


def _cdist_gradient_shape(grad: Array, x1: Array, x2: Array, p: float, distances: Array) -> Array:
    require_shape("the gradient", grad, _cdist_shape(x1, x2, p).shape)
    return blank(grad.shape[:-1] + x1.shape[-1:], x1.dtype)


@checked("_cdist_backward", shapes=_cdist_gradient_shape)
def cdist_backward(grad: Array, x1: Array, x2: Array, p: float, distances: Array) -> Any:
    return _chained(grad, _all_differences(x1, x2), distances, p).sum(-2)


@composite("cdist")
def cdist(aten: Aten, *arguments: Any) -> Any:
    return aten._cdist_forward.default(*arguments)


def _pdist_shape(self: Array, p: float) -> Array:
    _require_norm(p)
    require_ndim("the input", self.shape, 2)
    return blank([math.comb(len(self), 2)], same_floating(self))


def _pairs(self: Array) -> Any:
    require_room([math.comb(len(self), 2), self.shape[1]], self.itemsize)
    return np.triu_indices(len(self), 1)


@checked("_pdist_forward", shapes=_pdist_shape)
def pdist_forward(self: Array, p: float) -> Any:
    first, second = _pairs(self)
    return _lengths(self[first] - self[second], p)


def _pdist_gradient_shape(grad: Array, self: Array, p: float, distances: Array) -> Array:
    require_shape("the gradient", grad, _pdist_shape(self, p).shape)
    return blank(self.shape, self.dtype)


@checked("_pdist_backward", shapes=_pdist_gradient_shape)
def pdist_backward(grad: Array, self: Array, p: float, distances: Array) -> Any:
    first, second = _pairs(self)
    of_differences = _chained(grad, self[first] - self[second], distances, p)
    return summed_into(len(self), first, of_differences) - summed_into(len(self), second, of_differences)


@composite("pdist")
def pdist(aten: Aten, self: Tensor, p: float) -> Any:
    return aten._pdist_forward.default(self.contiguous(), p)


@composite("cosine_similarity")
def cosine_similarity(aten: Aten, x1: Tensor, x2: Tensor, dim: int, eps: float) -> Any:
    common = dtype_of(same_floating(blank((), result_type(x1._array, x2._array))))
    shape = broadcast_shapes(x1.shape, x2.shape)

    def direction(x: Tensor) -> Any:
        vectors = (x if x.is_floating_point() else x.to(common)).expand(shape)
        lengths = aten.linalg_vector_norm.default(vectors, 2, [dim], True).clone()
        lengths.detach().clamp_min_(eps)  # as in PyTorch, the gradient passes as if nothing were clamped
        return vectors / lengths

    return (direction(x1) * direction(x2)).sum([dim])
