"""Products of matrices and vectors."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from opshell.core.errors import OpRuntimeError
from opshell.engines.embedded.aten.checked import checked, require_ndim, same_dtype
from opshell.engines.embedded.aten.rules import Aten, composite, kernel
from opshell.engines.embedded.aten.scalars import as_element
from opshell.engines.embedded.tensor.dtypes import Array
from opshell.engines.embedded.tensor.geometry import broadcast_shapes
from opshell.engines.embedded.tensor.promotion import FLOAT32, FLOAT64, widened
from opshell.engines.embedded.tensor.storage import blank, require_room
from opshell.engines.embedded.tensor.tensor import Tensor

_SMALL = 4096  # matrices with no more elements than this have a product that always fits in memory


def _product_shape(left_ndim: int, right_ndim: int, left: Array, right: Array) -> Array:
    require_ndim("the first factor", left.shape, left_ndim)
    require_ndim("the second factor", right.shape, right_ndim)
    inner = right.shape[-2] if right_ndim > 1 else right.shape[0]
    if left.shape[-1] != inner or left.shape[:-2] != right.shape[:-2]:
        cause = f"{left.shape[-1]} columns meet {inner} rows" if left.shape[-1] != inner else "their batches differ"
        raise OpRuntimeError(f"the shapes {list(left.shape)} and {list(right.shape)} cannot be multiplied: {cause}")
    if left.dtype.kind == "b":
        raise OpRuntimeError("bool tensors cannot be multiplied as matrices", hint="convert with .float()")
    return blank(left.shape[:-1] + right.shape[1:][-1:], same_dtype(left, right))


def _sum_shape(product_shape: Callable[..., Array], self: Array, left: Array, right: Array, *factors: complex) -> Array:
    product = product_shape(left, right)
    same_dtype(self, product)
    if self.shape != product.shape and broadcast_shapes(self.shape, product.shape) != product.shape:
        raise OpRuntimeError(f"the shape {list(self.shape)} cannot be added to a product of {list(product.shape)}")
    return product


_mm_shape, _bmm_shape = partial(_product_shape, 2, 2), partial(_product_shape, 3, 3)


@kernel("mm", meta=_mm_shape)
def mm(self: Array, mat2: Array) -> Any:
    dtype = self.dtype
    is_plain = (dtype is FLOAT32 or dtype is FLOAT64) and mat2.dtype is dtype and self.ndim == 2 == mat2.ndim
    if is_plain and 0 < self.size <= _SMALL >= mat2.size and self.shape[1] == len(mat2):
        return self.dot(mat2)
    require_room(_mm_shape(self, mat2).shape, dtype.itemsize)
    return (widened(self) @ widened(mat2)).astype(dtype, copy=False)


@checked("bmm", shapes=_bmm_shape)
@checked("dot", shapes=partial(_product_shape, 1, 1))
def product(self: Array, other: Array) -> Any:
    return self @ other


@checked("vdot", shapes=partial(_product_shape, 1, 1))
def vdot(self: Array, other: Array) -> Any:
    return np.vdot(self, other)


@checked("addmm", shapes=partial(_sum_shape, _mm_shape))
@checked("addmv", shapes=partial(_sum_shape, partial(_product_shape, 2, 1)))
@checked("baddbmm", shapes=partial(_sum_shape, _bmm_shape))
def add_product(self: Array, left: Array, right: Array, beta: complex, alpha: complex) -> Any:
    return _weighted_sum(self, left @ right, beta, alpha)


def _summed_batches_shape(left: Array, right: Array) -> Array:
    batches = _bmm_shape(left, right)
    return blank(batches.shape[1:], batches.dtype)


@checked("addbmm", shapes=partial(_sum_shape, _summed_batches_shape))
def addbmm(self: Array, left: Array, right: Array, beta: complex, alpha: complex) -> Any:
    return _weighted_sum(self, np.tensordot(left, right, ((0, 2), (0, 1))), beta, alpha)


def _weighted_sum(self: Array, product: Array, beta: complex, alpha: complex) -> Array:
    """With a beta of 0, `self` is not read, so its NaNs do not spread."""
    if alpha != 1:
        product *= as_element(alpha, product.dtype)
    if beta != 0:
        product += self if beta == 1 else self * as_element(beta, product.dtype)
    return product


@composite("mv")
def mv(aten: Aten, self: Tensor, vec: Tensor) -> Any:
    return aten.addmv.default(aten.new_empty.default(vec, self.shape[:1]), self, vec, beta=0)


@composite("outer", "ger")
def outer(aten: Aten, self: Tensor, vec2: Tensor) -> Any:
    require_ndim("outer's first vector", self.shape, 1)
    require_ndim("outer's second vector", vec2.shape, 1)
    return self.reshape([len(self), 1]) * vec2


@composite("matmul")
def matmul(aten: Aten, self: Tensor, other: Tensor) -> Any:
    ranks = self.ndim, other.ndim
    if ranks == (2, 2):
        return aten.mm.default(self, other)
    if 0 in ranks:
        raise OpRuntimeError("matmul cannot multiply a zero-dimensional tensor", hint="use * to scale")
    inner = other.shape[-min(other.ndim, 2)]
    if self.shape[-1] != inner:
        raise OpRuntimeError(
            f"the shapes {list(self.shape)} and {list(other.shape)} cannot be multiplied: "
            f"{self.shape[-1]} columns meet {inner} rows"
        )
    if ranks == (1, 1):
        return aten.dot.default(self, other)
    if ranks == (2, 1):
        return aten.mv.default(self, other)
    if ranks == (1, 2):
        return aten.mm.default(self.unsqueeze(0), other).squeeze_(0)
    if other.ndim <= 2 and (other.requires_grad or _rows_are_evenly_spaced(self)):
        return _folded(aten, self, other)
    if self.ndim == 1 and (self.requires_grad or _rows_are_evenly_spaced(other, swapped=True)):
        return _folded(aten, other.mT, self)
    if self.ndim == 2 and self.requires_grad:
        return _folded(aten, other.mT, self.t()).mT.contiguous()
    return _batched(aten, self, other)


def _rows_are_evenly_spaced(batch: Tensor, swapped: bool = False) -> bool:
    """Whether all the matrices' rows (or, if `swapped`, their columns) can be seen as one matrix without a copy."""
    dims = [*range(batch.ndim - 2), -1 if swapped else -2]
    size, stride = batch.shape, batch.stride()
    return 0 in size or all(stride[a] == stride[b] * size[b] for a, b in itertools.pairwise(dims))


def _folded(aten: Aten, batch: Tensor, other: Tensor) -> Any:
    *leading, columns = batch.shape
    rows = batch.reshape([math.prod(leading), columns])
    multiply = aten.mm if other.ndim == 2 else aten.mv
    return aten._unsafe_view.default(multiply.default(rows, other), [*leading, *other.shape[1:]])


def _batched(aten: Aten, self: Tensor, other: Tensor) -> Any:
    batch = broadcast_shapes(self.shape[:-2], other.shape[:-2])

    def stacked(matrices: Tensor) -> Any:
        return matrices.expand([*batch, *matrices.shape[-2:]]).reshape([math.prod(batch), *matrices.shape[-2:]])

    left = stacked(self if self.ndim > 1 else self.unsqueeze(0))
    right = stacked(other if other.ndim > 1 else other.unsqueeze(1))
    return aten._unsafe_view.default(aten.bmm.default(left, right), [*batch, *self.shape[-2:-1], *other.shape[1:][-1:]])


@composite("linear")
def linear(aten: Aten, input: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
    if bias is None:
        return aten.matmul.default(input, aten.t.default(weight))
    if input.ndim == 2 == weight.ndim:
        return aten.addmm.default(bias, input, aten.t.default(weight))
    if input.ndim and weight.ndim == 2 and bias.ndim == 1 and input.is_contiguous():
        *leading, features = input.shape
        rows = aten.addmm.default(bias, input.reshape([math.prod(leading), features]), aten.t.default(weight))
        return rows.view([*leading, len(weight)])
    return aten.matmul.default(input, aten.t.default(weight)).add_(bias)
