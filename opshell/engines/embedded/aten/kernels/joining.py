"""Joining tensors, and repeating, reordering and padding their elements."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from opshell.core.errors import OpRuntimeError, OpValueError
from opshell.engines.embedded.aten.rules import Aten, composite, kernel
from opshell.engines.embedded.tensor import dtypes
from opshell.engines.embedded.tensor.dtypes import Array, contiguous_format
from opshell.engines.embedded.tensor.geometry import wrap_dim, wrap_dims
from opshell.engines.embedded.tensor.promotion import promote_types
from opshell.engines.embedded.tensor.storage import blank, require_room
from opshell.engines.embedded.tensor.tensor import Tensor


def _parts(tensors: list[Array]) -> list[Array]:
    """An empty vector may be joined to anything."""
    return [tensor for tensor in tensors if tensor.shape != (0,)]


def _cat_shape(tensors: list[Array], dim: int) -> Array:
    if not tensors:
        raise OpValueError("cat needs at least one tensor")
    if not all(tensor.ndim for tensor in tensors):
        raise OpRuntimeError("cat cannot join zero-dimensional tensors", hint="stack() can")
    dtype, parts = functools.reduce(promote_types, (tensor.dtype for tensor in tensors)), _parts(tensors)
    if not parts:
        return blank([0], dtype)
    first = parts[0].shape
    dim = wrap_dim(dim, len(first))
    for part in parts:
        if part.ndim != len(first) or part.shape[:dim] != first[:dim] or part.shape[dim + 1 :] != first[dim + 1 :]:
            raise OpRuntimeError(
                f"cannot join the shapes {list(first)} and {list(part.shape)}: they may differ only in dimension {dim}"
            )
    return blank([*first[:dim], sum(part.shape[dim] for part in parts), *first[dim + 1 :]], dtype)


@kernel("cat", meta=_cat_shape)
def cat(tensors: list[Array], dim: int) -> Array:
    model = _cat_shape(tensors, dim)
    require_room(model.shape, model.itemsize)
    result = np.empty(model.shape, model.dtype)
    return np.concatenate(_parts(tensors), dim, out=result, casting="unsafe") if result.size else result


@composite("stack")
def stack(aten: Aten, tensors: list[Tensor], dim: int) -> Any:
    shapes = list(dict.fromkeys(tensor.shape for tensor in tensors))
    if len(shapes) != 1:
        found = " and ".join(str(list(shape)) for shape in shapes[:2]) or "an empty list"
        raise OpRuntimeError(f"stack needs one or more tensors of the same shape, not {found}")
    return aten.cat.default([aten.unsqueeze.default(tensor, dim) for tensor in tensors], dim)


@composite("hstack")
def hstack(aten: Aten, tensors: list[Tensor]) -> Any:
    parts = aten.atleast_1d.Sequence(tensors)
    return aten.cat.default(parts, 1 if parts and parts[0].ndim > 1 else 0)


@composite("vstack")
def vstack(aten: Aten, tensors: list[Tensor]) -> Any:
    return aten.cat.default(aten.atleast_2d.Sequence(tensors), 0)


@composite("dstack")
def dstack(aten: Aten, tensors: list[Tensor]) -> Any:
    return aten.cat.default(aten.atleast_3d.Sequence(tensors), 2)


@composite("repeat")
def repeat(aten: Aten, self: Tensor, repeats: list[int]) -> Any:
    if len(repeats) < self.ndim or min(repeats, default=0) < 0:
        raise OpRuntimeError(f"repeat needs a count of 0 or more for each of {self.ndim} dimensions, not {repeats}")
    pairs = list(zip(repeats, (1,) * (len(repeats) - self.ndim) + self.shape, strict=True))
    spaced = self.view([size for _, length in pairs for size in (1, length)])
    copies = spaced.expand([size for pair in pairs for size in pair]).clone(memory_format=contiguous_format)
    return aten._unsafe_view.default(copies, [count * length for count, length in pairs])


@composite("tile")
def tile(aten: Aten, self: Tensor, dims: list[int]) -> Any:
    return aten.repeat.default(self, [1] * (self.ndim - len(dims)) + dims)


def _interleaved_shape(repeats: Array, output_size: int | None) -> Array:
    if output_size is None:
        raise OpRuntimeError("the size of repeat_interleave's result depends on the data", hint="give output_size")
    return blank([output_size], repeats.dtype)


@kernel("repeat_interleave.Tensor", meta=_interleaved_shape)
def repeated_positions(repeats: Array, output_size: int | None) -> Array:
    if repeats.ndim != 1 or repeats.dtype.kind != "i" or repeats.min(initial=0) < 0:
        raise OpRuntimeError("the repeats must be a vector of integers that are not negative")
    total = int(repeats.sum())
    if output_size not in (None, total):
        raise OpRuntimeError(f"output_size is {output_size}, but the repeats add up to {total}")
    require_room([total], repeats.itemsize)
    return np.repeat(np.arange(len(repeats), dtype=repeats.dtype), repeats)


@composite("repeat_interleave.self_Tensor")
def repeat_interleave(aten: Aten, self: Tensor, repeats: Tensor, dim: int | None, output_size: int | None) -> Any:
    self, dim = (self.flatten(), 0) if dim is None else (self, dim)
    counts = repeats.expand([self.size(dim)])
    return self.index_select(dim, aten.repeat_interleave.Tensor(counts, output_size=output_size))


@composite("repeat_interleave.self_int")
def repeat_each(aten: Aten, self: Tensor, repeats: int, dim: int | None, output_size: int | None) -> Any:
    self, dim = (self.flatten(), 0) if dim is None else (self, wrap_dim(dim, self.ndim))
    if repeats < 0:
        raise OpRuntimeError(f"an element cannot be repeated {repeats} times")
    if output_size not in (None, repeats * self.size(dim)):
        raise OpRuntimeError(f"output_size is {output_size}, but the repeats add up to {repeats * self.size(dim)}")
    copies = self.unsqueeze(dim + 1).expand([*self.shape[: dim + 1], repeats, *self.shape[dim + 1 :]])
    return copies.clone(memory_format=contiguous_format).flatten(dim, dim + 1)


def _flip_shape(self: Array, dims: list[int]) -> Array:
    wrap_dims(dims, self.ndim)
    return blank(self.shape, self.dtype)


@kernel("flip", meta=_flip_shape)
def flip(self: Array, dims: list[int]) -> Array:
    return np.flip(np.atleast_1d(self), wrap_dims(dims, self.ndim)).reshape(self.shape)


@composite("fliplr")
def fliplr(aten: Aten, self: Tensor) -> Any:
    return aten.flip.default(self, [1])


@composite("flipud")
def flipud(aten: Aten, self: Tensor) -> Any:
    if not self.ndim:
        raise OpRuntimeError("a zero-dimensional tensor has no rows to flip")
    return aten.flip.default(self, [0])


def _roll_shape(self: Array, shifts: list[int], dims: list[int]) -> Array:
    if len(shifts) != (len(dims) or 1):
        raise OpRuntimeError(f"roll needs one shift for each dimension, not {shifts} for {dims}")
    return blank(self.shape, self.dtype)


@kernel("roll", meta=_roll_shape)
def roll(self: Array, shifts: list[int], dims: list[int]) -> Array:
    _roll_shape(self, shifts, dims)
    return np.roll(self, shifts, tuple(wrap_dim(dim, self.ndim) for dim in dims) or None) if self.size else self


@composite("constant_pad_nd")
def constant_pad_nd(aten: Aten, self: Tensor, pad: list[int], value: complex) -> Any:
    if len(pad) % 2 or len(pad) > 2 * self.ndim:
        raise OpRuntimeError(f"{pad} is no padding for {self.ndim} dimensions: each padded one takes two numbers")
    margins = list(zip(range(-1, -self.ndim - 1, -1), pad[::2], pad[1::2], strict=False))
    shape, kept = list(self.shape), self
    for dim, before, after in margins:
        shape[dim] += before + after
        if min(before, after) < 0:
            kept = kept.narrow(dim, max(-before, 0), self.shape[dim] + min(before, 0) + min(after, 0))
    result = inside = aten.fill_.Scalar(self.new_empty(shape), value)
    for dim, before, after in margins:
        if max(before, after) > 0:
            inside = inside.narrow(dim, max(before, 0), kept.shape[dim])
    inside.copy_(kept)
    return result


@composite("diff")
def diff(aten: Aten, self: Tensor, n: int, dim: int, prepend: Tensor | None, append: Tensor | None) -> Any:
    if n < 0 or not self.ndim:
        raise OpRuntimeError("diff needs an order of 0 or more, and a tensor with dimensions")
    if not n:
        return self.clone()
    parts = [part for part in (prepend, self, append) if part is not None]
    result = aten.cat.default(parts, dim) if len(parts) > 1 else self
    for _ in range(min(n, max(result.size(dim), 1))):
        later, earlier = aten.slice.Tensor(result, dim, 1), aten.slice.Tensor(result, dim, 0, -1)
        result = later.logical_xor(earlier) if result.dtype is dtypes.bool_ else later - earlier
    return result


def _triangle_shape(self: Array, diagonal: int) -> Array:
    if self.ndim < 2:
        raise OpRuntimeError(f"a triangle needs at least 2 dimensions, not {self.ndim}")
    return blank(self.shape, self.dtype)


@kernel("triu", meta=_triangle_shape)
def triu(self: Array, diagonal: int) -> Array:
    _triangle_shape(self, diagonal)
    return np.triu(self, diagonal)


@kernel("tril", meta=_triangle_shape)
def tril(self: Array, diagonal: int) -> Array:
    _triangle_shape(self, diagonal)
    return np.tril(self, diagonal)


@composite("diag")
def diag(aten: Aten, self: Tensor, diagonal: int) -> Any:
    if self.ndim not in (1, 2):
        raise OpRuntimeError(f"diag takes a vector or a matrix, not {self.ndim} dimensions")
    return (aten.diag_embed if self.ndim == 1 else aten.diagonal_copy).default(self, diagonal)


@composite("diag_embed")
def diag_embed(aten: Aten, self: Tensor, offset: int, dim1: int, dim2: int) -> Any:
    shape = list(self.shape[:-1])
    for dim in sorted(wrap_dims((dim1, dim2), self.ndim + 1)):
        shape.insert(dim, self.size(-1) + abs(offset))
    result = self.new_zeros(shape)
    result.diagonal(offset, dim1, dim2).copy_(self)
    return result
