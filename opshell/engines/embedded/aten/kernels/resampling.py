"""Resizing images, by the nearest element or by linear interpolation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opshell.core.errors import OpRuntimeError
from opshell.engines.embedded.aten.checked import checked, require_ndim, require_shape, same_floating
from opshell.engines.embedded.aten.rules import Aten, composite
from opshell.engines.embedded.aten.taps import Taps, blended, spread
from opshell.engines.embedded.tensor.dtypes import Array, NumpyType
from opshell.engines.embedded.tensor.storage import blank
from opshell.engines.embedded.tensor.tensor import Tensor

Sizes = Sequence[int]


def _step(length: int, new_length: int, scale: float | None) -> float:
    return 1 / scale if scale is not None and scale > 0 else length / new_length


def _nearest(dtype: NumpyType, length: int, new_length: int, scale: float | None) -> Taps:
    # PyTorch finds positions in float32, and its rounding decides which element is nearest.
    positions = np.arange(new_length, dtype=np.float32) * np.float32(_step(length, new_length, scale))
    return Taps(np.minimum(positions.astype(np.intp), length - 1))


def _nearest_in_2d(dtype: NumpyType, length: int, new_length: int, scale: float | None) -> Taps:
    """Here PyTorch disregards a scale that happens to keep or double a length."""
    return _nearest(dtype, length, new_length, None if new_length in (length, 2 * length) else scale)


def _linear(dtype: NumpyType, length: int, new_length: int, align_corners: bool, scale: float | None) -> Taps:
    if new_length == length:
        return Taps(np.arange(length))
    places = np.arange(new_length, dtype=dtype)
    if align_corners:
        sources = places * ((length - 1) / max(new_length - 1, 1))
    else:
        sources = np.maximum((places + 0.5) * _step(length, new_length, scale) - 0.5, 0)
    below = np.minimum(sources.astype(np.intp), length - 1)
    fraction = np.clip(sources - below, 0, 1)
    return Taps(np.stack([below, np.minimum(below + 1, length - 1)]), np.stack([1 - fraction, fraction]))


def _resized_shape(count: int, shape: Sizes, output_size: Sizes) -> tuple[int, ...]:
    require_ndim("the input", shape, count + 2)
    if len(output_size) != count or min(*shape[2:], *output_size) < 1:
        raise OpRuntimeError(f"an image of {list(shape[2:])} cannot be resized to {list(output_size)}")
    return (*shape[:2], *output_size)


def _register(name: str, count: int, make_taps: Callable[..., Taps]) -> None:
    def taps(dtype: NumpyType, shape: Sizes, output_size: Sizes, options: Sequence[Any]) -> list[Taps]:
        shared, scales = options[:-count], options[-count:]
        dims = zip(shape[2:], output_size, scales, strict=True)
        return [make_taps(dtype, length, new_length, *shared, scale) for length, new_length, scale in dims]

    def shape(self: Array, output_size: Sizes, *options: Any) -> Array:
        copies_bytes = make_taps is not _linear and self.dtype == np.uint8
        dtype = self.dtype if copies_bytes else same_floating(self)
        return blank(_resized_shape(count, self.shape, output_size), dtype)

    def gradient_shape(grad: Array, output_size: Sizes, input_size: Sizes, *options: Any) -> Array:
        require_shape("the gradient", grad, _resized_shape(count, input_size, output_size))
        return blank(input_size, same_floating(grad))

    @checked(name, shapes=shape)
    def upsample(self: Array, output_size: Sizes, *options: Any) -> Any:
        return blended(self, taps(self.dtype, self.shape, output_size, options))

    @checked(f"{name}_backward", shapes=gradient_shape)
    def upsample_backward(grad: Array, output_size: Sizes, input_size: Sizes, *options: Any) -> Any:
        return spread(grad, taps(grad.dtype, input_size, output_size, options), input_size)

    @composite(f"{name}.vec")
    def upsample_by_size_or_scale(aten: Aten, input: Tensor, output_size: Sizes | None, *options: Any) -> Any:
        *shared, scales = options
        require_ndim(f"{name}'s input", input.shape, count + 2)
        if (output_size is None) == (scales is None) or len(output_size or scales or ()) != count:
            raise OpRuntimeError(f"{name} takes either output_size or scale_factors, with {count} numbers")
        if output_size is None:
            if not np.isfinite(scales).all():
                raise OpRuntimeError(f"an image cannot be scaled by {list(scales)}")
            output_size = [int(length * scale) for length, scale in zip(input.shape[2:], scales, strict=True)]
        return getattr(aten, name).default(input, output_size, *shared, *(scales or [None] * count))


for _count, _linear_name in enumerate(("linear", "bilinear", "trilinear"), 1):
    _register(f"upsample_nearest{_count}d", _count, _nearest_in_2d if _count == 2 else _nearest)
    _register(f"upsample_{_linear_name}{_count}d", _count, _linear)
