"""A window that slides over the last dimensions of an array: the geometry of convolution and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from opshell.core.errors import OpRuntimeError
from opshell.engines.embedded.tensor.dtypes import Array
from opshell.engines.embedded.tensor.geometry import Shape
from opshell.engines.embedded.tensor.storage import require_room


def per_dimension(name: str, values: Sequence[int], count: int, least: int) -> Shape:
    """A value for each dimension. A single number stands for all of them."""
    if len(values) not in (1, count):
        raise OpRuntimeError(f"{name} needs one number for each of {count} dimensions, not {list(values)}")
    if min(values) < least:
        raise OpRuntimeError(f"{name} must be at least {least}, not {list(values)}")
    return tuple(values) * (count // len(values))


class Slide(NamedTuple):
    """How a window moves along one dimension."""

    size: int
    stride: int
    padding: int
    dilation: int

    @property
    def reach(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def stops(self, length: int, ceil_mode: bool = False) -> int:
        """With `ceil_mode` the last window may hang over the end, if it starts within the input."""
        room = length + 2 * self.padding - self.reach
        stops = (room + (self.stride - 1) * ceil_mode) // self.stride + 1
        if ceil_mode and (stops - 1) * self.stride >= length + self.padding:
            stops -= 1
        if stops < 1:
            raise OpRuntimeError(
                f"a window that spans {self.reach} does not fit in {length} elements with a padding of {self.padding}"
            )
        return stops

    def covered(self, stops: int) -> int:
        return (stops - 1) * self.stride + self.reach

    def positions(self, stops: int) -> Array:
        """What each element of the window sees at each stop. Those in the padding are out of range."""
        require_room((self.size, stops), np.intp().itemsize)
        return np.add.outer(np.arange(self.size) * self.dilation, np.arange(stops) * self.stride - self.padding)


Window = tuple[Slide, ...]


def window_of(
    count: int, size: Sequence[int], stride: Sequence[int], padding: Sequence[int], dilation: Sequence[int]
) -> Window:
    sizes = per_dimension("the kernel size", size, count, least=1)
    strides = per_dimension("stride", stride, count, least=1)
    paddings = per_dimension("padding", padding, count, least=0)
    return tuple(map(Slide, sizes, strides, paddings, per_dimension("dilation", dilation, count, least=1)))


def stops_of(window: Window, shape: Shape, ceil_mode: bool = False) -> Shape:
    return tuple(slide.stops(length, ceil_mode) for slide, length in zip(window, shape[-len(window) :], strict=True))


def patches(array: Array, window: Window, stops: Shape) -> Array:
    """What the window sees, as `[..., *window sizes, *stops]`. It is a view, of a padded copy if need be."""
    if any(slide.padding for slide in window):
        padded, inside = _padded_zeros(array.shape, array, window, stops)
        inside[...] = array
        array = padded
    view = _sliding_view(array, window, stops)
    require_room(view.shape, view.itemsize)  # it is about to be reshaped, which copies
    return view


def overlaid(pieces: Array, window: Window, lengths: Shape) -> Array:
    """The transpose of `patches`: each patch is added where it came from."""
    count = len(window)
    stops = pieces.shape[-count:]
    padded, inside = _padded_zeros(pieces.shape[: -2 * count] + lengths, pieces, window, stops)
    places = _sliding_view(padded, window, stops)
    for offset in np.ndindex(*(slide.size for slide in window)):
        index = (..., *offset, *[slice(None)] * count)
        places[index] += pieces[index]
    return inside


def _padded_zeros(shape: Shape, model: Array, window: Window, stops: Shape) -> tuple[Array, Array]:
    """Room for every stop of the window, and the part of it that is not padding."""
    dims = list(zip(window, shape[-len(window) :], stops, strict=True))
    lengths = tuple(max(slide.padding + length, slide.covered(count)) for slide, length, count in dims)
    require_room(shape[: -len(window)] + lengths, model.itemsize)
    padded = np.zeros(shape[: -len(window)] + lengths, model.dtype)
    inside: Any = (..., *(slice(slide.padding, slide.padding + length) for slide, length, _ in dims))
    return padded, padded[inside]


def _sliding_view(array: Array, window: Window, stops: Shape) -> Array:
    leading = array.ndim - len(window)
    dims = list(zip(window, array.strides[leading:], strict=True))
    within = [slide.dilation * step for slide, step in dims]
    between = [slide.stride * step for slide, step in dims]
    shape = (*array.shape[:leading], *(slide.size for slide in window), *stops)
    return np.lib.stride_tricks.as_strided(array, shape, (*array.strides[:leading], *within, *between))
