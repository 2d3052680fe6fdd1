"""Looking values up among others, and counting them."""

from __future__ import annotations

from typing import Any

import numpy as np

from opshell.core.errors import OpRuntimeError
from opshell.engines.embedded.aten.kernels.ordering import comparable
from opshell.engines.embedded.aten.rules import kernel
from opshell.engines.embedded.tensor.dtypes import Array
from opshell.engines.embedded.tensor.promotion import BOOL, INT64, result_type, widened
from opshell.engines.embedded.tensor.storage import blank, require_room


def _promoted(*operands: Any) -> list[Array]:
    common = result_type(*operands)
    return [widened(np.asarray(operand).astype(common, copy=False)) for operand in operands]


def _bucket_shape(self: Any, boundaries: Array, out_int32: bool, right: bool) -> Array:
    if boundaries.ndim != 1:
        raise OpRuntimeError(f"the boundaries must have one dimension, not {boundaries.ndim}")
    return blank(np.shape(self), np.dtype(np.int32) if out_int32 else INT64)


@kernel("bucketize.Tensor", "bucketize.Scalar", meta=_bucket_shape)
def bucketize(self: Any, boundaries: Array, out_int32: bool, right: bool) -> Any:
    dtype = _bucket_shape(self, boundaries, out_int32, right).dtype
    edges, values = map(comparable, _promoted(boundaries, self))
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
    rows, self = map(comparable, _promoted(rows, self))
    # numpy searches one row at a time. This bisects in all of them at once.
    found, length = np.zeros(model.shape, INT64), rows.shape[-1]
    for bit in reversed(range(length.bit_length())):
        further = np.minimum(found + (1 << bit), length)
        before = np.take_along_axis(rows, further - 1, -1)
        found = np.where(before > self if right else before >= self, found, further)
    return found.astype(model.dtype)


@kernel("isin.Tensor_Tensor", "isin.Tensor_Scalar", "isin.Scalar_Tensor", meta=lambda x, *_: blank(np.shape(x), BOOL))
def isin(elements: Any, candidates: Any, assume_unique: bool, invert: bool) -> Array:
    elements, candidates = _promoted(elements, candidates)
    return np.isin(elements, candidates, invert=invert)


@kernel("_unique2", meta=None)
def unique(self: Array, is_sorted: bool, return_inverse: bool, return_counts: bool) -> tuple[Array, Array, Array]:
    values, inverse, counts = np.unique(comparable(self), return_inverse=True, return_counts=True, equal_nan=False)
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
