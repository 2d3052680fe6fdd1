"""Batch and instance normalization, with their running statistics."""

from __future__ import annotations

from typing import Any

import numpy as np

from opshell.core.errors import OpRuntimeError
from opshell.engines.embedded.aten.checked import checked, require_shape
from opshell.engines.embedded.aten.kernels.normalization import (
    gradient_shapes,
    moments,
    parameter_type,
    scaled_and_shifted,
    through_moments,
)
from opshell.engines.embedded.aten.rules import Aten, composite
from opshell.engines.embedded.tensor.dtypes import Array
from opshell.engines.embedded.tensor.storage import blank
from opshell.engines.embedded.tensor.tensor import Tensor


def _channels(shape: tuple[int, ...]) -> int:
    if len(shape) < 2:
        raise OpRuntimeError(f"the input needs a batch and channels, and has the shape {list(shape)}")
    return shape[1]


def _per_channel(input: Array) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The axes that a channel's statistics range over, and the shape in which those broadcast."""
    return (0, *range(2, input.ndim)), (input.shape[1],) + (1,) * (input.ndim - 2)


def _shapes(input: Array, weight: Any, bias: Any, running_mean: Any, running_var: Any, training: bool, *_: Any) -> Any:
    channels = _channels(input.shape)
    parameters = {"weight": weight, "bias": bias, "running_mean": running_mean, "running_var": running_var}
    for name, parameter in parameters.items():
        require_shape(name, parameter, [channels])
    if (running_mean is None) != (running_var is None) or (running_mean is None and not training):
        raise OpRuntimeError("running_mean and running_var are both needed, unless training with neither")
    if training and not input.size:
        raise OpRuntimeError(f"a batch of the shape {list(input.shape)} has no statistics")
    statistic = blank([channels if training else 0], parameter_type(input, *parameters.values()))
    return blank(input.shape, input.dtype), statistic, statistic


@checked("native_batch_norm", "_native_batch_norm_legit", shapes=_shapes, writes=(3, 4))
def native_batch_norm(
    input: Array,
    weight: Any,
    bias: Any,
    running_mean: Any,
    running_var: Any,
    training: bool,
    momentum: float,
    eps: float,
) -> Any:
    axes, shape = _per_channel(input)
    if training:
        mean, variance = moments(input, axes)
    else:
        mean, variance = (running.astype(input.dtype).reshape(shape) for running in (running_mean, running_var))
    if training and running_mean is not None:
        count = input.size // mean.size
        for running, current in (running_mean, mean), (running_var, variance * count / (count - 1)):
            running[...] = (1 - momentum) * running.astype(input.dtype) + momentum * current.ravel()
    rstd = 1 / np.sqrt(variance + eps)
    if training and not eps:
        rstd[variance == 0] = 0  # as in PyTorch, a constant channel gives zeros
    result = scaled_and_shifted((input - mean) * rstd, weight, bias, shape)
    return (result, mean, rstd) if training else (result, np.empty(0), np.empty(0))


def _shapes_without_statistics(input: Array, weight: Any, bias: Any, training: bool, *_: Any) -> Any:
    return _shapes(input, weight, bias, None, None, training)


@checked("_native_batch_norm_legit.no_stats", shapes=_shapes_without_statistics)
def without_statistics(input: Array, weight: Any, bias: Any, training: bool, momentum: float, eps: float) -> Any:
    return native_batch_norm(input, weight, bias, None, None, training, momentum, eps)


@composite("_native_batch_norm_legit_no_training")
def without_training(aten: Aten, input: Tensor, weight: Any, bias: Any, mean: Tensor, var: Tensor, *rates: Any) -> Any:
    return aten._native_batch_norm_legit.default(input, weight, bias, mean, var, False, *rates)


@composite("_native_batch_norm_legit_functional")
def without_mutation(aten: Aten, input: Tensor, weight: Any, bias: Any, mean: Tensor, var: Tensor, *rest: Any) -> Any:
    mean, var = mean.clone(), var.clone()
    return *aten._native_batch_norm_legit.default(input, weight, bias, mean, var, *rest), mean, var


def _gradient_shapes(grad: Array, input: Array, weight: Any, running_mean: Any, running_var: Any, *rest: Any) -> Any:
    mean, rstd, training, _, wanted = rest
    if training and (mean is None or rstd is None):
        raise OpRuntimeError("training needs the saved mean and inverse deviation")
    statistic = _shapes(input, weight, None, running_mean, running_var, training)[1]
    return gradient_shapes(grad, input, input.shape[1:2], statistic.dtype, wanted)


@checked("native_batch_norm_backward", shapes=_gradient_shapes)
def native_batch_norm_backward(
    grad: Array, input: Array, weight: Any, running_mean: Any, running_var: Any, *rest: Any
) -> Any:
    mean, rstd, training, eps, _ = rest
    axes, shape = _per_channel(input)
    if not training:
        mean, rstd = running_mean, 1 / np.sqrt(running_var + eps)
    rstd = rstd.reshape(shape)
    standardized = (input - mean.reshape(shape)) * rstd
    weighted = scaled_and_shifted(grad, weight, None, shape)
    of_input = through_moments(weighted, standardized, rstd, axes) if training else weighted * rstd
    return of_input, (grad * standardized).sum(axes), grad.sum(axes)


@composite("batch_norm")
def batch_norm(aten: Aten, input: Tensor, weight: Any, bias: Any, *rest: Any) -> Any:
    if input.numel():
        return aten.native_batch_norm.default(input, weight, bias, *rest[:-1])[0]
    result = input.clone()  # an empty batch has no statistics, but its parameters still get gradients
    result = result if weight is None else result * weight.sum()
    return result if bias is None else result + bias.sum()


@composite("instance_norm")
def instance_norm(aten: Aten, input: Tensor, *rest: Any) -> Any:
    """Batch normalization of a single sample, whose channels are all those of the batch."""
    parameters, options = rest[:4], rest[4:]
    channels = _channels(input.shape)
    n, _, *spatial = input.shape
    repeated: list[Any] = [None if parameter is None else parameter.repeat([n]) for parameter in parameters]
    result = aten.batch_norm.default(input.contiguous().view([1, n * channels, *spatial]), *repeated, *options)
    for running, updated in zip(parameters[2:], repeated[2:], strict=True):
        if running is not None and options[0]:
            running.detach().copy_(updated.detach().view([n, channels]).mean([0]))
    return result.view(input.shape)
