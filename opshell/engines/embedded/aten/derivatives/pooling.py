"""Derivatives of pooling, and of its backward ops."""

from __future__ import annotations

from typing import Any

from opshell.engines.embedded.aten.formulas import Calling, derivative, zero_like_self
from opshell.engines.embedded.aten.rules import Aten
from opshell.engines.embedded.tensor.geometry import Shape
from opshell.engines.embedded.tensor.tensor import Tensor

_MAX_OPTIONS = "kernel_size stride padding dilation ceil_mode"
_AVERAGE_OPTIONS = "kernel_size stride padding ceil_mode count_include_pad divisor_override"


def _register_max_pools(count: int) -> None:
    sliding, adaptive = f"max_pool{count}d_with_indices", f"adaptive_max_pool{count}d"

    def at_indices(grad: Tensor, indices: Tensor) -> Any:
        return grad.flatten(-count).gather(-1, indices.flatten(-count)).view(indices.shape)

    derivative(sliding, self=Calling(f"{sliding}_backward", f"grad self {_MAX_OPTIONS} result1"))
    derivative(adaptive, self=Calling(f"{adaptive}_backward", "grad self result1"))
    derivative(f"{sliding}_backward", f"{adaptive}_backward", grad_output=at_indices, self=zero_like_self)


def _register_average_pools(count: int) -> None:
    sliding, adaptive = f"avg_pool{count}d", f"_adaptive_avg_pool{count}d"

    def pooled_again(aten: Aten, grad: Tensor, grad_output_shape: Shape) -> Any:
        return getattr(aten, adaptive).default(grad, grad_output_shape[-count:])

    derivative(sliding, self=Calling(f"{sliding}_backward", f"grad self {_AVERAGE_OPTIONS}"))
    derivative(adaptive, self=Calling(f"{adaptive}_backward", "grad self"))
    derivative(f"{sliding}_backward", grad_output=Calling(sliding, f"grad {_AVERAGE_OPTIONS}"), self=zero_like_self)
    derivative(f"{adaptive}_backward", grad_output=pooled_again, self=zero_like_self)


for _count in 2, 3:
    _register_max_pools(_count)
    _register_average_pools(_count)
