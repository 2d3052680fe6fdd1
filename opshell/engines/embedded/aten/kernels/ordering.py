"""Extremes and sorting. As in PyTorch, NaN is larger than any number."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from opshell.core.errors import OpRuntimeError
from opshell.engines.embedded.aten.reducing import Dims, nonempty_axes, reduced_shape, reduction
from opshell.engines.embedded.aten.rules import Aten, composite, kernel
from opshell.engines.embedded.tensor.dtypes import Array
from opshell.engines.embedded.tensor.geometry import wrap_dim
from opshell.engines.embedded.tensor.promotion import BOOL, INT64, widened
from opshell.engines.embedded.tensor.storage import blank
from opshell.engines.embedded.tensor.tensor import Tensor

Pair = tuple[Array, Array]

_SHORT_ROW = 32  # topk sorts these whole


def comparable(self: Array) -> Array:
    if self.dtype.kind == "c":
        raise OpRuntimeError("complex numbers have no order")
    return widened(self)


def _chosen(self: Array, indices: Array, dim: int, keepdim: bool) -> Pair:
    """The values and the indices of a choice of one element along a dimension, which `indices` still has."""
    shape = reduced_shape(self.shape, dim, keepdim)
    return np.take_along_axis(np.atleast_1d(self), indices, dim).reshape(shape), indices.reshape(shape)


@reduction("amax", "max")
def amax(self: Array, dim: Dims = None, keepdim: bool = False) -> Any:
    return comparable(self).max(nonempty_axes(self, dim), keepdims=keepdim).astype(self.dtype, copy=False)


@reduction("amin", "min")
def amin(self: Array, dim: Dims = None, keepdim: bool = False) -> Any:
    return comparable(self).min(nonempty_axes(self, dim), keepdims=keepdim).astype(self.dtype, copy=False)


@reduction("aminmax")
def aminmax(self: Array, dim: Dims, keepdim: bool) -> Pair:
    return amin(self, dim, keepdim), amax(self, dim, keepdim)


def _extreme(find: Callable[..., Any], name: str) -> None:
    @reduction(f"arg{name}")
    def position(self: Array, dim: int | None, keepdim: bool) -> Any:
        if self.dtype == BOOL:
            raise OpRuntimeError(f"arg{name} does not take bools", hint="convert with .int()")
        nonempty_axes(self, dim)
        return find(comparable(self), dim if self.ndim else None, keepdims=keepdim).astype(INT64, copy=False)

    @reduction(f"{name}.dim")
    def value_and_position(self: Array, dim: int, keepdim: bool) -> Pair:
        nonempty_axes(self, dim)
        return _chosen(self, find(np.atleast_1d(comparable(self)), dim, keepdims=True), dim, keepdim)


_extreme(np.argmax, "max")
_extreme(np.argmin, "min")


def _order(self: Array, dim: int, descending: bool = False) -> Any:
    """The indices of a stable sort, with at least one dimension."""
    values, axis = np.atleast_1d(comparable(self)), wrap_dim(dim, self.ndim)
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
    chosen = np.argpartition(comparable(self), wanted[0 if descending else -1], dim).take(wanted, dim)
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
    first_nan = is_nan.argmax(dim, keepdims=True)
    return _chosen(self, np.where(is_nan.any(dim, keepdims=True), first_nan, middle), dim, keepdim)


@reduction("median")
def median_of_all(self: Array) -> Array:
    return median(self.reshape(-1), 0, False)[0] if self.size else np.asarray(np.nan).astype(self.dtype)
