"""`@reduction`: a kernel that collapses dimensions, with its shape rule."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opshell.core.errors import OpIndexError, OpRuntimeError
from opshell.engines.embedded.aten.rules import Function, kernel
from opshell.engines.embedded.tensor.dtypes import Array
from opshell.engines.embedded.tensor.geometry import Shape, wrap_dims
from opshell.engines.embedded.tensor.storage import blank

Dims = int | Sequence[int] | None


def reduction(*names: str) -> Callable[[Function], Function]:
    """The shape rule reads the kernel's parameters `dim` and `keepdim`. Without them, everything is reduced."""

    def add(function: Function) -> Function:
        def shape_rule(self: Array, *rest: Any) -> Any:
            named = dict(zip(function.__code__.co_varnames[1:], rest, strict=False))
            shape = reduced_shape(self.shape, named.get("dim"), named.get("keepdim", False))
            one_element = np.ones([min(length, 1) for length in self.shape], self.dtype)
            results = function(one_element, *rest)  # for the dtypes, and the refusals
            if isinstance(results, tuple):
                return tuple(blank(shape, result.dtype) for result in results)
            return blank(shape, results.dtype)

        return kernel(*names, meta=shape_rule)(function)

    return add


def axes_of(shape: Sequence[int], dim: Dims) -> Shape:
    """The dimensions to reduce. None and the empty list mean all; a zero-dimensional tensor has none."""
    dims = [dim] if isinstance(dim, int) else dim
    if not dims:
        return tuple(range(len(shape)))
    wrapped = wrap_dims(dims, len(shape))
    return wrapped if shape else ()


def reduced_shape(shape: Sequence[int], dim: Dims, keepdim: bool) -> Shape:
    axes = axes_of(shape, dim)
    return tuple(1 if axis in axes else length for axis, length in enumerate(shape) if keepdim or axis not in axes)


def count_of(shape: Sequence[int], dim: Dims) -> int:
    """How many elements go into each result."""
    return math.prod(shape[axis] for axis in axes_of(shape, dim))


def nonempty_axes(array: Array, dim: Dims) -> Shape:
    """For a reduction that has no answer for no elements, such as the largest."""
    if not count_of(array.shape, dim):
        error = OpRuntimeError if dim in (None, []) else OpIndexError
        raise error(f"there are no elements to choose from in a tensor of the shape {list(array.shape)}")
    return axes_of(array.shape, dim)
