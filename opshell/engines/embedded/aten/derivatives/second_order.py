"""Derivatives of the backward ops of convolution, normalization and embedding, which a gradient of a gradient needs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opshell.engines.embedded.aten.formulas import derivative, joint_derivative
from opshell.engines.embedded.aten.rules import Aten
from opshell.engines.embedded.tensor.tensor import Tensor

Sizes = list[int]


def _total(*terms: Any) -> Any:
    present = [term for term in terms if term is not None]
    return sum(present[1:], present[0]) if present else None


def _reshaped(tensors: Sequence[Tensor | None], shape: Sequence[int]) -> list[Any]:
    return [None if tensor is None else tensor.reshape(shape) for tensor in tensors]


@joint_derivative("convolution_backward", "convolution_backward_overrideable", of=("grad_output", "input", "weight"))
def convolution(
    aten: Aten,
    grads: list[Any],
    grad_output: Tensor,
    input: Tensor,
    weight: Tensor,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
) -> Any:
    """Convolution is linear in its input and in its weight, so each term puts an incoming gradient in one's place."""
    as_input, as_weight, as_bias = grads
    as_input = aten.zeros_like.default(input) if as_input is None else as_input
    as_weight = aten.zeros_like.default(weight) if as_weight is None else as_weight
    options = stride, padding, dilation, transposed, output_padding, groups
    convolve, backward = aten.convolution.default, aten.convolution_backward.default
    of_grad_output = convolve(as_input, weight, as_bias, *options) + convolve(input, as_weight, None, *options)
    return of_grad_output, *backward(grad_output, as_input, as_weight, None, *options, [True, True, False])[:2]


def _of_normalization(grads: list[Any], grad_out: Any, input: Any, weight: Any, rstd: Any, axes: Sizes) -> Any:
    """The gradients of `grad_out`, `input` and `weight`, all of which broadcast against the input."""
    as_input, as_weight, as_bias = grads

    def mean(values: Tensor) -> Any:
        return values.mean(axes, True)

    centred = input - mean(input)
    variance = mean(centred * centred)
    rstd = (variance - variance.detach() + rstd.pow(-2)).rsqrt()  # the saved value, made to depend on the input
    standardized = centred * rstd

    def through_moments(values: Tensor) -> Any:
        return rstd * (values - mean(values) - standardized * mean(values * standardized))

    as_input = input.new_zeros(input.shape) if as_input is None else as_input
    weighted, moved = grad_out if weight is None else grad_out * weight, through_moments(as_input)
    of_standardized = -rstd * (as_input * mean(weighted * standardized) + weighted * mean(as_input * standardized))
    of_grad_out = _total(moved if weight is None else moved * weight, as_bias)
    if as_weight is not None:
        of_standardized, of_grad_out = of_standardized + as_weight * grad_out, of_grad_out + as_weight * standardized
    of_input = through_moments(of_standardized) - rstd * standardized * mean(moved * weighted)
    return of_grad_out, of_input, grad_out * moved


_NORM_INPUTS = ("grad_out", "input", "weight")


@joint_derivative("native_layer_norm_backward", of=_NORM_INPUTS)
def layer_norm(grads: Any, grad_out: Tensor, input: Tensor, normalized_shape: Sizes, rstd: Tensor, weight: Any) -> Any:
    return _of_normalization(grads, grad_out, input, weight, rstd, list(range(-len(normalized_shape), 0)))


@joint_derivative("native_group_norm_backward", of=_NORM_INPUTS)
def group_norm(
    grads: Any, grad_out: Tensor, input: Tensor, rstd: Tensor, weight: Any, N: int, C: int, HxW: int, group: int
) -> Any:
    shape = [N, group, C // group, HxW]
    as_input, grad_out, grouped = _reshaped([grads[0], grad_out, input], shape)
    *as_parameters, weight = _reshaped([*grads[1:], weight], [group, C // group, 1])
    found = _of_normalization(
        [as_input, *as_parameters], grad_out, grouped, weight, rstd.reshape([N, group, 1, 1]), [2, 3]
    )
    return *_reshaped(found[:2], input.shape), found[2].sum([0, 3]).reshape([C])


@joint_derivative("native_batch_norm_backward", of=_NORM_INPUTS)
def batch_norm(
    grads: Any,
    grad_out: Tensor,
    input: Tensor,
    weight: Any,
    running_mean: Any,
    running_var: Any,
    save_invstd: Any,
    train: bool,
    eps: float,
) -> Any:
    axes, shape = [0, *range(2, input.ndim)], [input.shape[1]] + [1] * (input.ndim - 2)
    rstd = save_invstd if train else (running_var + eps).rsqrt()
    as_weight, as_bias, weight, rstd = _reshaped([*grads[1:], weight, rstd], shape)
    if train:
        *found, of_weight = _of_normalization([grads[0], as_weight, as_bias], grad_out, input, weight, rstd, axes)
        return *found, of_weight.sum(axes)
    moved = rstd * (input.new_zeros(input.shape) if grads[0] is None else grads[0])
    slope = rstd * (0 if as_weight is None else as_weight)
    through_weight = slope * (input - running_mean.reshape(shape))
    of_grad_out = _total(moved if weight is None else moved * weight, through_weight, as_bias)
    return of_grad_out, slope * grad_out, (grad_out * moved).sum(axes)


def _of_embedding(aten: Aten, grad: Tensor, indices: Tensor, padding_idx: int, scale_grad_by_freq: bool) -> Any:
    rows = aten.embedding.default(grad, indices).masked_fill((indices == padding_idx).unsqueeze(-1), 0)
    if not scale_grad_by_freq:
        return rows
    ones = grad.new_ones([*indices.shape, 1])
    frequencies = aten.embedding_dense_backward.default(ones, indices, len(grad), -1, False)
    return rows / aten.embedding.default(frequencies, indices)


derivative("embedding_dense_backward", grad_output=_of_embedding)
