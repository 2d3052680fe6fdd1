"""Layer, group and RMS normalization."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from opshell.core.errors import OpRuntimeError
from opshell.engines.embedded.aten.checked import checked, require_shape, same_floating
from opshell.engines.embedded.aten.rules import Aten, composite, decomposition
from opshell.engines.embedded.tensor.array_kernels import as_arrays
from opshell.engines.embedded.tensor.dtypes import Array, NumpyType, dtype_of
from opshell.engines.embedded.tensor.promotion import compute_type
from opshell.engines.embedded.tensor.storage import blank
from opshell.engines.embedded.tensor.tensor import Tensor

Axes = int | tuple[int, ...]


def average(values: Array, axes: Axes) -> Any:
    """Unlike numpy's mean, it is silent about empty arrays."""
    total = values.sum(axes, keepdims=True)
    return total / (values.size // max(total.size, 1))


def moments(values: Array, axes: Axes) -> tuple[Array, Array]:
    mean = average(values, axes)
    return mean, average(np.square(values - mean), axes)


def scaled_and_shifted(values: Any, weight: Any, bias: Any, shape: Any) -> Any:
    """On arrays and tensors alike."""
    scaled = values if weight is None else values * weight.reshape(shape)
    return scaled if bias is None else scaled + bias.reshape(shape)


def through_moments(grad: Array, standardized: Array, rstd: Array, axes: Axes) -> Any:
    """The gradient of the input from that of its standardized form, whose mean and variance depend on it too."""
    return rstd * (grad - average(grad, axes) - standardized * average(grad * standardized, axes))


def parameter_type(input: Array, *parameters: Array | None) -> NumpyType:
    """The dtype of weights and statistics: the input's, or float32 beside a 16-bit input."""
    dtype = same_floating(input)
    given = [parameter for parameter in parameters if parameter is not None]
    if given and given[0].dtype == compute_type(dtype):
        return same_floating(*given)
    return same_floating(input, *given)


def gradient_shapes(grad: Array, input: Array, shape: Any, dtype: NumpyType, wanted: list[bool]) -> Any:
    require_shape("the gradient", grad, input.shape)
    promises = blank(input.shape, same_floating(input, grad)), blank(shape, dtype), blank(shape, dtype)
    return tuple(promise if is_wanted else None for promise, is_wanted in zip(promises, wanted, strict=True))


def _leading_shape(shape: tuple[int, ...], normalized_shape: list[int]) -> tuple[int, ...]:
    if not normalized_shape or shape[-len(normalized_shape) :] != tuple(normalized_shape):
        raise OpRuntimeError(f"normalized_shape {list(normalized_shape)} is not the end of the shape {list(shape)}")
    return shape[: -len(normalized_shape)]


def _last_axes(normalized_shape: list[int]) -> tuple[int, ...]:
    return tuple(range(-len(normalized_shape), 0))


def _layer_shapes(input: Array, shape: list[int], weight: Array | None, bias: Array | None, eps: float) -> Any:
    leading = _leading_shape(input.shape, shape)
    require_shape("weight", weight, shape)
    require_shape("bias", bias, shape)
    statistic = blank(leading + (1,) * len(shape), parameter_type(input, weight, bias))
    return blank(input.shape, input.dtype), statistic, statistic


@checked("native_layer_norm", shapes=_layer_shapes)
def native_layer_norm(input: Array, shape: list[int], weight: Array | None, bias: Array | None, eps: float) -> Any:
    mean, variance = moments(input, _last_axes(shape))
    rstd = 1 / np.sqrt(variance + eps)
    result = scaled_and_shifted((input - mean) * rstd, weight, bias, shape)
    return result, mean if input.size else np.zeros_like(mean), rstd


@decomposition("native_layer_norm")
def layer_norm_in_ops(aten: Aten, input: Tensor, shape: list[int], weight: Any, bias: Any, eps: float) -> Any:
    """Batch normalization of a single sample, with a channel for each row."""
    statistic = _layer_shapes(input._array, shape, as_arrays(weight), as_arrays(bias), eps)[1]
    dtype = dtype_of(statistic.dtype)
    if not input.numel():
        return input.clone(), *(input.new_zeros(statistic.shape, dtype=dtype) for _ in range(2))
    rows = input.contiguous().view([1, statistic.size, -1])
    result, *statistics = aten.native_batch_norm.default(rows, None, None, None, None, True, 0.0, eps)
    result = result.view(input.shape)
    if weight is not None and bias is not None:
        result = bias.addcmul(result, weight)
    else:
        result = scaled_and_shifted(result, weight, bias, shape)
    return result.to(input.dtype), *(each.view(statistic.shape).to(dtype) for each in statistics)


def _layer_gradient_shapes(
    grad: Array, input: Array, shape: list[int], mean: Array, rstd: Array, weight: Any, bias: Any, wanted: list[bool]
) -> Any:
    statistic = _layer_shapes(input, shape, weight, bias, 0)[1]
    return gradient_shapes(grad, input, shape, statistic.dtype, wanted)


@checked("native_layer_norm_backward", shapes=_layer_gradient_shapes)
def native_layer_norm_backward(
    grad: Array, input: Array, shape: list[int], mean: Array, rstd: Array, weight: Any, bias: Any, wanted: list[bool]
) -> Any:
    leading = tuple(range(input.ndim - len(shape)))
    standardized = (input - mean) * rstd
    of_input = through_moments(scaled_and_shifted(grad, weight, None, shape), standardized, rstd, _last_axes(shape))
    return of_input, (grad * standardized).sum(leading), grad.sum(leading)


@composite("layer_norm")
def layer_norm(aten: Aten, input: Tensor, shape: list[int], weight: Any, bias: Any, eps: float, cudnn: bool) -> Any:
    return aten.native_layer_norm.default(input, shape, weight, bias, eps)[0]


@composite("rms_norm")
def rms_norm(aten: Aten, input: Tensor, shape: list[int], weight: Tensor | None, eps: float | None) -> Any:
    _leading_shape(input.shape, shape)
    require_shape("rms_norm's weight", as_arrays(weight), shape)
    wide = compute_type(same_floating(input._array))
    values = input.to(dtype_of(wide))
    mean_square = values.pow(2).mean(list(_last_axes(shape)), True)
    result = values * aten.add.Scalar(mean_square, float(np.finfo(wide).eps) if eps is None else eps).rsqrt()
    return (result if weight is None else result * weight).to(input.dtype)


def _group_shapes(input: Array, weight: Any, bias: Any, n: int, channels: int, area: int, groups: int, *_: Any) -> Any:
    if groups <= 0 or channels % groups:
        raise OpRuntimeError(f"{channels} channels cannot be divided into {groups} groups")
    if input.size != n * channels * area:
        raise OpRuntimeError(f"the shape {list(input.shape)} is not {n} times {channels} channels of {area} elements")
    require_shape("weight", weight, [channels])
    require_shape("bias", bias, [channels])
    statistic = blank((n, groups), parameter_type(input, weight, bias))
    return blank(input.shape, input.dtype), statistic, statistic


@checked("native_group_norm", shapes=_group_shapes)
def native_group_norm(
    input: Array, weight: Any, bias: Any, n: int, channels: int, area: int, groups: int, eps: float
) -> Any:
    grouped = input.reshape(n, groups, channels // groups, area)
    mean, variance = moments(grouped, (2, 3))
    rstd = 1 / np.sqrt(variance + eps)
    return scaled_and_shifted((grouped - mean) * rstd, weight, bias, (groups, channels // groups, 1)), mean, rstd


@decomposition("native_group_norm")
def group_norm_in_ops(aten: Aten, input: Tensor, weight: Any, bias: Any, *sizes_and_eps: Any) -> Any:
    n, channels, area, groups, eps = sizes_and_eps
    statistic = _group_shapes(input._array, as_arrays(weight), as_arrays(bias), n, channels, area, groups)[1]
    dtype = dtype_of(statistic.dtype)
    grouped = input.reshape([n, groups, channels // groups, area]).to(dtype_of(compute_type(input.dtype.dtype)))
    variance, mean = aten.var_mean.correction(grouped, [2, 3], correction=0, keepdim=True)
    rstd = (variance + eps).rsqrt()
    result = scaled_and_shifted((grouped - mean) * rstd, weight, bias, [groups, channels // groups, 1])
    statistics = (each.view([n, groups]).to(dtype) for each in (mean, rstd))
    return result.to(input.dtype).contiguous().view(input.shape), *statistics


def _group_gradient_shapes(grad: Array, input: Array, mean: Array, rstd: Array, weight: Any, *rest: Any) -> Any:
    n, channels, area, groups, wanted = rest
    _group_shapes(input, weight, None, n, channels, area, groups)
    return gradient_shapes(grad, input, [channels], parameter_type(input, mean, rstd, weight), wanted)


@checked("native_group_norm_backward", shapes=_group_gradient_shapes)
def native_group_norm_backward(grad: Array, input: Array, mean: Array, rstd: Array, weight: Any, *rest: Any) -> Any:
    n, channels, area, groups, _ = rest
    shape = (n, groups, channels // groups, area)
    grad, rstd = grad.reshape(shape), rstd.reshape(n, groups, 1, 1)
    standardized = (input.reshape(shape) - mean.reshape(rstd.shape)) * rstd
    of_input = through_moments(scaled_and_shifted(grad, weight, None, (*shape[1:3], 1)), standardized, rstd, (2, 3))
    return of_input, (grad * standardized).sum((0, 3)), grad.sum((0, 3))


@composite("group_norm")
def group_norm(aten: Aten, input: Tensor, groups: int, weight: Any, bias: Any, eps: float, cudnn: bool) -> Any:
    if input.ndim < 2:
        raise OpRuntimeError(f"group_norm needs a batch and channels, and got the shape {list(input.shape)}")
    n, channels, *spatial = input.shape
    area = math.prod(spatial)
    return aten.native_group_norm.default(input.contiguous(), weight, bias, n, channels, area, groups, eps)[0]
