"""The part of `Tensor` that autograd uses."""

from __future__ import annotations

from typing import Any, Self

from opshell.dispatch.keys import NEEDS_GRAD
from opshell.errors import OpRuntimeError
from opshell.tensor.memory import TensorMemory


class TensorGradients(TensorMemory):
    grad_fn: Any = None

    @property
    def requires_grad(self) -> bool:
        return bool(self._keys & NEEDS_GRAD)

    @requires_grad.setter
    def requires_grad(self, value: bool) -> None:
        self.requires_grad_(value)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        if requires_grad and not (self.is_floating_point() or self.is_complex()):
            raise OpRuntimeError(f"only floating point tensors can require gradients, and this one is {self.dtype}")
        self._keys = self._keys | NEEDS_GRAD if requires_grad else self._keys & ~NEEDS_GRAD
        return self
