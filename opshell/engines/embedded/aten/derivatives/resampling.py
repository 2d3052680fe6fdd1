"""Derivatives of resizing, padding and sampling images, and of the backward ops of the first two."""

from __future__ import annotations

from typing import Any

from opshell.engines.embedded.aten.formulas import Calling, derivative, joint_derivative, zero_like_self
from opshell.engines.embedded.aten.rules import Aten
from opshell.engines.embedded.tensor.tensor import Tensor


def _register_upsampling(name: str, options: str) -> None:
    derivative(name, self=Calling(f"{name}_backward", f"grad output_size self_shape {options}"))
    derivative(f"{name}_backward", grad_output=Calling(name, f"grad output_size {options}"))


_register_upsampling("upsample_nearest1d", "scales")
_register_upsampling("upsample_nearest2d", "scales_h scales_w")
_register_upsampling("upsample_nearest3d", "scales_d scales_h scales_w")
_register_upsampling("upsample_linear1d", "align_corners scales")
_register_upsampling("upsample_bilinear2d", "align_corners scales_h scales_w")
_register_upsampling("upsample_trilinear3d", "align_corners scales_d scales_h scales_w")


def _register_padding(name: str) -> None:
    derivative(name, self=Calling(f"{name}_backward", "grad self padding"))
    derivative(f"{name}_backward", grad_output=Calling(name, "grad padding"), self=zero_like_self)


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
