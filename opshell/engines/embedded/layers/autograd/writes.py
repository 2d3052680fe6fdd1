"""How a write in place changes history: the written tensor's, its base's, and that of every other view of the base."""

from __future__ import annotations

from typing import Any

from opshell.core.errors import OpRuntimeError
from opshell.engines.embedded.aten.derivatives.views import as_strided_backward
from opshell.engines.embedded.dispatch.operator import Operator
from opshell.engines.embedded.tensor.backward import Gradients, Node
from opshell.engines.embedded.tensor.geometry import Placement
from opshell.engines.embedded.tensor.tensor import Tensor


def require_recordable(op: Operator, tensor: Tensor) -> None:
    """Refuse an in-place write that needs a gradient and that autograd could not record."""
    base = tensor if tensor._base is None else tensor._base
    if tensor._write_ban:
        raise OpRuntimeError(f"{op.full_name} cannot write this view in place: {tensor._write_ban}", hint="clone() it")
    if any(each.requires_grad and each.is_leaf for each in (tensor, base)):
        what = "a leaf" if tensor.is_leaf else "a view of a leaf"
        message = f"{op.full_name} cannot write in place to {what} that requires gradients"
        raise OpRuntimeError(message, hint="do it inside `with no_grad():`, or on a clone()")


def record_write(tensor: Tensor, node: Node) -> None:
    """Make a node the history of a tensor that it wrote. The node's first edge is for the old values."""
    base = tensor._base
    if base is None:
        base = tensor
        node.adopt(tensor)
    else:
        node.add_slot(tensor)
        CopySlices(node, base, tensor).adopt(base)
    if base._storage is None:
        return
    others: list[Any] = base._storage.tensors.values()
    for view in others:
        if view._base is base and view.dtype is base.dtype:
            AsStridedBackward0(base, view).adopt(view)


class CopySlices(Node):
    """The node of a base tensor, part of which was written through a view."""

    def __init__(self, write: Node, base: Tensor, view: Tensor) -> None:
        super().__init__("CopySlices", [base._edge(), *write.edges[1:]])
        self._write = write
        self._base = base._placement()
        self._view = view._placement()

    def apply(self, grads: Gradients) -> Gradients:
        (grad,) = grads
        whole = grad.new_empty_strided(self._base.size, self._base.stride).copy_(grad)
        part = whole.as_strided(self._view.size, self._view.stride, self._view.offset - self._base.offset)
        of_old_values, *others = self._write.apply([part.clone()])
        if of_old_values is None:
            part.zero_()
        else:
            part.copy_(of_old_values)
        return [whole, *others]

    def release(self) -> None:
        self._write.release()


class AsStridedBackward0(Node):
    """The node of a view whose base was written since. It replaces the node of the op that made the view."""

    def __init__(self, base: Tensor, view: Tensor) -> None:
        super().__init__("AsStridedBackward0", [base._edge()])
        self._placements: tuple[Placement, Placement] = (base._placement(), view._placement())

    def apply(self, grads: Gradients) -> Gradients:
        return [as_strided_backward(grads[0], *self._placements)]
