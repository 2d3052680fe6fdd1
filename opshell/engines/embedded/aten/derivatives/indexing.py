"""Derivatives of picking elements out and putting them in."""

from __future__ import annotations

import math
from typing import Any

from opshell.engines.embedded.aten.formulas import Calling, derivative, joint_derivative
from opshell.engines.embedded.aten.rules import Aten
from opshell.engines.embedded.tensor.geometry import Shape, broadcast_shapes
from opshell.engines.embedded.tensor.tensor import Tensor

derivative("nonzero", "repeat_interleave.Tensor", "bincount")
derivative(
    *("index.Tensor", "_unsafe_index.Tensor"),
    self=lambda aten, grad, self_shape, indices: aten.index_put(grad.new_zeros(self_shape), indices, grad, True),
)
derivative(
    *("index_put", "_index_put_impl", "_unsafe_index_put"),
    self=lambda aten, grad, indices, accumulate: (
        grad if accumulate else aten.index_put(grad, indices, grad.new_zeros([]))
    ),
    values=lambda aten, grad, indices, values_shape: _with_leading_ones(aten.index.Tensor(grad, indices), values_shape),
)


def _with_leading_ones(grad: Tensor, shape: Shape) -> Any:
    """Values may have more dimensions than the place that they are put in."""
    return grad.reshape((1,) * (len(shape) - grad.ndim) + grad.shape) if len(shape) > grad.ndim else grad


derivative(
    "take",
    self=lambda grad, self_shape, index: (
        grad.new_zeros(self_shape).view(-1).index_put([index], grad, True).view(self_shape)
    ),
)

derivative(
    "masked_fill.Scalar", "masked_fill.Tensor", "masked_scatter", self=lambda grad, mask: grad.masked_fill(mask, 0)
)
derivative("masked_fill.Tensor", value=lambda grad, mask: grad.where(mask, 0))


def _of_masked_source(aten: Aten, grad: Tensor, mask: Tensor, source_shape: Shape) -> Any:
    used = grad.masked_select(mask)
    return aten.constant_pad_nd(used, [0, math.prod(source_shape) - used.numel()]).view(source_shape)


def _of_masked_select(grad: Tensor, self_shape: Shape, mask: Tensor) -> Any:
    return grad.new_zeros(broadcast_shapes(self_shape, mask.shape)).masked_scatter(mask, grad)


derivative("masked_scatter", source=_of_masked_source)
derivative("masked_select", self=_of_masked_select)

derivative("index_select", self=Calling("index_select_backward", "grad self_shape dim index"))
derivative(
    "index_add",
    self=lambda grad: grad,
    source=lambda grad, dim, index, alpha, source_shape: (grad.index_select(dim, index) * alpha).reshape(source_shape),
)
derivative(
    *("index_copy", "index_fill.int_Scalar", "index_fill.int_Tensor"),
    self=lambda grad, dim, index: grad.index_fill(dim, index, 0),
)
derivative(
    "index_copy", source=lambda grad, dim, index, source_shape: grad.index_select(dim, index).reshape(source_shape)
)
derivative(
    "index_fill.int_Tensor", value=lambda aten, grad, dim, index: grad * aten.zeros_like(grad).index_fill(dim, index, 1)
)


def _padded(aten: Aten, used: Tensor, shape: Shape) -> Any:
    """The gradient of a source of which only a corner was used."""
    if not used.numel():
        return used.new_zeros(shape)
    if not used.ndim or not shape:
        used = used.reshape([1] * len(shape))
    margins = [
        size for length, whole in zip(used.shape[::-1], shape[::-1], strict=True) for size in (0, whole - length)
    ]
    return aten.constant_pad_nd(used, margins) if any(margins) else used


derivative("gather", self=lambda grad, self_shape, dim, index: grad.new_zeros(self_shape).scatter_add(dim, index, grad))
derivative("scatter.src", "scatter.value", self=lambda grad, dim, index: grad.scatter(dim, index, 0))
derivative("scatter_add", self=lambda grad: grad)
derivative(
    *("scatter.src", "scatter_add"),
    src=lambda aten, grad, dim, index, src_shape: _padded(aten, grad.gather(dim, index), src_shape),
)


@joint_derivative("scatter_reduce.two", of=("self", "src"))
def _of_scatter_reduce(
    aten: Aten,
    grad: Tensor,
    self: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor,
    reduce: str,
    include_self: bool,
    result: Tensor,
) -> tuple[Any, Any]:
    if not index.numel():
        return grad, aten.zeros_like(src)
    used = src[tuple(map(slice, index.shape))] if src.ndim == index.ndim else src.reshape(-1)[:1].view(index.shape)

    def count(of_self: Tensor, of_used: Tensor) -> Any:
        """At each place, for how many of the values that were combined there these masks hold."""
        own = of_self.to(grad.dtype)
        return (own if include_self else own.scatter(dim, index, 0)).scatter_add(dim, index, of_used.to(grad.dtype))

    def at_used(tensor: Tensor) -> Any:
        return tensor.gather(dim, index)

    if reduce in ("sum", "mean"):
        of_self = grad if reduce == "sum" else grad / count(aten.ones_like(self), aten.ones_like(used))
        of_used = at_used(of_self)
    elif reduce == "prod":
        # A factor's slope is the product of the others: of those that are not zero, or 0 if there is another zero.
        zeros = count(self == 0, used == 0)
        own, factors = self.masked_fill(self == 0, 1), used.masked_fill(used == 0, 1)
        scaled = grad * own.scatter_reduce(dim, index, factors, "prod", include_self=include_self)
        of_self = (scaled / own).where(zeros == (self == 0), 0)
        of_used = (at_used(scaled) / factors).where(at_used(zeros) == (used == 0), 0)
    else:
        wins = used == at_used(result)
        share = grad / count(self == result, wins)
        of_self, of_used = share * (self == result), at_used(share) * wins
    return of_self if include_self else of_self.scatter(dim, index, 0), _padded(aten, of_used, src.shape)
