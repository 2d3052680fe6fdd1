"""Views that are made of other views."""

from __future__ import annotations

import itertools
import math
from typing import Any

from opshell.core.errors import OpIndexError, OpRuntimeError
from opshell.engines.embedded.aten.rules import Aten, composite
from opshell.engines.embedded.tensor.dtypes import INTEGRAL, contiguous_format
from opshell.engines.embedded.tensor.geometry import broadcast_shapes, infer_size, view_strides, wrap_dim, wrap_dims
from opshell.engines.embedded.tensor.tensor import Tensor


def length_of(self: Tensor, dim: int) -> int:
    if not self.ndim:
        raise OpRuntimeError("a zero-dimensional tensor has no dimension to take a part of")
    return self.size(dim)


@composite("reshape")
def reshape(aten: Aten, self: Tensor, shape: list[int]) -> Any:
    if self._array.flags.c_contiguous and not self.is_meta:
        return aten.view.default(self, shape)
    size = infer_size(shape, self.numel())
    if view_strides(self.shape, self.stride(), size) is not None:
        return aten.view.default(self, shape)
    return aten._unsafe_view.default(aten.clone.default(self, memory_format=contiguous_format), size)


@composite("reshape_as")
def reshape_as(aten: Aten, self: Tensor, other: Tensor) -> Any:
    return aten.reshape.default(self, other.shape)


@composite("view_as")
def view_as(aten: Aten, self: Tensor, other: Tensor) -> Any:
    return aten.view.default(self, other.shape)


@composite("flatten.using_ints")
def flatten(aten: Aten, self: Tensor, start_dim: int, end_dim: int) -> Any:
    first, last, shape = wrap_dim(start_dim, self.ndim), wrap_dim(end_dim, self.ndim), self.shape
    if first > last:
        raise OpRuntimeError(f"flatten cannot start at dimension {first} and end at {last}")
    if first == last and self.ndim:
        return self
    return aten.reshape.default(self, [*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :]])


@composite("unflatten.int")
def unflatten(aten: Aten, self: Tensor, dim: int, sizes: list[int]) -> Any:
    if not sizes:
        raise OpRuntimeError("unflatten needs at least one size")
    dim, parts = wrap_dim(dim, self.ndim), infer_size(sizes, length_of(self, dim))
    return aten.view.default(self, [*self.shape[:dim], *parts, *self.shape[dim + 1 :]])


@composite("ravel")
def ravel(aten: Aten, self: Tensor) -> Any:
    return aten.view.default(self.contiguous(), [-1])


@composite("narrow")
def narrow(aten: Aten, self: Tensor, dim: int, start: int, length: int) -> Any:
    size = length_of(self, dim)
    if not -size <= start <= size:
        raise OpIndexError(f"the start {start} is out of range for dimension {dim}, whose size is {size}")
    start = start + size if start < 0 else start
    if not 0 <= length <= size - start:
        raise OpRuntimeError(f"{length} elements from {start} on do not fit in dimension {dim}, whose size is {size}")
    return aten.slice.Tensor(self, dim, start, start + length)


@composite("narrow.Tensor")
def narrow_from_tensor(aten: Aten, self: Tensor, dim: int, start: Tensor, length: int) -> Any:
    if start.ndim or start.dtype.category != INTEGRAL:
        raise OpRuntimeError("the start must be a zero-dimensional tensor of an integer dtype")
    return aten.narrow.default(self, dim, start.item(), length)


def _require_parts(count: int) -> None:
    if count <= 0:
        raise OpRuntimeError(f"a tensor cannot be split into {count} parts")


@composite("chunk", "unsafe_chunk")
def chunk(aten: Aten, self: Tensor, chunks: int, dim: int) -> Any:
    _require_parts(chunks)
    length = length_of(self, dim)
    if not length:
        return aten.split_with_sizes.default(self, [0] * chunks, dim)
    return aten.split.Tensor(self, -(-length // chunks), dim)


@composite("tensor_split.indices")
def split_at(aten: Aten, self: Tensor, indices: list[int], dim: int) -> list[Tensor]:
    bounds = itertools.pairwise([0, *indices, length_of(self, dim)])
    return [aten.slice.Tensor(self, dim, start, end) for start, end in bounds]


@composite("tensor_split.sections")
def split_evenly(aten: Aten, self: Tensor, sections: int, dim: int) -> list[Tensor]:
    _require_parts(sections)
    size, longer = divmod(length_of(self, dim), sections)
    return split_at(aten, self, [part * size + min(part, longer) for part in range(1, sections)], dim)


@composite("tensor_split.tensor_indices_or_sections")
def split_by_tensor(aten: Aten, self: Tensor, parts: Tensor, dim: int) -> Any:
    return aten.tensor_split(self, parts.tolist(), dim)


@composite("movedim.intlist")
def movedims(aten: Aten, self: Tensor, source: list[int], destination: list[int]) -> Any:
    if len(source) != len(destination):
        raise OpRuntimeError(f"cannot move the dimensions {source} to {destination}: their numbers differ")
    moved = dict(zip(wrap_dims(destination, self.ndim), wrap_dims(source, self.ndim), strict=True))
    others = (dim for dim in range(self.ndim) if dim not in moved.values())
    return aten.permute.default(self, [moved[dim] if dim in moved else next(others) for dim in range(self.ndim)])


@composite("movedim.int")
def movedim(aten: Aten, self: Tensor, source: int, destination: int) -> Any:
    return aten.movedim.intlist(self, [source], [destination])


@composite("numpy_T")
def reverse_dims(aten: Aten, self: Tensor) -> Any:
    return aten.permute.default(self, range(self.ndim)[::-1])


@composite("mT")
def transpose_matrices(aten: Aten, self: Tensor) -> Any:
    if self.ndim == 1:
        raise OpRuntimeError("mT transposes matrices, and this tensor has one dimension")
    return aten.transpose.int(self, -2, -1) if self.ndim else self


@composite("mH", "adjoint")
def adjoint(aten: Aten, self: Tensor) -> Any:
    return aten.conj.default(transpose_matrices(aten, self))


@composite("expand_as")
def expand_as(aten: Aten, self: Tensor, other: Tensor) -> Any:
    return aten.expand.default(self, other.shape)


@composite("broadcast_to")
def broadcast_to(aten: Aten, self: Tensor, size: list[int]) -> Any:
    return aten.expand.default(self, size)


@composite("broadcast_tensors")
def broadcast_tensors(aten: Aten, tensors: list[Tensor]) -> list[Tensor]:
    shape = broadcast_shapes(*(tensor.shape for tensor in tensors))
    return [tensor if tensor.shape == shape else aten.expand.default(tensor, shape) for tensor in tensors]


@composite("meshgrid", "meshgrid.indexing")
def meshgrid(aten: Aten, tensors: list[Tensor], indexing: str = "ij") -> list[Tensor]:
    if indexing not in ("ij", "xy"):
        raise OpRuntimeError(f"indexing must be 'ij' or 'xy', not {indexing!r}")
    if not tensors or any(tensor.ndim > 1 or tensor.dtype is not tensors[0].dtype for tensor in tensors):
        raise OpRuntimeError("meshgrid takes one or more vectors of the same dtype")
    dims = list(range(len(tensors)))
    if indexing == "xy":
        dims[:2] = dims[:2][::-1]
    shape = [tensors[dim].numel() for dim in dims]
    lines = ([shape[dim] if other == dim else 1 for other in range(len(dims))] for dim in dims)
    return [tensor.view(line).expand(shape) for tensor, line in zip(tensors, lines, strict=True)]


@composite("atleast_1d")
def atleast_1d(aten: Aten, self: Tensor) -> Any:
    return self if self.ndim else aten.reshape.default(self, [1])


@composite("atleast_2d")
def atleast_2d(aten: Aten, self: Tensor) -> Any:
    return self if self.ndim >= 2 else aten.unsqueeze.default(atleast_1d(aten, self), 0)


@composite("atleast_3d")
def atleast_3d(aten: Aten, self: Tensor) -> Any:
    return self if self.ndim >= 3 else aten.unsqueeze.default(atleast_2d(aten, self), -1)


@composite("atleast_1d.Sequence")
def each_atleast_1d(aten: Aten, tensors: list[Tensor]) -> list[Tensor]:
    return [atleast_1d(aten, tensor) for tensor in tensors]


@composite("atleast_2d.Sequence")
def each_atleast_2d(aten: Aten, tensors: list[Tensor]) -> list[Tensor]:
    return [atleast_2d(aten, tensor) for tensor in tensors]


@composite("atleast_3d.Sequence")
def each_atleast_3d(aten: Aten, tensors: list[Tensor]) -> list[Tensor]:
    return [atleast_3d(aten, tensor) for tensor in tensors]
