"""What the CPU fallback runs for the ops that PyTorch calls on a device but never on the CPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from opshell.engines.pytorch.private import torch

aten = torch.ops.aten


def _convolution_backward(grad: Any, input: Any, weight: Any, *options: Any) -> Any:
    bias_sizes = [grad.shape[1]]
    return aten.convolution_backward(grad, input, weight, bias_sizes, *options)


SUBSTITUTES: dict[str, Callable[..., Any]] = {
    "aten::convolution_overrideable": aten.convolution,
    "aten::convolution_backward_overrideable": _convolution_backward,
}
