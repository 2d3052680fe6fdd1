"""Derivatives of pooling."""

from __future__ import annotations

from typing import Any

from opshell.aten.formulas import derivative
from opshell.aten.rules import Aten
from opshell.tensor.tensor import Tensor

Sizes = list[int]


def _register(count: int) -> None:
    def max_pool(
        aten: Aten,
        grad: Tensor,
        self: Tensor,
        kernel_size: Sizes,
        stride: Sizes,
        padding: Sizes,
        dilation: Sizes,
        ceil_mode: bool,
        result1: Tensor,
    ) -> Any:
        backward = getattr(aten, f"max_pool{count}d_with_indices_backward").default
        return backward(grad, self, kernel_size, stride, padding, dilation, ceil_mode, result1)

    def avg_pool(
        aten: Aten,
        grad: Tensor,
        self: Tensor,
        kernel_size: Sizes,
        stride: Sizes,
        padding: Sizes,
        ceil_mode: bool,
        count_include_pad: bool,
        divisor_override: int | None,
    ) -> Any:
        backward = getattr(aten, f"avg_pool{count}d_backward").default
        return backward(grad, self, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override)

    def adaptive_max_pool(aten: Aten, grad: Tensor, self: Tensor, result1: Tensor) -> Any:
        return getattr(aten, f"adaptive_max_pool{count}d_backward").default(grad, self, result1)

    def adaptive_avg_pool(aten: Aten, grad: Tensor, self: Tensor) -> Any:
        return getattr(aten, f"_adaptive_avg_pool{count}d_backward").default(grad, self)

    derivative(f"max_pool{count}d_with_indices", self=max_pool)
    derivative(f"avg_pool{count}d", self=avg_pool)
    derivative(f"adaptive_max_pool{count}d", self=adaptive_max_pool)
    derivative(f"_adaptive_avg_pool{count}d", self=adaptive_avg_pool)


for _count in 2, 3:
    _register(_count)
