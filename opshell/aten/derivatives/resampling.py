"""Derivatives of resizing, padding and sampling images."""

from __future__ import annotations

from typing import Any

from opshell.aten.formulas import derivative, joint_derivative
from opshell.aten.rules import Aten
from opshell.tensor.tensor import Tensor

derivative(
    "upsample_nearest1d",
    self=lambda aten, grad, self_shape, output_size, scales: aten.upsample_nearest1d_backward(
        grad, output_size, self_shape, scales
    ),
)
derivative(
    "upsample_nearest2d",
    self=lambda aten, grad, self_shape, output_size, scales_h, scales_w: aten.upsample_nearest2d_backward(
        grad, output_size, self_shape, scales_h, scales_w
    ),
)
derivative(
    "upsample_nearest3d",
    self=lambda aten, grad, self_shape, output_size, scales_d, scales_h, scales_w: aten.upsample_nearest3d_backward(
        grad, output_size, self_shape, scales_d, scales_h, scales_w
    ),
)
derivative(
    "upsample_linear1d",
    self=lambda aten, grad, self_shape, output_size, align_corners, scales: aten.upsample_linear1d_backward(
        grad, output_size, self_shape, align_corners, scales
    ),
)
derivative(
    "upsample_bilinear2d",
    self=lambda aten, grad, self_shape, output_size, align_corners, scales_h, scales_w: (
        aten.upsample_bilinear2d_backward(grad, output_size, self_shape, align_corners, scales_h, scales_w)
    ),
)
derivative(
    "upsample_trilinear3d",
    self=lambda aten, grad, self_shape, output_size, align_corners, scales_d, scales_h, scales_w: (
        aten.upsample_trilinear3d_backward(grad, output_size, self_shape, align_corners, scales_d, scales_h, scales_w)
    ),
)


def _register_padding(name: str) -> None:
    derivative(name, self=lambda aten, grad, self, padding: getattr(aten, f"{name}_backward")(grad, self, padding))
    derivative(
        f"{name}_backward",
        grad_output=lambda aten, grad, padding: getattr(aten, name)(grad, padding),
        self=lambda aten, self: aten.zeros_like(self),
    )


for _count in 1, 2, 3:
    _register_padding(f"reflection_pad{_count}d")
    _register_padding(f"replication_pad{_count}d")


@joint_derivative("grid_sampler_2d", of=("input", "grid"))
def grid_sampler_2d(
    aten: Aten,
    grad: Tensor,
    input: Tensor,
    grid: Tensor,
    interpolation_mode: int,
    padding_mode: int,
    align_corners: bool,
    needed: list[bool],
) -> Any:
    backward = aten.grid_sampler_2d_backward.default
    return backward(grad, input, grid, interpolation_mode, padding_mode, align_corners, needed)
