"""Tensors kept for the backward pass, which must not have changed by then."""

from __future__ import annotations

from typing import Any

from opshell.dispatch.keys import NEEDS_GRAD
from opshell.errors import OpRuntimeError
from opshell.tensor.array_kernels import map_tensors
from opshell.tensor.backward import Node
from opshell.tensor.tensor import Tensor
from opshell.tracing.summaries import tensor_summary


class SavedTensor:
    def __init__(self, tensor: Tensor, node: Node) -> None:
        if tensor.is_inference():
            raise OpRuntimeError("a tensor made in inference mode cannot be saved for backward", hint="clone() it")
        self._version = tensor._version
        # A node's own result is kept without its history, or the two would keep each other alive.
        self._slot = tensor.output_nr if tensor.grad_fn is node else None
        self._tensor = tensor if self._slot is None else without_history(tensor)

    def unpack(self, node: Node) -> Tensor:
        tensor = self._tensor
        if tensor._version != self._version:
            raise OpRuntimeError(
                f"{node.label} needs the {tensor_summary(tensor.dtype.name, tensor.shape, tensor.device.type)} that it "
                f"saved at version {self._version}, but an inplace operation has modified it to {tensor._version}",
                hint="write to a clone(), or use the op's functional form",
            )
        if self._slot is not None and tensor._runtime.local.allowed & NEEDS_GRAD:
            tensor = without_history(tensor)
            tensor.grad_fn, tensor.output_nr = node, self._slot
            tensor._keys |= NEEDS_GRAD
        return tensor


def without_history(tensor: Tensor) -> Tensor:
    alias = tensor.data
    alias._counter = tensor._version_counter()
    return alias


class SavedValues:
    """Named values, with tensors at any depth, that one node needs."""

    def __init__(self) -> None:
        self._values: dict[str, Any] | None = {}
        self._holds_tensors = False

    def save(self, name: str, value: Any, node: Node) -> None:
        def pack(tensor: Tensor) -> SavedTensor:
            self._holds_tensors = True
            return SavedTensor(tensor, node)

        assert self._values is not None
        self._values[name] = map_tensors(pack, value)

    def unpack(self, node: Node) -> dict[str, Any]:
        if self._values is None:
            raise OpRuntimeError(
                f"cannot go backward through {node.label} a second time: its saved tensors were freed",
                hint="pass retain_graph=True to the first backward()",
            )
        return {name: _unpacked(value, node) for name, value in self._values.items()}

    def release(self) -> None:
        if self._holds_tensors:
            self._values = None


def _unpacked(value: Any, node: Node) -> Any:
    if type(value) in (list, tuple):
        return type(value)([_unpacked(item, node) for item in value])
    return value.unpack(node) if isinstance(value, SavedTensor) else value
