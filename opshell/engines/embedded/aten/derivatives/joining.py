"""Derivatives of joining, repeating and reordering."""

from __future__ import annotations

from typing import Any

from opshell.engines.embedded.aten.formulas import derivative
from opshell.engines.embedded.tensor.geometry import Shape
from opshell.engines.embedded.tensor.tensor import Tensor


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
