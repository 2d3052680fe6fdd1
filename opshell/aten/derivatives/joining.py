"""Derivatives of joining, repeating and reordering, and of the twins of views."""

from __future__ import annotations

from typing import Any

from opshell.aten.derivatives.views import as_strided_backward
from opshell.aten.formulas import derivative, same_derivative
from opshell.aten.kernels.view_twins import COPIED_VIEWS
from opshell.tensor.geometry import Placement, Shape
from opshell.tensor.tensor import Tensor


def _of_cat(grad: Tensor, tensors_shape: list[Shape], dim: int) -> list[Any]:
    parts, start = [], 0
    for shape in tensors_shape:
        if shape == (0,):
            parts.append(grad.new_zeros(shape))
        else:
            parts.append(grad.narrow(dim, start, shape[dim]))
            start += shape[dim]
    return parts


def _of_repeat(grad: Tensor, self_shape: Shape, repeats: list[int]) -> Any:
    pairs = zip(repeats, (1,) * (len(repeats) - len(self_shape)) + self_shape, strict=True)
    copies = grad.reshape([size for pair in pairs for size in pair])
    return copies.sum(list(range(0, copies.ndim, 2))).reshape(self_shape)


derivative("cat", tensors=_of_cat)
derivative("stack", tensors=lambda grad, dim: grad.unbind(dim))
derivative("repeat", self=_of_repeat)
derivative("flip", self=lambda grad, dims: grad.flip(dims))
derivative("roll", self=lambda grad, shifts, dims: grad.roll([-shift for shift in shifts], dims))
derivative("constant_pad_nd", self=lambda aten, grad, pad: aten.constant_pad_nd(grad, [-margin for margin in pad]))
derivative("triu", self=lambda grad, diagonal: grad.triu(diagonal))
derivative("tril", self=lambda grad, diagonal: grad.tril(diagonal))
derivative("diag_embed", self=lambda grad, offset, dim1, dim2: grad.diagonal(offset, dim1, dim2))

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

derivative("view_as_real", self=lambda aten, grad: aten.view_as_complex(grad.contiguous()))
derivative("view_as_complex", self=lambda aten, grad: aten.view_as_real(grad))
derivative("complex", real=lambda aten, grad: aten.real(grad), imag=lambda aten, grad: aten.imag(grad))
derivative("_conj_physical", self=lambda grad: grad.conj())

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
