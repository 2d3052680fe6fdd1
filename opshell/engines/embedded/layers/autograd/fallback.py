"""Autograd for an op that has no autograd kernel. As in PyTorch, the forward call works and the backward one warns."""

from __future__ import annotations

import warnings
from typing import Any

from opshell.engines.embedded.dispatch.operator import Operator, Route
from opshell.engines.embedded.layers.autograd.recording import is_differentiable
from opshell.engines.embedded.layers.autograd.saved import without_history
from opshell.engines.embedded.layers.inplace_or_view import written
from opshell.engines.embedded.tensor.array_kernels import map_tensors, tensors_in
from opshell.engines.embedded.tensor.backward import Gradients, Node
from opshell.engines.embedded.tensor.tensor import Tensor


class WarnNotImplemented(Node):
    def __init__(self, op: Operator, inputs: list[Tensor]) -> None:
        super().__init__("WarnNotImplemented", [tensor._edge() for tensor in inputs])
        self._op = op.full_name

    def warn(self, grad: object = None) -> None:
        warnings.warn(
            f"{self._op} has no autograd kernel, but backward went through it, so gradients may be missing or wrong; "
            f'give it one with register_autograd("{self._op}", …)',
            UserWarning,
            stacklevel=1,
        )

    def apply(self, grads: Gradients) -> Gradients:
        self.warn()
        return ()


def warning_route(op: Operator, next_route: Route) -> Route:
    def route(*values: Any) -> Any:
        inputs = list(tensors_in(values))
        node = WarnNotImplemented(op, inputs)
        targets = written(op, values)

        def mark(result: Tensor) -> Tensor:
            if not is_differentiable(result) or result.is_inference():
                return result
            if any(result is tensor for tensor in targets):
                if result.grad_fn is not None:  # its history stays, with or without the write
                    result.register_hook(node.warn)
            elif any(result is tensor for tensor in inputs):
                # The kernel handed an argument back. Its own history must stay as it is.
                alias = result._runtime.aten.alias.default if result.requires_grad else without_history
                return mark(alias(result))
            elif result.requires_grad:  # the kernel called differentiable ops, so a gradient does flow
                result.register_hook(node.warn)
            else:
                node.adopt(result)
            return result

        return map_tensors(mark, next_route(*values))

    return route
