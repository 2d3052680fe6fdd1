"""Max and average pooling, with sliding or adaptive windows. As in PyTorch, 1D is 2D with a height of 1."""

from __future__ import annotations

import functools
import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from opshell.core.errors import OpIndexError, OpRuntimeError
from opshell.engines.embedded.aten.checked import checked, require_ndim, require_shape, same_dtype, same_floating
from opshell.engines.embedded.aten.rules import Aten, composite
from opshell.engines.embedded.aten.taps import Taps, blended, spread
from opshell.engines.embedded.aten.windows import Window, per_dimension, stops_of, window_of
from opshell.engines.embedded.tensor.dtypes import Array
from opshell.engines.embedded.tensor.geometry import Shape
from opshell.engines.embedded.tensor.promotion import INT64
from opshell.engines.embedded.tensor.storage import blank, require_room
from opshell.engines.embedded.tensor.tensor import Tensor

Sizes = list[int]


class Pools(NamedTuple):
    """The windows along one dimension, one to a column: positions in the input, and which of them count."""

    positions: Array
    inside: Array


def _require_images(count: int, shape: Shape) -> None:
    require_ndim("the input", shape, count + 1, count + 2)
    if 0 in shape[-count:]:
        raise OpRuntimeError(f"an input of the shape {list(shape)} has nothing to pool")


def _window(count: int, size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes) -> Window:
    window = window_of(count, size, stride or size, padding, dilation)
    if any(slide.padding > slide.size // 2 for slide in window):
        raise OpRuntimeError(f"the padding {list(padding)} is more than half of the kernel size {list(size)}")
    return window


def _sliding_shape(self: Array, window: Window, ceil_mode: bool) -> Array:
    _require_images(len(window), self.shape)
    if not self.shape[-len(window) - 1]:
        raise OpRuntimeError(f"an input of the shape {list(self.shape)} has no channels")
    if self.dtype.kind in "bc":
        raise OpRuntimeError(f"it takes real numbers, not {self.dtype}")
    return blank(self.shape[: -len(window)] + stops_of(window, self.shape, ceil_mode), self.dtype)


def _sliding_pools(shape: Shape, window: Window, ceil_mode: bool) -> list[Pools]:
    pools = []
    for slide, length in zip(window, shape[-len(window) :], strict=True):
        positions = slide.positions(slide.stops(length, ceil_mode))
        pools.append(Pools(positions, (positions >= 0) & (positions < length)))
    return pools


def _adaptive_shape(count: int, self: Array, output_size: Sizes) -> Array:
    _require_images(count, self.shape)
    lengths = per_dimension("output_size", output_size, count, least=0)
    return blank(self.shape[:-count] + lengths, same_floating(self))


def _adaptive_pools(count: int, shape: Shape, output_size: Any) -> list[Pools]:
    pools = []
    for length, stops in zip(shape[-count:], per_dimension("output_size", output_size, count, least=0), strict=True):
        edges = np.arange(stops + 1) * length
        starts, ends = edges[:-1] // stops, -(-edges[1:] // stops)
        positions = np.add.outer(np.arange((ends - starts).max(initial=1)), starts)
        pools.append(Pools(positions, positions < ends))
    return pools


def _largest(self: Array, pools: list[Pools]) -> tuple[Array, Array]:
    """Each pool's first largest element, or as in PyTorch its last NaN, and that one's place in the flattened image."""
    count = len(pools)
    leading, lengths = self.shape[:-count], self.shape[-count:]
    sizes, stops = zip(*(positions.shape for positions, _ in pools), strict=True)
    require_room(leading + sizes + stops, INT64.itemsize)
    places, is_empty = np.zeros((), INT64), np.zeros((), bool)
    for dim, ((positions, inside), length) in enumerate(zip(pools, lengths, strict=True)):
        # Places outside repeat the nearest one inside, which changes neither the maximum nor its index.
        first, last = positions.min(0, where=inside, initial=length - 1), positions.max(0, where=inside, initial=0)
        shape = [1] * 2 * count
        shape[dim], shape[count + dim] = stops[dim], sizes[dim]
        places = places * length + np.clip(positions, first, last).T.reshape(shape)
        is_empty = is_empty | ~inside.any(0).reshape(shape[:count])
    places = places.reshape(math.prod(stops), math.prod(sizes))
    images = self.reshape(*leading, math.prod(lengths))
    seen = images.take(places, -1)
    chosen, is_nan = seen.argmax(-1), seen != seen
    if is_nan.any():
        chosen = np.where(is_nan.any(-1), places.shape[1] - 1 - is_nan[..., ::-1].argmax(-1), chosen)
    indices = places[np.arange(len(places)), chosen]
    largest = np.take_along_axis(images, indices, -1)
    if is_empty.any():
        largest[..., is_empty.ravel()] = -np.inf if self.dtype.kind == "f" else np.iinfo(self.dtype).min
    return largest, indices


def _with_indices(result: Array) -> tuple[Array, Array]:
    return result, blank(result.shape, INT64)


def _max_gradient_shape(count: int, grad: Array, self: Array, *rest: Any) -> Array:
    _require_images(count, self.shape)
    require_shape("the gradient", grad, self.shape[:-count] + rest[-1].shape[-count:])
    require_shape("indices", rest[-1], grad.shape)
    return blank(self.shape, same_floating(self, grad))


def _summing(pools: list[Pools]) -> list[Taps]:
    return [Taps(np.where(inside, positions, 0), inside) for positions, inside in pools]


def _areas(counts: list[Array], model: Array) -> Any:
    return functools.reduce(np.multiply.outer, counts).astype(model.dtype)


def _divisors(self: Array, window: Window, pools: list[Pools], include_padding: bool, override: int | None) -> Any:
    if override is not None:
        return override
    if not include_padding:
        return _areas([inside.sum(0) for _, inside in pools], self)
    dims = zip(pools, window, self.shape[-len(window) :], strict=True)
    return _areas([(pool.positions < length + slide.padding).sum(0) for pool, slide, length in dims], self)


def _average_shape(count: int, self: Array, size: Sizes, stride: Sizes, padding: Sizes, *options: Any) -> Array:
    ceil_mode, _, divisor = options
    if divisor == 0:
        raise OpRuntimeError("divisor_override cannot be 0")
    if self.dtype != INT64:
        same_floating(self)
    return _sliding_shape(self, _window(count, size, stride, padding, [1]), ceil_mode)


def _average_gradient_shape(count: int, grad: Array, self: Array, *options: Any) -> Array:
    require_shape("the gradient", grad, _average_shape(count, self, *options).shape)
    return blank(self.shape, same_dtype(self, grad))


def _adaptive_gradient_shape(count: int, grad: Array, self: Array) -> Array:
    require_shape("the gradient", grad, _adaptive_shape(count, self, list(grad.shape[-count:])).shape)
    return blank(self.shape, same_dtype(self, grad))


def _register_max_pools(count: int) -> None:
    def sliding_shapes(self: Array, *options: Any) -> Any:
        return _with_indices(_sliding_shape(self, _window(count, *options[:-1]), options[-1]))

    def adaptive_shapes(self: Array, output_size: Sizes) -> Any:
        return _with_indices(_adaptive_shape(count, self, output_size))

    @checked(f"max_pool{count}d_with_indices", shapes=sliding_shapes)
    def max_pool_with_indices(self: Array, *options: Any) -> Any:
        return _largest(self, _sliding_pools(self.shape, _window(count, *options[:-1]), ceil_mode=options[-1]))

    @checked(f"adaptive_max_pool{count}d", shapes=adaptive_shapes)
    def adaptive_max_pool(self: Array, output_size: Sizes) -> Any:
        return _largest(self, _adaptive_pools(count, self.shape, output_size))

    backward_ops = f"max_pool{count}d_with_indices_backward", f"adaptive_max_pool{count}d_backward"

    @checked(*backward_ops, shapes=partial(_max_gradient_shape, count))
    def max_pool_backward(grad: Array, self: Array, *rest: Any) -> Any:
        indices, area = rest[-1], math.prod(self.shape[-count:])
        if indices.size and not 0 <= indices.min() <= indices.max() < area:
            raise OpIndexError(f"a pool's indices must be from 0 to {area - 1}")
        image_starts = np.arange(0, self.size, area).reshape(self.shape[:-count] + (1,) * count)
        return np.bincount((image_starts + indices).ravel(), grad.ravel(), self.size)

    @composite(f"max_pool{count}d")
    def max_pool(aten: Aten, *arguments: Any) -> Any:
        return getattr(aten, f"max_pool{count}d_with_indices").default(*arguments)[0]


def _register_average_pools(count: int) -> None:
    def sliding(self: Array, size: Sizes, stride: Sizes, padding: Sizes, ceil_mode: bool, *counting: Any) -> Any:
        window = _window(count, size, stride, padding, [1])
        pools = _sliding_pools(self.shape, window, ceil_mode)
        return _summing(pools), _divisors(self, window, pools, *counting)

    def adaptive(self: Array, output_size: Any) -> Any:
        pools = _adaptive_pools(count, self.shape, output_size)
        return _summing(pools), _areas([inside.sum(0) for _, inside in pools], self)

    @checked(f"avg_pool{count}d", shapes=partial(_average_shape, count))
    def avg_pool(self: Array, *options: Any) -> Any:
        taps, divisors = sliding(self, *options)
        return blended(self, taps) / divisors

    @checked(f"avg_pool{count}d_backward", shapes=partial(_average_gradient_shape, count))
    def avg_pool_backward(grad: Array, self: Array, *options: Any) -> Any:
        taps, divisors = sliding(self, *options)
        return spread(grad / divisors, taps, self.shape)

    @checked(f"_adaptive_avg_pool{count}d", shapes=partial(_adaptive_shape, count))
    def adaptive_avg_pool(self: Array, output_size: Sizes) -> Any:
        taps, divisors = adaptive(self, output_size)
        return blended(self, taps) / divisors

    @checked(f"_adaptive_avg_pool{count}d_backward", shapes=partial(_adaptive_gradient_shape, count))
    def adaptive_avg_pool_backward(grad: Array, self: Array) -> Any:
        taps, divisors = adaptive(self, grad.shape[-count:])
        return spread(grad / divisors, taps, self.shape)

    @composite(f"adaptive_avg_pool{count}d")
    def adaptive_avg_pool_or_mean(aten: Aten, self: Tensor, output_size: Sizes) -> Any:
        if list(output_size) == [1] * count and self.ndim >= count:
            return aten.mean.dim(self, list(range(-1, -count - 1, -1)), True)
        return getattr(aten, f"_adaptive_avg_pool{count}d").default(self, output_size)


for _count in 2, 3:
    _register_max_pools(_count)
    _register_average_pools(_count)


def _as_images(self: Tensor) -> Any:
    _require_images(1, self.shape)
    return self.unsqueeze(-2)


def _with_height(name: str, width: Sizes, height: int = 1) -> Sizes:
    return [height, *per_dimension(name, width, 1, least=0)]


@composite("max_pool1d_with_indices")
def max_pool1d_with_indices(aten: Aten, self: Tensor, *options: Any) -> Any:
    size, stride, padding, dilation, ceil_mode = options
    in_2d = (
        _with_height("kernel_size", size),
        _with_height("stride", stride or size),
        _with_height("padding", padding, 0),
        _with_height("dilation", dilation),
    )
    pooled = aten.max_pool2d_with_indices.default(_as_images(self), *in_2d, ceil_mode)
    return tuple(result.squeeze(-2) for result in pooled)


@composite("max_pool1d")
def max_pool1d(aten: Aten, *arguments: Any) -> Any:
    return aten.max_pool1d_with_indices.default(*arguments)[0]


@composite("adaptive_max_pool1d")
def adaptive_max_pool1d(aten: Aten, self: Tensor, output_size: Sizes) -> Any:
    pooled = aten.adaptive_max_pool2d.default(_as_images(self), _with_height("output_size", output_size))
    return tuple(result.squeeze(-2) for result in pooled)


@composite("avg_pool1d")
def avg_pool1d(aten: Aten, self: Tensor, size: Sizes, stride: Sizes, padding: Sizes, *options: Any) -> Any:
    in_2d = (
        _with_height("kernel_size", size),
        _with_height("stride", stride or size),
        _with_height("padding", padding, 0),
    )
    return aten.avg_pool2d.default(_as_images(self), *in_2d, *options).squeeze(-2)


@composite("adaptive_avg_pool1d")
def adaptive_avg_pool1d(aten: Aten, self: Tensor, output_size: Sizes) -> Any:
    return aten.adaptive_avg_pool2d.default(_as_images(self), _with_height("output_size", output_size)).squeeze(-2)
