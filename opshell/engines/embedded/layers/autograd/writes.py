"""How a write in place changes history: the written tensor's, its base's, and that of every other view of the base."""

from __future__ import annotations

from typing import Any, NamedTuple

from opshell.core.errors import OpRuntimeError
from opshell.engines.embedded.aten.derivatives.views import as_strided_backward
from opshell.engines.embedded.dispatch.operator import Operator
from opshell.engines.embedded.tensor.backward import Gradients, Node
from opshell.engines.embedded.tensor.dtypes import DType, contiguous_format
from opshell.engines.embedded.tensor.geometry import Placement
from opshell.engines.embedded.tensor.tensor import Tensor


def require_recordable(op: Operator, tensor: Tensor) -> None:
    """Refuse an in-place write that needs a gradient and that autograd could not record."""
    base = tensor if tensor._base is None else tensor._base
    if tensor._write_ban:
        raise OpRuntimeError(f"{op.full_name} cannot write this view in place: {tensor._write_ban}", hint="clone() it")
    if (base.is_leaf and base.requires_grad) or (tensor.requires_grad and (tensor.is_leaf or base.is_leaf)):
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
        if view._base is base:
            AsStridedBackward0(base, view).adopt(view)


class _Region(NamedTuple):
    """Where a base or its view lies, in units that both share. If only one is complex, it counts as pairs of reals."""

    placement: Placement
    dtype: DType
    is_in_pairs: bool

    @classmethod
    def of(cls, tensor: Tensor, other: Tensor) -> _Region:
        size, stride, offset = placement = tensor._placement()
        if other.is_complex() or not tensor.is_complex():
            return cls(placement, tensor.dtype, False)
        return cls(Placement((*size, 2), (*(2 * step for step in stride), 1), 2 * offset), tensor.dtype, True)

    def to_units(self, grad: Tensor) -> Any:
        return grad._runtime.aten.view_as_real(grad.to(self.dtype)) if self.is_in_pairs else grad

    def from_units(self, grad: Tensor) -> Any:
        if not self.is_in_pairs:
            return grad
        return grad._runtime.aten.view_as_complex(grad.clone(memory_format=contiguous_format))


class CopySlices(Node):
    """The node of a base tensor, part of which was written through a view."""

    def __init__(self, write: Node, base: Tensor, view: Tensor) -> None:
        super().__init__("CopySlices", [base._edge(), *write.edges[1:]])
        self._write = write
        self._base, self._view = _Region.of(base, view), _Region.of(view, base)

    def apply(self, grads: Gradients) -> Gradients:
        base, view, grad = self._base.placement, self._view.placement, self._base.to_units(grads[0])
        whole = grad.new_empty_strided(base.size, base.stride).copy_(grad)
        part = whole.as_strided(view.size, view.stride, view.offset - base.offset)
        of_old_values, *others = self._write.apply([self._view.from_units(part.clone())])
        if of_old_values is None:
            part.zero_()
        else:
            part.copy_(self._view.to_units(of_old_values))
        return [self._base.from_units(whole), *others]

    def release(self) -> None:
        self._write.release()


class AsStridedBackward0(Node):
    """The node of a view whose base was written since. It replaces the node of the op that made the view."""

    def __init__(self, base: Tensor, view: Tensor) -> None:
        super().__init__("AsStridedBackward0", [base._edge()])
        self._base, self._view = _Region.of(base, view), _Region.of(view, base)

    def apply(self, grads: Gradients) -> Gradients:
        base, view = self._base, self._view
        return [base.from_units(as_strided_backward(view.to_units(grads[0]), base.placement, view.placement))]
