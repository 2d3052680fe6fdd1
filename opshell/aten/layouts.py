"""The strides of built-in kernels' results, on which the CPU and Meta must agree.

An elementwise result follows its operands' order in memory. Every other result is contiguous.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opshell.tensor.array_kernels import as_arrays, map_tensors, tensors_in
from opshell.tensor.dtypes import Array
from opshell.tensor.geometry import Shape, contiguous_strides, strides_in_order
from opshell.tensor.tensor import Tensor


def with_contiguous_results(function: Callable[..., Any]) -> Callable[..., Any]:
    def contiguous(result: Any) -> Any:
        if type(result) is np.ndarray:
            return result if result.flags.c_contiguous else result.copy()
        return type(result)(map(contiguous, result)) if type(result) in (tuple, list) else result

    return lambda *values: contiguous(function(*values))


def elementwise_strides(function: Callable[..., Any], values: Sequence[Any], shape: Shape) -> Shape:
    """What numpy would choose, found by running the kernel on small arrays that are laid out like the operands."""
    if all(tensor.is_contiguous() for tensor in tensors_in(values)):
        return contiguous_strides(shape)
    result = np.asarray(function(*as_arrays(map_tensors(_scale_model, list(values)))))
    return strides_in_order(shape, _outermost_first(result.strides))


def _outermost_first(stride: Sequence[int]) -> list[int]:
    return sorted(range(len(stride)), key=lambda dim: -stride[dim])


def _scale_model(tensor: Tensor) -> Array:
    shape, stride = [min(length, 2) for length in tensor.shape], tensor.stride()
    order = _outermost_first(stride)
    memory = np.ones([shape[dim] if stride[dim] else 1 for dim in order], tensor._array.dtype)
    return np.broadcast_to(memory.transpose(np.argsort(order)), shape)
