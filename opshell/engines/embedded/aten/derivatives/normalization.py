"""Derivatives of the normalizations. The statistics that they return beside the result are not differentiable."""

from __future__ import annotations

from typing import Any

from opshell.engines.embedded.aten.formulas import joint_derivative
from opshell.engines.embedded.aten.rules import Aten
from opshell.engines.embedded.tensor.tensor import Tensor

_INPUTS = ("input", "weight", "bias")


@joint_derivative("native_layer_norm", of=_INPUTS)
def layer_norm(
    aten: Aten,
    grad: Tensor,
    input: Tensor,
    normalized_shape: list[int],
    weight: Tensor | None,
    bias: Tensor | None,
    result1: Tensor,
    result2: Tensor,
    needed: list[bool],
) -> Any:
    backward = aten.native_layer_norm_backward.default
    return backward(grad, input, normalized_shape, result1, result2, weight, bias, needed)


@joint_derivative("native_group_norm", of=_INPUTS)
def group_norm(
    aten: Aten,
    grad: Tensor,
    input: Tensor,
    weight: Tensor | None,
    N: int,
    C: int,
    HxW: int,
    group: int,
    result1: Tensor,
    result2: Tensor,
    needed: list[bool],
) -> Any:
    return aten.native_group_norm_backward.default(grad, input, result1, result2, weight, N, C, HxW, group, needed)


@joint_derivative("native_batch_norm", "_native_batch_norm_legit", "_native_batch_norm_legit_functional", of=_INPUTS)
def batch_norm(
    aten: Aten,
    grad: Tensor,
    input: Tensor,
    weight: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    eps: float,
    result1: Tensor,
    result2: Tensor,
    needed: list[bool],
) -> Any:
    backward = aten.native_batch_norm_backward.default
    return backward(grad, input, weight, running_mean, running_var, result1, result2, training, eps, needed)


@joint_derivative("_native_batch_norm_legit.no_stats", of=_INPUTS)
def batch_norm_without_statistics(
    aten: Aten, grad: Tensor, input: Tensor, weight: Any, eps: float, result1: Tensor, result2: Tensor, needed: Any
) -> Any:
    return aten.native_batch_norm_backward.default(grad, input, weight, None, None, result1, result2, True, eps, needed)


@joint_derivative("_native_batch_norm_legit_no_training", of=_INPUTS)
def batch_norm_without_training(
    aten: Aten, grad: Tensor, input: Tensor, weight: Any, running_mean: Any, running_var: Any, eps: float, needed: Any
) -> Any:
    backward = aten.native_batch_norm_backward.default
    return backward(grad, input, weight, running_mean, running_var, None, None, False, eps, needed)
