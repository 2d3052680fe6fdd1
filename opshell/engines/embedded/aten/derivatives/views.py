"""Derivatives of the views, and of the parts of complex numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opshell.engines.embedded.aten.formulas import Calling, derivative
from opshell.engines.embedded.tensor.geometry import Placement, span
from opshell.engines.embedded.tensor.tensor import Tensor


def as_strided_backward(grad: Tensor, source: Placement, view: Placement) -> Any:
    """Lay the gradient out in memory as the view lay, and read it back as the source lay."""
    if 0 in view.size or 0 in source.size:
        return grad.new_zeros(source.size)
    start = min(source.offset, view.offset)
    source, view = (each._replace(offset=each.offset - start) for each in (source, view))
    memory = grad.new_zeros(max(each.offset + span(each.size, each.stride) for each in (source, view)))
    if view.may_overlap():
        memory = memory.index_put([_positions(memory, view)], grad, accumulate=True)
    else:
        memory.as_strided(*view).copy_(grad)
    if source.may_overlap():  # elements that share a place share its gradient
        ones = memory.new_ones(source.size)
        memory = memory / memory.new_zeros(memory.shape).index_put([_positions(memory, source)], ones, accumulate=True)
    return memory.as_strided(*source)


def _positions(memory: Tensor, placement: Placement) -> Any:
    return memory._runtime.aten.arange.default(memory.numel(), device=memory.device).as_strided(*placement)


def _inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=lambda position: order[position] % len(order))


derivative("detach", "view.dtype")
derivative("alias", "lift_fresh", self=lambda grad: grad)
derivative("expand", self=lambda grad: grad)
derivative(
    *("view", "_unsafe_view", "_reshape_alias", "squeeze", "squeeze.dim", "squeeze.dims", "unsqueeze"),
    self=lambda grad, self_shape: grad.reshape(self_shape),
)
derivative("t", self=lambda grad: grad.t())
derivative("transpose.int", self=lambda grad, dim0, dim1: grad.transpose(dim0, dim1))
derivative("permute", self=lambda grad, dims: grad.permute(_inverse(dims)))
derivative(
    "as_strided", self=lambda grad, self_layout, result_layout: as_strided_backward(grad, self_layout, result_layout)
)
derivative("select.int", self=Calling("select_backward", "grad self_shape dim index"))
derivative(
    "slice.Tensor",
    self=lambda aten, grad, self_shape, dim, start, end, step: aten.slice_backward(
        grad, self_shape, dim, start or 0, self_shape[dim] if end is None else end, step
    ),
)
derivative("diagonal", self=Calling("diagonal_backward", "grad self_shape offset dim1 dim2"))
derivative("unfold", self=Calling("unfold_backward", "grad self_shape dimension size step"))
derivative("unbind.int", self=Calling("stack", "grads dim"))
derivative("split.Tensor", "split_with_sizes", self=Calling("cat", "grads dim"))

derivative("view_as_real", self=lambda aten, grad: aten.view_as_complex(grad.contiguous()))
derivative("view_as_complex", self=lambda aten, grad: aten.view_as_real(grad))
derivative("complex", real=lambda aten, grad: aten.real(grad), imag=lambda aten, grad: aten.imag(grad))
derivative("_conj_physical", self=lambda grad: grad.conj())
