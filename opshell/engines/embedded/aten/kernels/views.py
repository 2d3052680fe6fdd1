"""Ops that show the same memory with other sizes and strides. They work on every device from the start."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from opshell.core.errors import OpIndexError, OpRuntimeError
from opshell.engines.embedded.aten.rules import primitive
from opshell.engines.embedded.tensor.dtypes import DType
from opshell.engines.embedded.tensor.geometry import infer_size, view_strides, wrap_dim, wrap_dims
from opshell.engines.embedded.tensor.runtime import Runtime
from opshell.engines.embedded.tensor.tensor import Tensor


def _with_dims(self: Tensor, dims: Sequence[int], offset: int | None = None) -> Tensor:
    size, stride = self.shape, self.stride()
    return self._view([size[dim] for dim in dims], [stride[dim] for dim in dims], offset)


@primitive("as_strided")
def as_strided(runtime: Runtime, self: Tensor, size: list[int], stride: list[int], offset: int | None = None) -> Tensor:
    if len(size) != len(stride):
        raise OpRuntimeError(f"the size {size} and the strides {stride} differ in length")
    return self._view(size, stride, offset)


primitive("_reshape_alias")(as_strided)


@primitive("alias", "detach")
def alias(runtime: Runtime, self: Tensor) -> Tensor:
    return self._view(self.shape, self.stride())


@primitive("view", "_unsafe_view")
def view(runtime: Runtime, self: Tensor, size: list[int]) -> Tensor:
    shape = infer_size(size, self.numel())
    stride = view_strides(self.shape, self.stride(), shape)
    if stride is None:
        message = f"a tensor of size {list(self.shape)} and strides {list(self.stride())} has no view of {list(shape)}"
        raise OpRuntimeError(message, hint="reshape() copies where it must")
    return self._view(shape, stride)


@primitive("view.dtype")
def view_as_dtype(runtime: Runtime, self: Tensor, dtype: DType) -> Tensor:
    old, new = self.itemsize, dtype.itemsize
    if old == new:
        return self._view(self.shape, self.stride(), dtype=dtype.dtype)
    in_bytes = [count * old for count in (self.storage_offset(), *self.shape[-1:], *self.stride()[:-1])]
    if self.stride()[-1:] != (1,) or any(count % new for count in in_bytes):
        raise OpRuntimeError(f"the last dimension of this {self.dtype} tensor does not divide into elements of {dtype}")
    offset, last, *outer = (count // new for count in in_bytes)
    return self._view([*self.shape[:-1], last], [*outer, 1], offset, dtype.dtype)


@primitive("permute")
def permute(runtime: Runtime, self: Tensor, dims: list[int]) -> Tensor:
    if len(dims) != self.ndim:
        raise OpRuntimeError(f"{dims} is no order of {self.ndim} dimensions")
    return _with_dims(self, wrap_dims(dims, self.ndim))


@primitive("transpose.int")
def transpose(runtime: Runtime, self: Tensor, dim0: int, dim1: int) -> Tensor:
    first, second = wrap_dim(dim0, self.ndim), wrap_dim(dim1, self.ndim)
    return _with_dims(self, [{first: second, second: first}.get(dim, dim) for dim in range(self.ndim)])


@primitive("t")
def t(runtime: Runtime, self: Tensor) -> Tensor:
    if self.ndim > 2:
        raise OpRuntimeError(f"t() takes at most 2 dimensions, not {self.ndim}", hint="use transpose()")
    return _with_dims(self, range(self.ndim)[::-1])


@primitive("expand")
def expand(runtime: Runtime, self: Tensor, size: list[int], implicit: bool) -> Tensor:
    added = len(size) - self.ndim
    old_size, old_stride = (1,) * added + self.shape, (0,) * added + self.stride()
    new_size = [
        old if new == -1 and dim >= added else new for dim, (old, new) in enumerate(zip(old_size, size, strict=False))
    ]
    if added < 0 or any(new < 0 or old not in (1, new) for old, new in zip(old_size, new_size, strict=True)):
        raise OpRuntimeError(f"a tensor of the shape {list(self.shape)} cannot be expanded to {size}")
    stride = [step if old == new else 0 for old, new, step in zip(old_size, new_size, old_stride, strict=True)]
    return self._view(new_size, stride)


@primitive("squeeze")
def squeeze(runtime: Runtime, self: Tensor) -> Tensor:
    return squeeze_dims(runtime, self, range(self.ndim))


@primitive("squeeze.dim")
def squeeze_dim(runtime: Runtime, self: Tensor, dim: int) -> Tensor:
    return squeeze_dims(runtime, self, [dim])


@primitive("squeeze.dims")
def squeeze_dims(runtime: Runtime, self: Tensor, dims: Sequence[int]) -> Tensor:
    chosen = wrap_dims(dims, self.ndim)
    return _with_dims(self, [dim for dim, length in enumerate(self.shape) if length != 1 or dim not in chosen])


@primitive("unsqueeze")
def unsqueeze(runtime: Runtime, self: Tensor, dim: int) -> Tensor:
    dim = wrap_dim(dim, self.ndim + 1)
    size, stride = self.shape, self.stride()
    step = size[dim] * stride[dim] if dim < self.ndim else 1
    return self._view((*size[:dim], 1, *size[dim:]), (*stride[:dim], step, *stride[dim:]))


def _existing_dim(self: Tensor, dim: int) -> int:
    if not self.ndim:
        raise OpIndexError("a zero-dimensional tensor has no dimension to index", hint="item() gives its value")
    return wrap_dim(dim, self.ndim)


@primitive("select.int")
def select(runtime: Runtime, self: Tensor, dim: int, index: int) -> Tensor:
    dim = _existing_dim(self, dim)
    length = self.shape[dim]
    if not -length <= index < length:
        raise OpIndexError(f"index {index} is out of range for dimension {dim}, whose size is {length}")
    others = [other for other in range(self.ndim) if other != dim]
    return _with_dims(self, others, self.storage_offset() + index % length * self.stride(dim))


@primitive("slice.Tensor")
def slice_(runtime: Runtime, self: Tensor, dim: int, start: int | None, end: int | None, step: int = 1) -> Tensor:
    dim = _existing_dim(self, dim)
    if step <= 0:
        raise OpRuntimeError(f"a slice's step must be positive, not {step}")
    taken = range(self.shape[dim])[start:end:step]
    size, stride = list(self.shape), list(self.stride())
    offset = self.storage_offset() + taken.start * stride[dim]
    size[dim], stride[dim] = len(taken), stride[dim] * step
    return self._view(size, stride, offset)


@primitive("unbind.int")
def unbind(runtime: Runtime, self: Tensor, dim: int) -> list[Tensor]:
    return [select(runtime, self, dim, index) for index in range(self.shape[_existing_dim(self, dim)])]


@primitive("split.Tensor")
def split(runtime: Runtime, self: Tensor, split_size: int, dim: int) -> list[Tensor]:
    length = self.shape[_existing_dim(self, dim)]
    if split_size < 0 or (length and not split_size):
        raise OpRuntimeError(f"{length} elements cannot be split into parts of {split_size}")
    starts = range(0, length, split_size) if length else [0]
    return [slice_(runtime, self, dim, start, start + split_size) for start in starts]


@primitive("split_with_sizes")
def split_with_sizes(runtime: Runtime, self: Tensor, sizes: list[int], dim: int) -> list[Tensor]:
    length = self.shape[_existing_dim(self, dim)]
    if sum(sizes) != length or min(sizes, default=0) < 0:
        raise OpRuntimeError(f"{length} elements cannot be split into parts of {sizes}")
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [slice_(runtime, self, dim, start, end) for start, end in bounds]


@primitive("diagonal")
def diagonal(runtime: Runtime, self: Tensor, offset: int, dim1: int, dim2: int) -> Tensor:
    rows, columns = wrap_dims((dim1, dim2), self.ndim)
    size, stride = self.shape, self.stride()
    first_row, first_column = max(-offset, 0), max(offset, 0)
    length = max(min(size[rows] - first_row, size[columns] - first_column), 0)
    start = first_row * stride[rows] + first_column * stride[columns] if length else 0
    others = [dim for dim in range(self.ndim) if dim not in (rows, columns)]
    return self._view(
        [*(size[dim] for dim in others), length],
        [*(stride[dim] for dim in others), stride[rows] + stride[columns]],
        self.storage_offset() + start,
    )


@primitive("unfold")
def unfold(runtime: Runtime, self: Tensor, dimension: int, window: int, step: int) -> Tensor:
    dim = wrap_dim(dimension, self.ndim)
    length = self.size(dim)
    if not 0 <= window <= length or step <= 0:
        raise OpRuntimeError(f"cannot take windows of {window}, {step} apart, from {length} elements")
    size, stride = [*self.shape, window], [*self.stride(), self.stride(dim)]
    if self.ndim:
        size[dim], stride[dim] = (length - window) // step + 1, stride[dim] * step
    return self._view(size, stride)


def _in_place(name: str, make_view: Callable[..., Tensor]) -> None:
    @primitive(name)
    def become_view(runtime: Runtime, self: Tensor, *rest: Any) -> Tensor:
        new = make_view(runtime, self, *rest)
        return self._place(new.untyped_storage(), new.shape, new.stride(), new.storage_offset())


_in_place("as_strided_", as_strided)
_in_place("squeeze_", squeeze)
_in_place("squeeze_.dim", squeeze_dim)
_in_place("squeeze_.dims", squeeze_dims)
_in_place("t_", t)
_in_place("transpose_", transpose)
_in_place("unsqueeze_", unsqueeze)
