"""Derivatives of reductions, running totals and sorting."""

from __future__ import annotations

import math
from typing import Any

from opshell.engines.embedded.aten.formulas import derivative, holomorphic
from opshell.engines.embedded.aten.reducing import Dims, axes_of, count_of
from opshell.engines.embedded.aten.rules import Aten
from opshell.engines.embedded.tensor.geometry import Shape
from opshell.engines.embedded.tensor.tensor import Tensor


def _restored(reduced: Tensor, shape: Shape, dim: Dims, keepdim: bool) -> Any:
    """A reduction's result, or its gradient, with the dimensions that let it broadcast against the input."""
    if reduced.ndim and not keepdim:
        for axis in sorted(axes_of(shape, dim)):
            reduced = reduced.unsqueeze(axis)
    return reduced


def _of_sum(grad: Tensor, self_shape: Shape, dim: Dims, keepdim: bool) -> Any:
    return _restored(grad, self_shape, dim, keepdim).expand(self_shape)


def _of_mean(aten: Aten, grad: Tensor, self_shape: Shape, dim: Dims, keepdim: bool) -> Any:
    return aten.div.Scalar(_of_sum(grad, self_shape, dim, keepdim), count_of(self_shape, dim))


derivative("sum", self=lambda grad, self_shape: grad.expand(self_shape))
derivative("sum.dim_IntList", self=_of_sum)
derivative("nansum", self=lambda grad, self, dim, keepdim: _of_sum(grad, self.shape, dim, keepdim) * ~self.isnan())
derivative("mean", self=lambda aten, grad, self_shape: _of_mean(aten, grad, self_shape, None, False))
derivative("mean.dim", self=_of_mean)
derivative(
    "trace", self=lambda grad, self_shape: grad.new_zeros(self_shape).diagonal_scatter(grad.expand(min(self_shape)))
)
derivative(
    "searchsorted.Tensor", "searchsorted.Scalar", "isin.Tensor_Tensor", "isin.Tensor_Scalar", "isin.Scalar_Tensor"
)
derivative("any", "any.dim", "any.dims", "all", "all.dim", "all.dims", "argmax", "argmin")
derivative("count_nonzero", "count_nonzero.dim_IntList", "bucketize.Tensor", "bucketize.Scalar")


def _totals_to_the_end(values: Tensor, dim: int) -> Any:
    return values.flip(dim).cumsum(dim).flip(dim)


def _products_before(aten: Aten, values: Tensor, dim: int) -> Any:
    ones = aten.ones_like(values.narrow(dim, 0, 1))
    return aten.cat([ones, values.narrow(dim, 0, values.size(dim) - 1)], dim).cumprod(dim)


def _of_product(aten: Aten, grad: Tensor, self: Tensor, dim: int, keepdim: bool) -> Any:
    """Each factor's slope is the product of all others. Dividing the result by it would fail for a zero."""
    grad = _of_sum(grad, self.shape, dim, keepdim)
    if self.numel() <= 1:
        return grad
    return grad * _products_before(aten, self, dim) * _products_before(aten, self.flip(dim), dim).flip(dim)


def _of_running_product(grad: Tensor, self: Tensor, dim: int, result: Tensor) -> Any:
    """A factor before the first zero is divided out of the products.

    For that zero the products are computed again without it. The factors after it have the gradient 0.
    """
    is_zero = self == 0
    zeros_so_far = is_zero.cumsum(dim)
    is_first_zero = is_zero & (zeros_so_far == 1)
    before = _totals_to_the_end(grad * result, dim) / self.masked_fill(is_zero, 1)
    at_zero = _totals_to_the_end(grad * self.masked_fill(is_first_zero, 1).cumprod(dim), dim)
    return at_zero.where(is_first_zero, before)


holomorphic(
    "prod", self=lambda aten, grad, self: _of_product(aten, grad, self.reshape(-1), 0, False).reshape(self.shape)
)
holomorphic("prod.dim_int", self=_of_product)
derivative("cumsum", self=lambda grad, dim: _totals_to_the_end(grad, dim))
holomorphic("cumprod", self=_of_running_product)


def _of_variance(grad: Tensor, self: Tensor, dim: Dims, correction: float | None, keepdim: bool) -> Any:
    freedom = max(count_of(self.shape, dim) - (1 if correction is None else correction), 0)
    return _restored(grad, self.shape, dim, keepdim) * (self - self.mean(dim, True)) * 2 / freedom


def _through_root(grad: Tensor, root: Tensor) -> Any:
    return (grad / (2 * root)).masked_fill(root == 0, 0)


derivative("var.correction", self=_of_variance)
derivative(
    "std.correction",
    self=lambda grad, self, dim, correction, keepdim, result: _of_variance(
        _through_root(grad, result), self, dim, correction, keepdim
    ),
)
derivative(
    "var_mean.correction",
    self=lambda aten, grads, self, dim, correction, keepdim: (
        _of_variance(grads[0], self, dim, correction, keepdim) + _of_mean(aten, grads[1], self.shape, dim, keepdim)
    ),
)
derivative(
    "std_mean.correction",
    self=lambda aten, grads, self, dim, correction, keepdim, result0: (
        _of_variance(_through_root(grads[0], result0), self, dim, correction, keepdim)
        + _of_mean(aten, grads[1], self.shape, dim, keepdim)
    ),
)


def _shared(grad: Tensor, chosen: Tensor, dim: Dims, keepdim: bool) -> Any:
    """Elements that tie share the gradient."""
    return _restored(grad, chosen.shape, dim, keepdim) / chosen.sum(dim, True) * chosen


def _of_extreme(grad: Tensor, self: Tensor, dim: Dims, keepdim: bool, result: Tensor) -> Any:
    """No element equals a NaN, so as in PyTorch the gradient of all that it was chosen from is NaN."""
    return _shared(grad, self == _restored(result, self.shape, dim, keepdim), dim, keepdim)


def _of_extreme_or_nan(grad: Tensor, self: Tensor, dim: Dims, keepdim: bool, result: Tensor) -> Any:
    extreme = _restored(result, self.shape, dim, keepdim)
    return _shared(grad, (self == extreme) | (self.isnan() & extreme.isnan()), dim, keepdim)


def _of_norm(grad: Tensor, self: Tensor, p: float | None, dim: Dims, keepdim: bool, result: Tensor) -> Any:
    order = 2 if p is None else p
    if math.isinf(order):
        return self.sgn() * _of_extreme_or_nan(grad, self.abs(), dim, keepdim, result)
    grad, norm = (_restored(each, self.shape, dim, keepdim) for each in (grad, result))
    if order in (0, 1):
        return grad * self.sgn() * order
    slope = self / norm if order == 2 else self.sgn() * (self.abs() / norm).pow(order - 1)
    return grad * slope.masked_fill((norm == 0) if order >= 2 else (self == 0), 0)


derivative("amax", "amin", self=_of_extreme)
derivative("max", "min", "median", self=lambda grad, self, result: _of_extreme_or_nan(grad, self, None, False, result))
derivative(
    "aminmax",
    self=lambda grads, self, dim, keepdim, result0, result1: (
        _of_extreme(grads[0], self, dim, keepdim, result0) + _of_extreme(grads[1], self, dim, keepdim, result1)
    ),
)
derivative("norm.ScalarOpt_dim", "norm.ScalarOpt_dim_dtype", self=_of_norm)
derivative(
    *("norm.Scalar", "norm.ScalarOpt_dtype"),
    self=lambda grad, self, p, result: _of_norm(grad, self, p, None, False, result),
)
derivative(
    "dist",
    self=lambda grad, self, other, p, result: _of_norm(grad, self - other, p, None, False, result),
    other=lambda grad, self, other, p, result: _of_norm(-grad, self - other, p, None, False, result),
)
derivative(
    "linalg_vector_norm",
    self=lambda grad, self, ord, dim, keepdim, result: _of_norm(grad, self, ord, dim, keepdim, result),
)
holomorphic(
    "logsumexp",
    self=lambda grad, self, dim, keepdim, result: (
        _restored(grad, self.shape, dim, keepdim) * (self - _restored(result, self.shape, dim, keepdim)).exp()
    ),
)


def _of_chosen(grad: Tensor, self_shape: Shape, dim: int, keepdim: bool, result1: Tensor) -> Any:
    grad, indices = (_restored(each, self_shape, [dim], keepdim) for each in (grad, result1))
    if self_shape and not grad.ndim:
        grad, indices = grad.unsqueeze(0), indices.unsqueeze(0)
    return grad.new_zeros(self_shape).scatter(dim, indices, grad)


derivative("max.dim", "min.dim", "median.dim", "kthvalue", self=_of_chosen)
derivative(
    *("sort", "sort.stable", "topk"),
    self=lambda grad, self_shape, dim, result1: _of_chosen(grad, self_shape, dim, True, result1),
)
