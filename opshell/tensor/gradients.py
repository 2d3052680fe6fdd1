"""What autograd keeps on a tensor. The kernels in `opshell.layers` fill it in."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

from opshell.dispatch.dispatcher import Handle
from opshell.dispatch.keys import INFERENCE, NEEDS_GRAD
from opshell.errors import OpRuntimeError
from opshell.tensor.memory import TensorMemory

if TYPE_CHECKING:
    from opshell.tensor.backward import Edge, Node


class VersionCounter:
    """Counts the writes to a tensor and all its views."""

    value = 0


class TensorGradients(TensorMemory):
    grad: Any = None
    grad_fn: Node | None = None
    output_nr = 0
    _base: Any = None  # the tensor that this one is a view of, never a view itself
    _write_ban = ""  # why autograd could not follow a write to this view
    _counter: VersionCounter | None = None
    _accumulator: Edge | None = None  # where a leaf's gradient goes
    _accumulated_for: object = None

    @property
    def requires_grad(self) -> bool:
        return bool(self._keys & NEEDS_GRAD)

    @requires_grad.setter
    def requires_grad(self, value: bool) -> None:
        self.requires_grad_(value)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        if not requires_grad:
            if self.grad_fn is not None:
                raise OpRuntimeError("only a leaf can stop requiring gradients", hint="use detach()")
            self._keys &= ~NEEDS_GRAD
        elif not (self.is_floating_point() or self.is_complex()):
            raise OpRuntimeError(f"only floating point tensors can require gradients, and this one is {self.dtype}")
        elif self.is_inference() and not self._runtime.local.included & INFERENCE:
            raise OpRuntimeError("a tensor made in inference mode cannot require gradients", hint="clone() it")
        else:
            self._keys |= NEEDS_GRAD
        return self

    @property
    def is_leaf(self) -> bool:
        return self.grad_fn is None

    @property
    def _version(self) -> int:
        if self.is_inference():
            raise OpRuntimeError("a tensor made in inference mode has no version counter")
        return self._counter.value if self._counter else 0

    def _is_view(self) -> bool:
        return self._base is not None

    @property
    def data(self) -> Self:
        """The same memory, with no history and a version counter of its own."""
        return self._view(self.shape, self.stride())

    @data.setter
    def data(self, new: TensorMemory) -> None:
        if new.device is not self.device:
            raise OpRuntimeError(f"the data of a tensor on {self.device} cannot be on {new.device}")
        self._place(new.untyped_storage(), new.shape, new.stride(), new.storage_offset(), new._array.dtype)

    def detach_(self) -> Self:
        if self._base is not None:
            raise OpRuntimeError("a view cannot be detached in place", hint="use detach()")
        self.grad_fn = None
        return self.requires_grad_(False)

    def backward(self, gradient: Any = None, retain_graph: bool | None = None, create_graph: bool = False) -> None:
        """Add this tensor's gradient with respect to each leaf behind it to that leaf's `grad`."""
        from opshell.tensor.backward import run_backward

        run_backward(self, gradient, create_graph if retain_graph is None else retain_graph, create_graph)

    def register_hook(self, hook: Callable[[Any], Any]) -> Handle:
        """Call `hook(grad)` with this tensor's gradient. What it returns, unless None, replaces that."""
        edge = self._edge()
        if edge is None:
            raise OpRuntimeError("this tensor does not require gradients, so none will reach it")
        node, slot = edge
        node.hooks = node.hooks or {}
        hooks = node.hooks.setdefault(slot, [])
        hooks.append(hook)
        return Handle(lambda: hooks.remove(hook))

    def retain_grad(self) -> None:
        """Fill in `grad` although this tensor is no leaf."""
        from opshell.tensor.backward import accumulate

        reference = weakref.ref(self)

        def keep(grad: Any) -> None:
            if (tensor := reference()) is not None:
                accumulate(tensor, grad)

        if self.grad_fn is not None or not self.requires_grad:
            self.register_hook(keep)

    def _version_counter(self) -> VersionCounter:
        if self._counter is None:
            self._counter = VersionCounter()
        return self._counter

    def _edge(self) -> Edge | None:
        """Where this tensor's gradient goes."""
        if self.grad_fn is not None:
            return self.grad_fn, self.output_nr
        if not self._keys & NEEDS_GRAD:
            return None
        if self._accumulated_for is not self._array:  # a new leaf, or one whose shape may have changed
            from opshell.tensor.backward import AccumulateGrad

            node = AccumulateGrad(self)
            node.hooks = self._accumulator[0].hooks if self._accumulator else None
            self._accumulator, self._accumulated_for = (node, 0), self._array
        return self._accumulator
