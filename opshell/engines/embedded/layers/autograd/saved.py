"""Tensors kept for the backward pass, which must not have changed by then."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opshell.core.errors import OpRuntimeError
from opshell.core.keys import NEEDS_GRAD
from opshell.core.summaries import tensor_summary
from opshell.engines.embedded.tensor.backward import Node
from opshell.engines.embedded.tensor.tensor import Tensor


class SavingNode(Node):
    """A node that needs values of the forward pass."""

    saved: Sequence[Any] | None = ()
    holds_tensors = False
    shows_results = False  # whether saved results have their history even when gradients are off

    def pack(self, value: Any) -> Any:
        """A value for `saved`, with tensors at any depth."""
        if isinstance(value, Tensor):
            self.holds_tensors = True
            return _SavedTensor(value, self)
        return type(value)(map(self.pack, value)) if type(value) in (list, tuple) else value

    def unpack(self) -> list[Any]:
        if self.saved is None:
            raise OpRuntimeError(
                f"cannot go backward through {self.label} a second time: its saved tensors were freed",
                hint="pass retain_graph=True to the first backward()",
            )
        return [self._unpacked(value) for value in self.saved]

    def _unpacked(self, value: Any) -> Any:
        if isinstance(value, _SavedTensor):
            return value.unpack(self)
        return type(value)(map(self._unpacked, value)) if type(value) in (list, tuple) else value

    def release(self) -> None:
        if self.holds_tensors:
            self.saved = None


class _SavedTensor:
    __slots__ = ("_slot", "_tensor", "_version")

    def __init__(self, tensor: Tensor, node: Node) -> None:
        if tensor.is_inference():
            raise OpRuntimeError("a tensor made in inference mode cannot be saved for backward", hint="clone() it")
        self._version = tensor._counter.value if tensor._counter else 0
        # A node's own result is kept without its history, or the two would keep each other alive.
        self._slot = tensor.output_nr if tensor.grad_fn is node else None
        self._tensor = tensor if self._slot is None else without_history(tensor)

    def unpack(self, node: SavingNode) -> Tensor:
        tensor = self._tensor
        if tensor._version != self._version:
            raise OpRuntimeError(
                f"{node.label} needs the {tensor_summary(tensor.dtype.name, tensor.shape, tensor.device.type)} that it "
                f"saved at version {self._version}, but an inplace operation has modified it to {tensor._version}",
                hint="write to a clone(), or use the op's functional form",
            )
        if self._slot is not None and (node.shows_results or tensor._runtime.local.allowed & NEEDS_GRAD):
            tensor = without_history(tensor)
            tensor.grad_fn, tensor.output_nr = node, self._slot
            tensor._keys |= NEEDS_GRAD
        return tensor


def without_history(tensor: Tensor) -> Tensor:
    alias = tensor.data
    alias._counter = tensor._version_counter()
    return alias
