"""Sums, products, means, spreads and norms."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from opshell.core.errors import OpRuntimeError, UnsupportedError
from opshell.engines.embedded.aten.composing import call
from opshell.engines.embedded.aten.reducing import Dims, axes_of, count_of, nonempty_axes, reduced_shape, reduction
from opshell.engines.embedded.aten.rules import Aten, composite, decomposition, kernel
from opshell.engines.embedded.tensor import dtypes
from opshell.engines.embedded.tensor.dtypes import Array, DType, NumpyType
from opshell.engines.embedded.tensor.geometry import Shape, wrap_dim
from opshell.engines.embedded.tensor.promotion import (
    BOOL,
    FLOAT32,
    FLOAT64,
    is_integral,
    promote_types,
    sum_type,
    widened,
)
from opshell.engines.embedded.tensor.storage import blank
from opshell.engines.embedded.tensor.tensor import Tensor

_SHORT_SUM = 4096


def _total(values: Array, axes: Shape, keepdim: bool) -> Any:
    """numpy adds in pairs only along unbroken memory. Other long sums of float32 would drift, so they use float64."""
    values, dtype = widened(values), None
    if values.size > _SHORT_SUM and values.dtype == FLOAT32 and count_of(values.shape, axes) > _SHORT_SUM:
        is_unbroken = values.flags.c_contiguous and min(axes) + len(axes) == values.ndim
        dtype = None if is_unbroken else FLOAT64
    return values.sum(axes, dtype, keepdims=keepdim)


def _summands(self: Array, dtype: NumpyType | None) -> Array:
    return self.astype(sum_type(self.dtype) if dtype is None else dtype, copy=False)


def _as_floating(self: Array, dtype: NumpyType | None, name: str) -> Array:
    values = self if dtype is None else self.astype(dtype, copy=False)
    if is_integral(values.dtype):
        raise OpRuntimeError(f"{name} needs floating point numbers, not {values.dtype}", hint="convert with .float()")
    return values


def _real_type(dtype: NumpyType) -> NumpyType:
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


@reduction("sum.dim_IntList")
def sum_(self: Array, dim: Dims, keepdim: bool, dtype: NumpyType | None) -> Any:
    values = _summands(self, dtype)
    return _total(values, axes_of(self.shape, dim), keepdim).astype(values.dtype, copy=False)


@composite("sum")
def sum_all(aten: Aten, self: Tensor, dtype: DType | None) -> Any:
    return aten.sum.dim_IntList(self, [], dtype=dtype)


@reduction("nansum")
def nansum(self: Array, dim: Dims, keepdim: bool, dtype: NumpyType | None) -> Any:
    return sum_(np.where(np.isnan(self), np.zeros((), self.dtype), self), dim, keepdim, dtype)


@composite("sum_to_size")
def sum_to_size(aten: Aten, self: Tensor, size: list[int]) -> Any:
    if not size:
        return aten.sum.default(self)
    added = self.ndim - len(size)
    if added < 0 or any(new not in (1, old) for new, old in zip(size, self.shape[added:], strict=True)):
        raise OpRuntimeError(f"the shape {size} does not broadcast to {list(self.shape)}")
    dims = [dim for dim, old in enumerate(self.shape) if dim < added or size[dim - added] != old]
    summed = aten.sum.dim_IntList(self, dims, True) if dims else self
    return summed.view(size) if added else summed


@reduction("mean.dim")
def mean(self: Array, dim: Dims, keepdim: bool, dtype: NumpyType | None) -> Any:
    values = _as_floating(self, dtype, "mean")
    total = _total(values, axes_of(self.shape, dim), keepdim)
    return (total / count_of(self.shape, dim)).astype(values.dtype, copy=False)


@composite("mean")
def mean_all(aten: Aten, self: Tensor, dtype: DType | None) -> Any:
    return aten.mean.dim(self, [], dtype=dtype)


@composite("nanmean")
def nanmean(aten: Aten, self: Tensor, dim: Dims, keepdim: bool, dtype: DType | None) -> Any:
    count = aten.sum.dim_IntList(self.detach().isnan().logical_not(), dim, keepdim)
    return aten.nansum.default(self, dim, keepdim, dtype=dtype) / count


@reduction("prod.dim_int")
def prod(self: Array, dim: Dims, keepdim: bool, dtype: NumpyType | None) -> Any:
    values = _summands(self, dtype)
    return np.prod(widened(values), axes_of(self.shape, dim), keepdims=keepdim).astype(values.dtype)


@reduction("prod")
def prod_all(self: Array, dtype: NumpyType | None) -> Any:
    return prod(self, None, False, dtype)


def _moments(self: Array, dim: Dims, correction: float | None, keepdim: bool) -> tuple[Any, Any]:
    """The variance and the mean, in double precision."""
    values = _as_floating(self, None, "a variance").astype(promote_types(self.dtype, FLOAT64))
    axes, count = axes_of(self.shape, dim), count_of(self.shape, dim)
    center = values.sum(axes, keepdims=True) / count
    squares = np.square(np.abs(values - center)).sum(axes, keepdims=keepdim)
    freedom = max(count - (1 if correction is None else correction), 0) if count else 0
    return squares / freedom, center.reshape(squares.shape)


@reduction("var_mean.correction")
def var_mean(self: Array, dim: Dims, correction: float | None, keepdim: bool) -> tuple[Any, Any]:
    variance, center = _moments(self, dim, correction, keepdim)
    return variance.astype(_real_type(self.dtype)), center.astype(self.dtype)


@reduction("std_mean.correction")
def std_mean(self: Array, dim: Dims, correction: float | None, keepdim: bool) -> tuple[Any, Any]:
    variance, center = _moments(self, dim, correction, keepdim)
    return np.sqrt(variance).astype(_real_type(self.dtype)), center.astype(self.dtype)


@reduction("var.correction")
def var(self: Array, dim: Dims, correction: float | None, keepdim: bool) -> Any:
    return var_mean(self, dim, correction, keepdim)[0]


@reduction("std.correction")
def std(self: Array, dim: Dims, correction: float | None, keepdim: bool) -> Any:
    return std_mean(self, dim, correction, keepdim)[0]


def _with_unbiased(name: str) -> None:
    @composite(f"{name}.dim")
    def along(aten: Aten, self: Tensor, dim: Dims, unbiased: bool, keepdim: bool) -> Any:
        return call(aten, f"{name}.correction", self, dim, int(unbiased), keepdim)

    @composite(name)
    def whole(aten: Aten, self: Tensor, unbiased: bool) -> Any:
        return along(aten, self, None, unbiased, False)


for _name in ("var", "std", "var_mean", "std_mean"):
    _with_unbiased(_name)


@reduction("linalg_vector_norm")
def vector_norm(self: Array, order: float, dim: Dims, keepdim: bool, dtype: NumpyType | None) -> Any:
    values = _as_floating(self, dtype, "a norm")
    sizes = np.abs(widened(values))
    axes = nonempty_axes(self, dim) if order < 0 or order == math.inf else axes_of(self.shape, dim)
    if math.isinf(order):
        norm = (np.max if order > 0 else np.min)(sizes, axes, keepdims=keepdim)
    elif order == 0:
        norm = _total(sizes != 0, axes, keepdim)
    elif count_of(self.shape, dim) == 1:  # a power could overflow
        norm = _total(sizes, axes, keepdim)
    else:
        norm = _total(sizes**order, axes, keepdim) ** (1 / order)
    return norm.astype(_real_type(values.dtype))


@reduction("norm.ScalarOpt_dim", "norm.ScalarOpt_dim_dtype")
def norm(self: Array, p: float | None, dim: Dims, keepdim: bool, dtype: NumpyType | None = None) -> Any:
    return vector_norm(self, 2 if p is None else p, dim, keepdim, dtype)


@composite("norm.Scalar")
def norm_all(aten: Aten, self: Tensor, p: float) -> Any:
    return aten.norm.ScalarOpt_dim(self, p, [])


@composite("norm.ScalarOpt_dtype")
def norm_all_as(aten: Aten, self: Tensor, p: float | None, dtype: DType) -> Any:
    return aten.norm.ScalarOpt_dim_dtype(self, p, [], False, dtype=dtype)


@composite("linalg_norm", "linalg_norm.ord_str")
def linalg_norm(aten: Aten, self: Tensor, order: Any, dim: Dims, keepdim: bool, dtype: DType | None) -> Any:
    count = len(axes_of(self.shape, dim))
    if order is None or (count == 2 if order == "fro" else count == 1 and not isinstance(order, str)):
        return aten.linalg_vector_norm(self, 2 if order in (None, "fro") else order, dim, keepdim, dtype=dtype)
    message = f"the embedded engine has no norm of order {order!r} over {count} dimensions"
    raise UnsupportedError(message, hint="use linalg_vector_norm, or `opshell --torch`")


@composite("dist")
def dist(aten: Aten, self: Tensor, other: Tensor, p: float) -> Any:
    return aten.norm.Scalar(self - other, p)


def _trace_shape(self: Array) -> Array:
    if self.ndim != 2:
        raise OpRuntimeError(f"trace takes a matrix, not {self.ndim} dimensions")
    return blank([], sum_type(self.dtype))


@kernel("trace", meta=_trace_shape)
def trace(self: Array) -> Any:
    _trace_shape(self)
    return sum_(self.diagonal(), None, False, None)


@composite("logsumexp")
def logsumexp(aten: Aten, self: Tensor, dim: list[int], keepdim: bool) -> Any:
    values = self if self.dtype.category >= dtypes.FLOATING else self.float()
    if not self.numel():
        return aten.sum.dim_IntList(values.exp(), dim, keepdim).log()
    peak = (values.real if values.is_complex() else values).amax(dim, True)
    peak = peak.masked_fill_(peak.abs() == math.inf, 0)
    total = aten.sum.dim_IntList((values - peak).exp(), dim, keepdim)
    return total.log() + peak.view(total.shape)


def _truth(function: np.ufunc, name: str) -> None:
    @reduction(name, f"{name}.dim")
    def along(self: Array, dim: Dims = None, keepdim: bool = False) -> Any:
        found = function.reduce(self.astype(BOOL, copy=False), axes_of(self.shape, dim), keepdims=keepdim)
        return found.astype(np.uint8) if self.dtype == np.uint8 else found

    # Here, unlike in other reductions, an empty list names no dimension.
    def along_several(self: Array, dim: Dims, keepdim: bool) -> Any:
        return along(self[..., None], -1) if dim == [] else along(self, dim, keepdim)

    def shape_rule(self: Array, dim: Dims, keepdim: bool) -> Array:
        shape = self.shape if dim == [] else reduced_shape(self.shape, dim, keepdim)
        return blank(shape, self.dtype if self.dtype == np.uint8 else BOOL)

    kernel(f"{name}.dims", meta=shape_rule)(along_several)

    @decomposition(f"{name}.dims")
    def one_by_one(aten: Aten, self: Tensor, dim: Dims, keepdim: bool) -> Any:
        axes = () if dim == [] else axes_of(self.shape, dim)
        if not axes:
            return call(aten, f"{name}.dim", self.unsqueeze(-1), -1, False)
        for axis in sorted(axes, reverse=True):
            self = call(aten, f"{name}.dim", self, axis, keepdim)
        return self


_truth(np.logical_or, "any")
_truth(np.logical_and, "all")


@reduction("count_nonzero.dim_IntList")
def count_nonzero(self: Array, dim: Dims) -> Any:
    return sum_(self.astype(BOOL), dim, False, None)


@composite("count_nonzero")
def count_nonzero_along(aten: Aten, self: Tensor, dim: int | None) -> Any:
    return aten.count_nonzero.dim_IntList(self, [] if dim is None else [dim])


def _running_shape(self: Array, dim: int, dtype: NumpyType | None) -> Array:
    wrap_dim(dim, self.ndim)
    return blank(self.shape, sum_type(self.dtype) if dtype is None else dtype)


def _running(function: np.ufunc, name: str) -> None:
    @kernel(name, meta=_running_shape)
    def accumulate(self: Array, dim: int, dtype: NumpyType | None) -> Array:
        values = _summands(self, dtype)
        wide = values if is_integral(values.dtype) else values.astype(promote_types(values.dtype, FLOAT64))
        totals = function.accumulate(np.atleast_1d(wide), wrap_dim(dim, self.ndim))
        return totals.astype(values.dtype, copy=False).reshape(self.shape)


_running(np.add, "cumsum")
_running(np.multiply, "cumprod")
