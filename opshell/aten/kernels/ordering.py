"""Extremes, sorting and searching. As in PyTorch, NaN is larger than any number."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from opshell.aten.reducing import Dims, nonempty_axes, reduced_shape, reduction, widened
from opshell.aten.rules import Aten, composite, kernel
from opshell.errors import OpRuntimeError
from opshell.tensor.dtypes import Array
from opshell.tensor.geometry import wrap_dim
from opshell.tensor.promotion import BOOL, INT64, result_type
from opshell.tensor.storage import blank, require_room
from opshell.tensor.tensor import Tensor

Pair = tuple[Array, Array]

_SHORT_ROW = 32  # topk sorts these whole


def _comparable(self: Array) -> Array:
    if self.dtype.kind == "c":
        raise OpRuntimeError("complex numbers have no order")
    return widened(self)


def _chosen(self: Array, indices: Array, dim: int, keepdim: bool) -> Pair:
    """The values and the indices of a choice of one element along a dimension, which `indices` still has."""
    shape = reduced_shape(self.shape, dim, keepdim)
    return np.take_along_axis(np.atleast_1d(self), indices, dim).reshape(shape), indices.reshape(shape)


@reduction("amax", "max")
def amax(self: Array, dim: Dims = None, keepdim: bool = False) -> Any:
    return _comparable(self).max(nonempty_axes(self, dim), keepdims=keepdim).astype(self.dtype, copy=False)


@reduction("amin", "min")
def amin(self: Array, dim: Dims = None, keepdim: bool = False) -> Any:
    return _comparable(self).min(nonempty_axes(self, dim), keepdims=keepdim).astype(self.dtype, copy=False)


@reduction("aminmax")
def aminmax(self: Array, dim: Dims, keepdim: bool) -> Pair:
    return amin(self, dim, keepdim), amax(self, dim, keepdim)


def _extreme(find: Callable[..., Any], name: str) -> None:
    @reduction(f"arg{name}")
    def position(self: Array, dim: int | None, keepdim: bool) -> Any:
        if self.dtype == BOOL:
            raise OpRuntimeError(f"arg{name} does not take bools", hint="convert with .int()")
        nonempty_axes(self, dim)
        return find(_comparable(self), dim if self.ndim else None, keepdims=keepdim).astype(INT64, copy=False)

    @reduction(f"{name}.dim")
    def value_and_position(self: Array, dim: int, keepdim: bool) -> Pair:
        nonempty_axes(self, dim)
        return _chosen(self, find(np.atleast_1d(_comparable(self)), dim, keepdims=True), dim, keepdim)


_extreme(np.argmax, "max")
_extreme(np.argmin, "min")


def _order(self: Array, dim: int, descending: bool = False) -> Any:
    """The indices of a stable sort, with at least one dimension."""
    values, axis = np.atleast_1d(_comparable(self)), wrap_dim(dim, self.ndim)
    if not descending:
        return np.argsort(values, axis, kind="stable")
    from_the_end = np.argsort(np.flip(values, axis), axis, kind="stable")
    return values.shape[axis] - 1 - np.flip(from_the_end, axis)


def _sort_shape(self: Array, stable: bool | None, dim: int, descending: bool) -> Pair:
    wrap_dim(dim, self.ndim)
    return blank(self.shape, self.dtype), blank(self.shape, INT64)


@kernel("sort.stable", meta=_sort_shape)
def sort(self: Array, stable: bool | None, dim: int, descending: bool) -> Pair:
    order = _order(self, dim, descending)
    return np.take_along_axis(np.atleast_1d(self), order, dim).reshape(self.shape), order.reshape(self.shape)


@composite("sort")
def sort_any_way(aten: Aten, self: Tensor, dim: int, descending: bool) -> Any:
    return aten.sort.stable(self, stable=False, dim=dim, descending=descending)


@composite("argsort")
def argsort(aten: Aten, self: Tensor, dim: int, descending: bool) -> Any:
    return aten.sort.default(self, dim, descending)[1]


@composite("argsort.stable")
def argsort_stable(aten: Aten, self: Tensor, stable: bool, dim: int, descending: bool) -> Any:
    return aten.sort.stable(self, stable=stable, dim=dim, descending=descending)[1]


@composite("msort")
def msort(aten: Aten, self: Tensor) -> Any:
    return aten.sort.default(self, 0)[0]


def _length_for(self: Array, dim: int, k: int, least: int) -> int:
    length = np.atleast_1d(self).shape[wrap_dim(dim, self.ndim)]
    if not least <= k <= length:
        raise OpRuntimeError(f"k must be from {least} to {length}, the size of dimension {dim}, not {k}")
    return int(length)


def _topk_shape(self: Array, k: int, dim: int, *order: bool) -> Pair:
    _length_for(self, dim, k, least=0)
    shape = [k if axis == wrap_dim(dim, self.ndim) else length for axis, length in enumerate(self.shape)]
    return blank(shape, self.dtype), blank(shape, INT64)


def _first_in_order(self: Array, k: int, dim: int, descending: bool) -> Any:
    length = self.shape[dim]
    if not k or length <= _SHORT_ROW:
        return _order(self, dim, descending).take(np.arange(k), dim)
    wanted = np.arange(length - k, length) if descending else np.arange(k)
    chosen = np.argpartition(_comparable(self), wanted[0 if descending else -1], dim).take(wanted, dim)
    return np.take_along_axis(chosen, _order(np.take_along_axis(self, chosen, dim), dim, descending), dim)


@kernel("topk", meta=_topk_shape)
def topk(self: Array, k: int, dim: int, largest: bool, is_sorted: bool) -> Pair:
    shape = _topk_shape(self, k, dim)[0].shape
    order = _first_in_order(self, k, dim, largest) if self.ndim else np.zeros(1, INT64)
    return np.take_along_axis(np.atleast_1d(self), order, dim).reshape(shape), order.reshape(shape)


def _kthvalue_shape(self: Array, k: int, dim: int, keepdim: bool) -> Pair:
    _length_for(self, dim, k, least=1)
    shape = reduced_shape(self.shape, dim, keepdim)
    return blank(shape, self.dtype), blank(shape, INT64)


@kernel("kthvalue", meta=_kthvalue_shape)
def kthvalue(self: Array, k: int, dim: int, keepdim: bool) -> Pair:
    _length_for(self, dim, k, least=1)
    return _chosen(self, _order(self, dim).take([k - 1], dim), dim, keepdim)


@reduction("median.dim")
def median(self: Array, dim: int, keepdim: bool) -> Pair:
    nonempty_axes(self, dim)
    order, is_nan = _order(self, dim), np.atleast_1d(np.isnan(self))
    middle = order.take([(order.shape[dim] - 1) // 2], dim)
    return _chosen(
        self, np.where(is_nan.any(dim, keepdims=True), is_nan.argmax(dim, keepdims=True), middle), dim, keepdim
    )


@reduction("median")
def median_of_all(self: Array) -> Array:
    return median(self.reshape(-1), 0, False)[0] if self.size else np.asarray(np.nan).astype(self.dtype)


def _bucket_shape(self: Any, boundaries: Array, out_int32: bool, right: bool) -> Array:
    if boundaries.ndim != 1:
        raise OpRuntimeError(f"the boundaries must have one dimension, not {boundaries.ndim}")
    return blank(np.shape(self), np.dtype(np.int32) if out_int32 else INT64)


@kernel("bucketize.Tensor", "bucketize.Scalar", meta=_bucket_shape)
def bucketize(self: Any, boundaries: Array, out_int32: bool, right: bool) -> Any:
    dtype, common = _bucket_shape(self, boundaries, out_int32, right).dtype, result_type(self, boundaries)
    edges, values = (_comparable(np.asarray(each).astype(common)) for each in (boundaries, self))
    return np.searchsorted(edges, values, "right" if right else "left").astype(dtype)


def _search_shape(
    rows: Array, self: Any, out_int32: bool, right: bool, side: str | None, sorter: Array | None
) -> Array:
    if side not in (None, "left", "right") or (right and side == "left"):
        raise OpRuntimeError(f"side must be 'left' or 'right', and agree with right={right}, not {side!r}")
    if not rows.ndim or (rows.ndim > 1 and rows.shape[:-1] != np.shape(self)[:-1]):
        raise OpRuntimeError(f"cannot look for {list(np.shape(self))} values in sorted rows of {list(rows.shape)}")
    return blank(np.shape(self), np.dtype(np.int32) if out_int32 else INT64)


@kernel("searchsorted.Tensor", "searchsorted.Scalar", meta=_search_shape)
def searchsorted(rows: Array, self: Any, out_int32: bool, right: bool, side: str | None, sorter: Array | None) -> Any:
    model = _search_shape(rows, self, out_int32, right, side, sorter)
    rows, right = rows if sorter is None else np.take_along_axis(rows, sorter, -1), right or side == "right"
    if rows.ndim == 1:
        return bucketize(self, rows, out_int32, right)
    # numpy searches one row at a time. This bisects in all of them at once.
    found, length = np.zeros(model.shape, INT64), rows.shape[-1]
    for bit in reversed(range(length.bit_length())):
        further = np.minimum(found + (1 << bit), length)
        before = np.take_along_axis(rows, further - 1, -1)
        found = np.where(before > self if right else before >= self, found, further)
    return found.astype(model.dtype)


@kernel("isin.Tensor_Tensor", "isin.Tensor_Scalar", "isin.Scalar_Tensor", meta=lambda x, *_: blank(np.shape(x), BOOL))
def isin(elements: Any, candidates: Any, assume_unique: bool, invert: bool) -> Array:
    common = result_type(elements, candidates)
    elements, candidates = (widened(np.asarray(each).astype(common)) for each in (elements, candidates))
    return np.isin(elements, candidates, invert=invert)


@kernel("_unique2", meta=None)
def unique(self: Array, is_sorted: bool, return_inverse: bool, return_counts: bool) -> tuple[Array, Array, Array]:
    values, inverse, counts = np.unique(_comparable(self), return_inverse=True, return_counts=True, equal_nan=False)
    nothing = np.empty(0, INT64)
    return (
        values.astype(self.dtype),
        inverse if return_inverse else nothing,
        counts if return_counts else nothing.copy(),
    )


@kernel("bincount", meta=None)
def bincount(self: Array, weights: Array | None, minlength: int) -> Array:
    if self.ndim != 1 or self.dtype.kind not in "iu" or self.min(initial=0) < 0:
        raise OpRuntimeError("bincount takes a one-dimensional tensor of integers that are not negative")
    require_room([max(int(self.max(initial=0)), minlength)], INT64.itemsize)
    if weights is None or not self.size:
        return np.bincount(self, minlength=minlength)
    totals = np.bincount(self, weights.astype(np.float64), minlength)
    return totals.astype(np.float32) if weights.dtype == np.float32 else totals
