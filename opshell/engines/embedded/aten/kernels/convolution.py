"""Convolution, as a matrix product over the input's patches.

As on PyTorch's out-of-tree devices, every form ends in `convolution_overrideable` or its backward op.
"""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from opshell.core.errors import OpRuntimeError
from opshell.engines.embedded.aten.checked import checked, like, require_ndim, require_shape, same_dtype
from opshell.engines.embedded.aten.rules import Aten, composite
from opshell.engines.embedded.aten.windows import Window, overlaid, patches, per_dimension, stops_of, window_of
from opshell.engines.embedded.tensor.dtypes import Array
from opshell.engines.embedded.tensor.geometry import Shape
from opshell.engines.embedded.tensor.storage import blank, require_room
from opshell.engines.embedded.tensor.tensor import Tensor

Sizes = list[int]


def _window(weight: Array, stride: Sizes, padding: Sizes, dilation: Sizes) -> Window:
    return window_of(weight.ndim - 2, weight.shape[2:], stride, padding, dilation)


def _shape(input: Array, weight: Array, bias: Array | None, *options: Any) -> Array:
    stride, padding, dilation, transposed, output_padding, groups = options
    require_ndim("the weight", weight.shape, 3, 4, 5)
    require_ndim(f"for a weight of {list(weight.shape)}, the input", input.shape, weight.ndim)
    if groups < 1 or len(weight) % groups or not len(weight):
        raise OpRuntimeError(f"a weight of the shape {list(weight.shape)} cannot be divided into {groups} groups")
    channels = weight.shape[1] * groups, len(weight)
    channels_in, channels_out = channels[::-1] if transposed else channels
    if input.shape[1] != channels_in:
        raise OpRuntimeError(
            f"the input has {input.shape[1]} channels, "
            f"but a weight of the shape {list(weight.shape)} with groups={groups} takes {channels_in}"
        )
    require_shape("bias", bias, [channels_out])
    if input.dtype.kind == "b":
        raise OpRuntimeError("bool tensors cannot be convolved", hint="convert with .float()")
    window = _window(weight, stride, padding, dilation)
    lengths = _transposed_lengths(window, input.shape, output_padding) if transposed else stops_of(window, input.shape)
    return blank((len(input), channels_out, *lengths), same_dtype(input, weight, bias))


def _transposed_lengths(window: Window, shape: Shape, output_padding: Sizes) -> Shape:
    extras = per_dimension("output_padding", output_padding, len(window), least=0)
    dims = list(zip(window, shape[2:], extras, strict=True))
    if any(extra >= max(slide.stride, slide.dilation) for slide, _, extra in dims):
        raise OpRuntimeError(f"output_padding {list(extras)} must be smaller than either the stride or the dilation")
    lengths = tuple(slide.covered(length) - 2 * slide.padding + extra for slide, length, extra in dims)
    if min(lengths) < 1:
        raise OpRuntimeError(f"the padding leaves nothing of the result: its size would be {list(lengths)}")
    return lengths


def _grouped(images: Array, groups: int, count: int) -> Array:
    """Matrices `[batch, group, features, places]`, where the last `count` dimensions are the places."""
    features = math.prod(images.shape[1:-count]) // groups
    return images.reshape(len(images), groups, features, math.prod(images.shape[-count:]))


def _filters(weight: Array, groups: int) -> Array:
    return weight.reshape(groups, len(weight) // groups, math.prod(weight.shape[1:]))


def _convolved(images: Array, weight: Array, window: Window, groups: int, stops: Shape) -> Array:
    result: Array = _filters(weight, groups) @ _grouped(patches(images, window, stops), groups, len(window))
    return result.reshape(len(images), len(weight), *stops)


def _convolved_back(responses: Array, weight: Array, window: Window, groups: int, lengths: Shape) -> Array:
    """The transpose of `_convolved`, as a function of its images."""
    shape = (len(responses), weight.shape[1] * groups, *weight.shape[2:], *responses.shape[2:])
    require_room(shape, responses.itemsize)
    pieces = _filters(weight, groups).swapaxes(1, 2) @ _grouped(responses, groups, len(window))
    return overlaid(pieces.reshape(shape), window, lengths)


def _weight_gradient(images: Array, responses: Array, window: Window, groups: int) -> Any:
    columns = _grouped(patches(images, window, responses.shape[2:]), groups, len(window))
    return (_grouped(responses, groups, len(window)) @ columns.swapaxes(2, 3)).sum(0)


@checked("convolution_overrideable", shapes=_shape)
def convolution_overrideable(input: Array, weight: Array, bias: Array | None, *options: Any) -> Any:
    stride, padding, dilation, transposed, output_padding, groups = options
    window = _window(weight, stride, padding, dilation)
    if transposed:
        lengths = _transposed_lengths(window, input.shape, output_padding)
        result = _convolved_back(input, weight, window, groups, lengths)
    else:
        result = _convolved(input, weight, window, groups, stops_of(window, input.shape))
    return result if bias is None else result + bias.reshape((-1,) + (1,) * len(window))


def _gradient_shapes(grad: Array, input: Array, weight: Array, *options: Any) -> Any:
    require_shape("the gradient", grad, _shape(input, weight, None, *options[:-1]).shape)
    bias = blank(grad.shape[1:2], same_dtype(grad, input))
    return tuple(map(like, (input, weight, bias), options[-1]))


@checked("convolution_backward_overrideable", shapes=_gradient_shapes)
def convolution_backward_overrideable(grad: Array, input: Array, weight: Array, *options: Any) -> Any:
    stride, padding, dilation, transposed, _, groups, wanted = options
    window = _window(weight, stride, padding, dilation)
    backwards = _convolved if transposed else _convolved_back
    images, responses = (grad, input.conj()) if transposed else (input.conj(), grad)
    return (
        backwards(grad, weight.conj(), window, groups, input.shape[2:]) if wanted[0] else None,
        _weight_gradient(images, responses, window, groups) if wanted[1] else None,
        grad.sum((0, *range(2, grad.ndim))) if wanted[2] else None,
    )


def _options_for(weight: Tensor, *options: Any) -> list[Any]:
    """The options as a backend gets them: one number for each dimension, and 1D as 2D with a height of 1."""
    stride, padding, dilation, transposed, output_padding, groups = options

    def spelled_out(name: str, values: Sizes, neutral: int) -> Sizes:
        return [neutral] * (weight.ndim == 3) + list(per_dimension(name, values, weight.ndim - 2, least=neutral))

    steps = spelled_out("stride", stride, 1), spelled_out("padding", padding, 0), spelled_out("dilation", dilation, 1)
    return [*steps, transposed, spelled_out("output_padding", output_padding or [0], 0), groups]


@composite("convolution")
def convolution(aten: Aten, *arguments: Any) -> Any:
    return aten._convolution.default(*arguments, False, False, True, True)


@composite("_convolution")
def choose_backend(aten: Aten, input: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any) -> Any:
    if weight.ndim not in (4, 5):  # so that a complaint names the caller's shapes, and not those made below
        _shape(input._array, weight._array, None, *rest[:6])
    options = _options_for(weight, *rest[:6])
    if weight.ndim == 3:
        return aten.convolution_overrideable.default(input.unsqueeze(2), weight.unsqueeze(2), bias, *options).squeeze(2)
    return aten.convolution_overrideable.default(input, weight, bias, *options)


@composite("convolution_backward")
def convolution_backward(aten: Aten, grad: Tensor, input: Tensor, weight: Tensor, bias_sizes: Any, *rest: Any) -> Any:
    require_ndim("the weight", weight.shape, 3, 4, 5)
    backward, options = aten.convolution_backward_overrideable.default, _options_for(weight, *rest[:-1])
    if weight.ndim > 3:
        return backward(grad, input, weight, *options, rest[-1])
    *with_height, of_bias = backward(grad.unsqueeze(2), input.unsqueeze(2), weight.unsqueeze(2), *options, rest[-1])
    return *(None if gradient is None else gradient.squeeze(2) for gradient in with_height), of_bias


def _with_any_batch(count: int, aten: Aten, input: Tensor, weight: Tensor, *rest: Any) -> Any:
    require_ndim(f"the input of a {count}D convolution", input.shape, count + 1, count + 2)
    require_ndim(f"the weight of a {count}D convolution", weight.shape, count + 2)
    if input.ndim == weight.ndim:
        return aten.convolution.default(input, weight, *rest)
    return aten.convolution.default(input.unsqueeze(0), weight, *rest).squeeze(0)


def _register(count: int) -> None:
    convolve = partial(_with_any_batch, count)

    @composite(f"conv{count}d")
    def conv(aten: Aten, input: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Any:
        stride, padding, dilation, groups = options
        return convolve(aten, input, weight, bias, stride, padding, dilation, False, [0] * count, groups)

    @composite(f"conv{count}d.padding")
    def conv_with_named_padding(aten: Aten, input: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Any:
        stride, name, dilation, groups = options
        if name not in ("valid", "same"):
            raise OpRuntimeError(f"padding must be numbers, 'valid' or 'same', not {name!r}")
        if name == "valid":
            return conv(aten, input, weight, bias, stride, [0] * count, dilation, groups)
        require_ndim(f"the weight of a {count}D convolution", weight.shape, count + 2)
        window = _window(weight._array, stride, [0], dilation)
        if any(slide.stride != 1 for slide in window):
            raise OpRuntimeError(f"padding='same' needs a stride of 1, not {list(stride)}")
        uneven = [amount for slide in reversed(window) for amount in (0, (slide.reach - 1) % 2)]
        input = aten.constant_pad_nd.default(input, uneven) if any(uneven) else input
        return conv(aten, input, weight, bias, stride, [(slide.reach - 1) // 2 for slide in window], dilation, groups)

    @composite("conv_transpose1d" if count == 1 else f"conv_transpose{count}d.input")
    def conv_transpose(aten: Aten, input: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Any:
        stride, padding, output_padding, groups, dilation = options
        return convolve(aten, input, weight, bias, stride, padding, dilation, True, output_padding, groups)


for _count in 1, 2, 3:
    _register(_count)


def _columns_shape(self: Array, size: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes) -> Array:
    require_ndim("the input", self.shape, 3, 4)
    window = window_of(2, size, stride, padding, dilation)
    features = self.shape[-3] * window[0].size * window[1].size
    return blank((*self.shape[:-3], features, math.prod(stops_of(window, self.shape))), self.dtype)


@checked("im2col", shapes=_columns_shape)
def im2col(self: Array, size: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes) -> Any:
    window = window_of(2, size, stride, padding, dilation)
    return np.array(patches(self, window, stops_of(window, self.shape)), order="C")


def _image_shape(self: Array, lengths: Sizes, size: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes) -> Array:
    require_ndim("the input", self.shape, 2, 3)
    window = window_of(2, size, stride, padding, dilation)
    image = per_dimension("output_size", lengths, 2, least=0)
    area, places = window[0].size * window[1].size, math.prod(stops_of(window, image))
    if self.shape[-2] % area or self.shape[-1] != places:
        raise OpRuntimeError(f"the shape {list(self.shape)} must end in a multiple of {area}, and {places} patches")
    return blank((*self.shape[:-2], self.shape[-2] // area, *image), self.dtype)


@checked("col2im", shapes=_image_shape)
def col2im(self: Array, lengths: Sizes, size: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes) -> Any:
    shape = _image_shape(self, lengths, size, dilation, padding, stride).shape
    window = window_of(2, size, stride, padding, dilation)
    pieces = self.reshape(*shape[:-2], window[0].size, window[1].size, *stops_of(window, shape))
    return overlaid(pieces, window, shape[-2:])
