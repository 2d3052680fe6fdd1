"""What autograd keeps on a tensor. The kernels in `opshell.engines.embedded.layers` fill it in."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from opshell.core.errors import OpRuntimeError, OpTypeError
from opshell.core.keys import INFERENCE, NEEDS_GRAD
from opshell.engines.embedded.dispatch.dispatcher import Handle
from opshell.engines.embedded.tensor.memory import TensorMemory

if TYPE_CHECKING:
    from typing_extensions import Self

    from opshell.engines.embedded.tensor.backward import Edge, Node


class VersionCounter:
    """Counts the writes to a tensor and all its views."""

    value = 0


class TensorGradients(TensorMemory):
    _grad: Any = None
    grad_fn: Node | None = None
    output_nr = 0
    _base: Any = None  # the tensor that this one is a view of, never a view itself
    _write_ban = ""  # why autograd could not follow a write to this view
    _made_at = 0  # the version at which such a view was made
    _after_accumulating: Sequence[Callable[[Any], None]] = ()
    _retained_at: Edge | None = None  # where `retain_grad` listens
    _counter: VersionCounter | None = None
    _accumulator: Edge | None = None  # where a leaf's gradient goes
    _accumulated_for: object = None  # the array that the leaf had when that was last looked up

    @property
    def grad(self) -> Any:
        return self._grad

    @grad.setter
    def grad(self, grad: Any) -> None:
        if grad is not None:
            if not isinstance(grad, TensorMemory):
                raise OpTypeError(f"a gradient is a tensor or None, not {type(grad).__name__}")
            if grad is self:
                raise OpRuntimeError("a tensor cannot be its own gradient")
            for fact in ("shape", "dtype", "device"):
                if (theirs := getattr(grad, fact)) != (mine := getattr(self, fact)):
                    raise OpRuntimeError(f"the gradient's {fact} must be the tensor's, {mine}, and not {theirs}")
        self._grad = grad

    @grad.deleter
    def grad(self) -> None:
        self._grad = None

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
        return self._alias(self._keys & ~NEEDS_GRAD)

    @data.setter
    def data(self, new: TensorMemory) -> None:
        if not isinstance(new, TensorMemory):
            raise OpTypeError(f"a tensor's data is a tensor, not {type(new).__name__}")
        if self.requires_grad and not (new.is_floating_point() or new.is_complex()):
            raise OpRuntimeError(f"the data of a tensor that requires gradients cannot be {new.dtype}")
        if new.device is not self.device:
            raise OpRuntimeError(f"the data of a tensor on {self.device} cannot be on {new.device}")
        self._place(new.untyped_storage(), new.shape, new.stride(), new.storage_offset(), new._array.dtype)

    def detach_(self) -> Self:
        if self._base is not None:
            raise OpRuntimeError("a view cannot be detached in place", hint="use detach()")
        self.grad_fn = None
        return self.requires_grad_(False)

    def backward(
        self, gradient: Any = None, retain_graph: bool | None = None, create_graph: bool = False, inputs: Any = None
    ) -> None:
        """Add this tensor's gradient with respect to each leaf behind it, or each of `inputs`, to that one's `grad`."""
        from opshell.engines.embedded.tensor.backward import run_backward

        run_backward(self, gradient, create_graph if retain_graph is None else retain_graph, create_graph, inputs)

    def register_hook(self, hook: Callable[[Any], Any]) -> Handle:
        """Call `hook(grad)` with this tensor's gradient. What it returns, unless None, replaces that."""
        node, slot = self._required_edge()
        node.hooks = node.hooks or {}
        return _appended(node.hooks.setdefault(slot, []), hook)

    def register_post_accumulate_grad_hook(self, hook: Callable[[Any], None]) -> Handle:
        """Call `hook(leaf)` whenever this leaf's `grad` has been added to."""
        if self._required_edge()[0] is self.grad_fn:
            raise OpRuntimeError("only a leaf accumulates gradients", hint="use register_hook()")
        return _appended(vars(self).setdefault("_after_accumulating", []), hook)

    def retain_grad(self) -> None:
        """Fill in `grad` although this tensor is no leaf."""
        node, slot = edge = self._required_edge()
        if self.grad_fn is not None:
            if self._retained_at is not None:
                del self._retained_at[0].retainers[self._retained_at[1]]
            node.retainers = {**node.retainers, slot: weakref.ref(self)}
            self._retained_at = edge

    @property
    def retains_grad(self) -> bool:
        return self._retained_at is not None

    def _version_counter(self) -> VersionCounter:
        if self._counter is None:
            self._counter = VersionCounter()
        return self._counter

    def _required_edge(self) -> Edge:
        edge = self._edge()
        if edge is None:
            raise OpRuntimeError("this tensor does not require gradients", hint="make a leaf with requires_grad=True")
        return edge

    def _edge(self) -> Edge | None:
        """Where this tensor's gradient goes."""
        if self._write_ban and self._base.requires_grad and self._version != self._made_at:
            message = f"this view's base was modified inplace, and autograd cannot follow that: {self._write_ban}"
            raise OpRuntimeError(message, hint="take the view again after the write, or clone() it before")
        if self.grad_fn is not None:
            return self.grad_fn, self.output_nr
        if not self._keys & NEEDS_GRAD:
            return None
        if self._accumulated_for is not self._array:
            self._accumulator, self._accumulated_for = self._fitting_accumulator(), self._array
        return self._accumulator

    def _fitting_accumulator(self) -> Edge:
        """A leaf keeps its node when it gets other memory, so that earlier graphs and later ones meet in that node."""
        from opshell.engines.embedded.tensor.backward import AccumulateGrad

        old = self._accumulator
        if old is not None and old[0].slots[0][:2] == (self._array.shape, self._array.dtype):
            return old
        node = AccumulateGrad(self)
        node.hooks = old[0].hooks if old else None
        return node, 0


def _appended(hooks: list[Any], hook: Callable[[Any], Any]) -> Handle:
    hooks.append(hook)
    return Handle(lambda: hooks.remove(hook))
