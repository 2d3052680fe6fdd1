"""Arithmetic on sizes and strides. Strides count elements, as in PyTorch, not bytes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from opshell.core.errors import OpIndexError, OpRuntimeError
from opshell.core.strides import span as span
from opshell.core.strides import strides_in_order as strides_in_order
from opshell.core.wording import listed
from opshell.engines.embedded.tensor.dtypes import MemoryFormat, channels_last, channels_last_3d

Shape = tuple[int, ...]


class Size(tuple[int, ...]):
    """A tensor's shape: a tuple that can also count its elements."""

    __slots__ = ()

    def numel(self) -> int:
        return math.prod(self)

    def __getitem__(self, index: Any) -> Any:
        item = tuple.__getitem__(self, index)
        return Size(item) if type(item) is tuple else item

    def __add__(self, other: Any) -> Size:
        return Size(tuple.__add__(self, other))

    def __radd__(self, other: tuple[int, ...]) -> Size:
        return Size(other + tuple(self))


class Placement(NamedTuple):
    """Where a tensor's elements lie in its storage: the arguments of `as_strided`."""

    size: Shape
    stride: Shape
    offset: int

    def may_overlap(self) -> bool:
        """Whether two elements might share a place."""
        reach = 0
        for step, length in sorted(zip(self.stride, self.size, strict=True)):
            if length > 1 and step <= reach:
                return True
            reach += (length - 1) * step
        return False


def wrap_dim(dim: int, ndim: int) -> int:
    """A dimension counted from the front. A zero-dimensional tensor takes 0 and -1."""
    count = ndim or 1
    if not -count <= dim < count:
        raise OpIndexError(f"dimension {dim} is out of range: it must be from {-count} to {count - 1}")
    return dim % count


def wrap_dims(dims: Iterable[int], ndim: int) -> Shape:
    wrapped = tuple(wrap_dim(dim, ndim) for dim in dims)
    if len(set(wrapped)) < len(wrapped):
        raise OpRuntimeError(f"a dimension is repeated in {list(wrapped)}")
    return wrapped


def broadcast_shapes(*shapes: Sequence[int]) -> Shape:
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for dim, size in enumerate(shape, len(result) - len(shape)):
            if result[dim] == 1:
                result[dim] = size
            elif size not in (1, result[dim]):
                raise OpRuntimeError(
                    f"the shapes {listed(map(list, shapes))} do not broadcast: "
                    f"{result[dim]} meets {size} in dimension {dim}"
                )
    return tuple(result)


def contiguous_strides(size: Sequence[int], memory_format: MemoryFormat | None = None) -> Shape:
    if memory_format not in (channels_last, channels_last_3d):
        return strides_in_order(size, range(len(size)))
    rank = 4 if memory_format == channels_last else 5
    if len(size) != rank:
        raise OpRuntimeError(f"{memory_format} needs a tensor of {rank} dimensions, not {len(size)}")
    return strides_in_order(size, (0, *range(2, rank), 1))


def dense_strides_like(size: Sequence[int], stride: Sequence[int]) -> Shape:
    """Strides without gaps or overlap that keep the order of these. Broadcast dimensions stay where they are."""
    ordered = [dim for dim in range(len(size)) if stride[dim]]
    by_stride = iter(sorted(ordered, key=lambda dim: (-stride[dim], -size[dim])))
    return strides_in_order(size, [next(by_stride) if stride[dim] else dim for dim in range(len(size))])


def same_layout(size: Sequence[int], first: Sequence[int], second: Sequence[int]) -> bool:
    """The strides of an empty tensor, and of a dimension of size 1, do not count."""
    return 0 in size or all(length == 1 or a == b for length, a, b in zip(size, first, second, strict=True))


def infer_size(size: Sequence[int], numel: int) -> Shape:
    """The size with its -1 worked out."""
    known = math.prod(length for length in size if length != -1)
    unknown = list(size).count(-1)
    if unknown > 1 or min(size, default=0) < -1:
        raise OpRuntimeError(f"{list(size)} is no shape: one dimension may be -1, and no other negative")
    if (not known or numel % known) if unknown else known != numel:
        raise OpRuntimeError(f"the shape {list(size)} does not fit a tensor of {numel} elements")
    return tuple(numel // known if length == -1 else length for length in size)


def view_strides(size: Sequence[int], stride: Sequence[int], new_size: Sequence[int]) -> Shape | None:
    """The strides that show the same elements in another shape, or None if only a copy can."""
    if 0 in size:
        return tuple(stride) if tuple(size) == tuple(new_size) else contiguous_strides(new_size)
    runs: list[list[int]] = []  # evenly spaced stretches of memory as [length, step], innermost first
    for length, step in zip(reversed(size), reversed(stride), strict=True):
        if runs and (length == 1 or step == runs[-1][0] * runs[-1][1]):
            runs[-1][0] *= length
        else:
            runs.append([length, step])
    left, step = runs.pop(0) if runs else (1, 1)
    strides = []
    for length in reversed(new_size):
        while left == 1 and length != 1:
            left, step = runs.pop(0)
        if left % length:
            return None
        strides.append(step)
        left, step = left // length, step * length
    return tuple(reversed(strides))
