"""Derivatives of copying and filling, and the factories that have none."""

from __future__ import annotations

from opshell.engines.embedded.aten.formulas import derivative, zero_gradient

derivative("empty_like", "zeros_like", "ones_like", "full_like", "rand_like", "randn_like", "_local_scalar_dense")
derivative("new_empty", "new_empty_strided", "new_zeros", "new_ones", "new_full")
derivative("clone", "_to_copy", "lift_fresh_copy", self=lambda grad: grad)
derivative(*("copy", "fill.Scalar", "fill.Tensor", "zero", "uniform", "normal_functional"), self=zero_gradient)
derivative("copy", src=lambda grad: grad)
derivative("fill.Tensor", value=lambda grad: grad)
for _spacing in ("linspace", "logspace"):
    derivative(f"{_spacing}.Tensor_Tensor", f"{_spacing}.Tensor_Scalar", f"{_spacing}.Scalar_Tensor")
