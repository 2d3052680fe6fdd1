"""Derivatives of convolution, and of cutting an image into patches."""

from __future__ import annotations

from typing import Any

from opshell.engines.embedded.aten.formulas import Calling, derivative, joint_derivative
from opshell.engines.embedded.aten.rules import Aten
from opshell.engines.embedded.tensor.tensor import Tensor


@joint_derivative("convolution", "_convolution", "convolution_overrideable", of=("input", "weight", "bias"))
def convolution(
    aten: Aten,
    grad: Tensor,
    input: Tensor,
    weight: Tensor,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
    needed: list[bool],
) -> Any:
    options = stride, padding, dilation, transposed, output_padding, groups
    return aten.convolution_backward.default(grad, input, weight, grad.shape[1:2], *options, needed)


derivative(
    "im2col",
    self=lambda aten, grad, self_shape, kernel_size, dilation, padding, stride: aten.col2im(
        grad, self_shape[-2:], kernel_size, dilation, padding, stride
    ),
)
derivative("col2im", self=Calling("im2col", "grad kernel_size dilation padding stride"))
