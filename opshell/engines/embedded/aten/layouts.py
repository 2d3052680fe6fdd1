"""The strides of built-in kernels' results, on which the CPU and Meta must agree.

An elementwise result follows its operands' order in memory. An image's stays channels-last if it was, and every
other result is contiguous.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opshell.core.op_names import op_name
from opshell.engines.embedded.tensor.array_kernels import as_arrays, map_tensors, tensors_in
from opshell.engines.embedded.tensor.dtypes import Array, channels_last
from opshell.engines.embedded.tensor.geometry import Shape, contiguous_strides, strides_in_order
from opshell.engines.embedded.tensor.tensor import Tensor

_CHANNELS_LAST = (0, 2, 3, 1)
_FOR_IMAGES = """convolution_overrideable max_pool2d_with_indices avg_pool2d _adaptive_avg_pool2d adaptive_max_pool2d
    native_batch_norm _native_batch_norm_legit_no_training upsample_nearest2d upsample_bilinear2d"""


def with_contiguous_results(function: Callable[..., Any]) -> Callable[..., Any]:
    def contiguous(result: Any) -> Any:
        if type(result) is np.ndarray:
            return result if result.flags.c_contiguous else result.copy()
        return type(result)(map(contiguous, result)) if type(result) in (tuple, list) else result

    return lambda *values: contiguous(function(*values))


def follows_channels(name: str) -> bool:
    return op_name(name).name in _FOR_IMAGES.split()


def image_strides(shape: Shape, images: Sequence[Any]) -> Shape:
    """Channels-last if one of these arrays is so, and is not also contiguous."""
    for image in images:
        is_scattered = not _is_contiguous(image) and image.ndim == len(shape) == 4
        if is_scattered and image.transpose(_CHANNELS_LAST).flags.c_contiguous:
            return strides_in_order(shape, _CHANNELS_LAST)
    return contiguous_strides(shape)


def with_image_results(function: Callable[..., Any]) -> Callable[..., Any]:
    def laid_out(result: Any, images: Sequence[Any]) -> Any:
        if type(result) is not np.ndarray:
            return tuple(laid_out(each, images) for each in result) if type(result) is tuple else result
        if image_strides(result.shape, images) == contiguous_strides(result.shape):
            return result
        return result.transpose(_CHANNELS_LAST).copy().transpose(0, 3, 1, 2)

    def kernel(*values: Any) -> Any:
        result = function(*values)
        return result if all(map(_is_contiguous, values[:2])) else laid_out(result, values[:2])

    return kernel


def _is_contiguous(value: Any) -> bool:
    return type(value) is not np.ndarray or value.flags.c_contiguous


def meta_image_strides(values: Sequence[Any], shape: Shape) -> Shape:
    images = [value for value in values[:2] if isinstance(value, Tensor) and not value.is_contiguous()]
    keeps = len(shape) == 4 and any(image.is_contiguous(channels_last) for image in images)
    return contiguous_strides(shape, channels_last if keeps else None)


def elementwise_strides(function: Callable[..., Any], values: Sequence[Any], shape: Shape) -> Shape:
    """What numpy would choose, found by running the kernel on small arrays that are laid out like the operands."""
    if all(tensor.is_contiguous() for tensor in tensors_in(values)):
        return contiguous_strides(shape)
    result = np.asarray(function(*as_arrays(map_tensors(_small_array_like, list(values)))))
    return strides_in_order(shape, _outermost_first(result.strides))


def _outermost_first(stride: Sequence[int]) -> list[int]:
    return sorted(range(len(stride)), key=lambda dim: -stride[dim])


def _small_array_like(tensor: Tensor) -> Array:
    shape, stride = [min(length, 2) for length in tensor.shape], tensor.stride()
    order = _outermost_first(stride)
    memory = np.ones([shape[dim] if stride[dim] else 1 for dim in order], tensor._array.dtype)
    return np.broadcast_to(memory.transpose(np.argsort(order)), shape)
