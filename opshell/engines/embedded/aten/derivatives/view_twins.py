"""Derivatives of the ops that go with each view: its `_copy` and `_scatter` twins, and its backward op."""

from __future__ import annotations

from typing import Any

from opshell.engines.embedded.aten.derivatives.views import as_strided_backward
from opshell.engines.embedded.aten.formulas import derivative, same_derivative
from opshell.engines.embedded.aten.kernels.view_twins import COPIED_VIEWS
from opshell.engines.embedded.tensor.geometry import Placement
from opshell.engines.embedded.tensor.tensor import Tensor

derivative(
    "select_scatter",
    self=lambda grad, src_shape, dim, index: grad.select_scatter(grad.new_zeros(src_shape), dim, index),
    src=lambda grad, dim, index: grad.select(dim, index),
)
derivative(
    "slice_scatter",
    self=lambda grad, src_shape, dim, start, end, step: grad.slice_scatter(
        grad.new_zeros(src_shape), dim, start, end, step
    ),
    src=lambda aten, grad, dim, start, end, step: aten.slice.Tensor(grad, dim, start, end, step),
)
derivative(
    "diagonal_scatter",
    self=lambda grad, src_shape, offset, dim1, dim2: grad.diagonal_scatter(
        grad.new_zeros(src_shape), offset, dim1, dim2
    ),
    src=lambda grad, offset, dim1, dim2: grad.diagonal(offset, dim1, dim2),
)


def _part_of(layout: Placement, size: list[int], stride: list[int], offset: int | None) -> Placement:
    return Placement(tuple(size), tuple(stride), layout.offset if offset is None else offset)


def _of_overwritten(
    grad: Tensor, result_layout: Placement, size: list[int], stride: list[int], storage_offset: int | None
) -> Any:
    part = _part_of(result_layout, size, stride, storage_offset)
    return grad.masked_fill(as_strided_backward(grad.new_ones(size), result_layout, part) != 0, 0)


derivative(
    "as_strided_scatter",
    self=_of_overwritten,
    src=lambda grad, result_layout, size, stride, storage_offset: as_strided_backward(
        grad, _part_of(result_layout, size, stride, storage_offset), result_layout
    ),
)

derivative("select_backward", grad_output=lambda grad, dim, index: grad.select(dim, index))
derivative(
    "slice_backward",
    grad_output=lambda aten, grad, dim, start, end, step: aten.slice.Tensor(grad, dim, start, end, step),
)
derivative("diagonal_backward", grad_output=lambda grad, offset, dim1, dim2: grad.diagonal(offset, dim1, dim2))
derivative("unfold_backward", grad_in=lambda grad, dim, size, step: grad.unfold(dim, size, step))

derivative(
    "as_strided_copy",
    self=lambda grad, self_layout, size, stride, storage_offset: as_strided_backward(
        grad, self_layout, _part_of(self_layout, size, stride, storage_offset)
    ),
)
derivative(
    "narrow_copy",
    self=lambda aten, grad, self_shape, dim, start, length: aten.slice_backward(
        grad, self_shape, dim, start, start + length if start >= 0 else self_shape[dim] + start + length, 1
    ),
)
for _twin, _view in COPIED_VIEWS.items():
    if _view not in ("as_strided", "narrow"):
        same_derivative(_twin, _view)
same_derivative("unsafe_split.Tensor", "split.Tensor")
same_derivative("unsafe_split_with_sizes", "split_with_sizes")
