"""The graph that autograd records, and the walk back through it."""

from __future__ import annotations

import heapq
import itertools
import threading
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from opshell.core.errors import OpRuntimeError
from opshell.core.keys import NEEDS_GRAD
from opshell.engines.embedded.dispatch.threads import KeyGuard
from opshell.engines.embedded.tensor.dtypes import NumpyType, dtype_of
from opshell.engines.embedded.tensor.geometry import Shape

if TYPE_CHECKING:
    from opshell.engines.embedded.tensor.tensor import Tensor

Edge = tuple["Node", int]  # a node, and which of its op's results
Slot = tuple[Shape, NumpyType, int]  # the shape, dtype and keys of a result, which its gradient must match
Gradients = Sequence[Any]  # tensors, or None for zero

node_numbers = itertools.count()


class _Running(threading.local):
    node: Node | None = None  # the one whose gradients this thread is computing


running = _Running()


class Node:
    """One recorded call. It turns the gradients of its results into one for each of its edges."""

    hooks: dict[int, list[Callable[[Any], Any]]] | None = None  # by slot
    retainers: dict[int, Callable[[], Any]] = {}  # noqa: RUF012  by slot, weak references to results that keep their grad

    def __init__(self, label: str, edges: Sequence[Edge | None]) -> None:
        self.label = label
        self.edges = edges
        self.slots: list[Slot] = []
        self.sequence = next(node_numbers)

    def name(self) -> str:
        return self.label

    @property
    def next_functions(self) -> tuple[tuple[Node | None, int], ...]:
        return tuple(edge or (None, 0) for edge in self.edges)

    def apply(self, grads: Gradients) -> Gradients:
        raise NotImplementedError

    def release(self) -> None:
        """Let go of the saved tensors."""

    def add_slot(self, tensor: Any) -> None:
        self.slots.append((tensor._array.shape, tensor._array.dtype, tensor._keys))

    def adopt(self, result: Tensor) -> None:
        """Make this node the `grad_fn` of one more result."""
        result.grad_fn, result.output_nr = self, len(self.slots)
        self.add_slot(result)
        result._keys |= NEEDS_GRAD
        if result._retained_at is not None:
            result.retain_grad()  # it was written in place, and its gradient is now this node's

    def __repr__(self) -> str:
        return f"<{self.label}>"


@cache
def named(kind: type[Node], name: str) -> Any:
    """A subclass of this name, since `type(y.grad_fn).__name__` is how programs tell nodes apart."""
    return type(name, (kind,), {"__module__": kind.__module__})


class AccumulateGrad(Node):
    def __init__(self, leaf: Any) -> None:
        super().__init__("AccumulateGrad", ())
        self._leaf = weakref.ref(leaf)  # the leaf holds this node
        self.add_slot(leaf)

    @property
    def variable(self) -> Any:
        return self._leaf()

    def apply(self, grads: Gradients) -> Gradients:
        leaf = self.variable
        if leaf is not None and leaf.requires_grad:
            accumulate(leaf, grads[0])
            for hook in list(leaf._after_accumulating):
                hook(leaf)
        return ()


def accumulate(tensor: Tensor, grad: Tensor) -> None:
    if tensor._grad is None:
        tensor._grad = tensor._runtime.aten.empty_like.default(tensor).copy_(grad)
        tensor._grad._counter = None  # that was no write to count
    elif tensor._runtime.local.allowed & NEEDS_GRAD or tensor.grad_fn is not None:
        tensor._grad = tensor._grad + grad
    else:
        tensor._grad.add_(grad)


def run_backward(root: Any, gradient: Any, retain_graph: bool, create_graph: bool, inputs: Any = None) -> None:
    edge = root._required_edge()
    if gradient is None and root.is_complex():
        raise OpRuntimeError("backward() of a complex tensor needs a gradient", hint="or make the loss real")
    if gradient is None and root.numel() != 1:
        raise OpRuntimeError(f"backward() of {root.numel()} elements needs a gradient", hint="or call sum() first")
    if gradient is not None and not (hasattr(gradient, "_keys") and gradient.shape == root.shape):
        raise OpRuntimeError(f"the gradient must be a tensor of the shape {list(root.shape)}")
    if gradient is not None and gradient.is_complex() != root.is_complex():
        raise OpRuntimeError(f"the gradient of a {root.dtype} tensor cannot be {gradient.dtype}")
    runtime, wanted = root._runtime, None if inputs is None else _nodes_of(inputs)
    with KeyGuard(runtime.local, allow=NEEDS_GRAD) if create_graph else runtime.no_grad():
        gradient = runtime.aten.ones_like.default(root) if gradient is None else gradient
        outer = running.node
        try:
            _walk(edge, _fitted(gradient, edge, "backward"), retain_graph, wanted)
        finally:
            running.node = outer


class _Roots(Node):
    """Starts one backward pass at several tensors."""

    def __init__(self, roots: Sequence[Tensor], gradients: Gradients) -> None:
        super().__init__("backward", [root._required_edge() for root in roots])
        self._gradients = gradients
        self.add_slot(gradients[0])

    def apply(self, grads: Gradients) -> Gradients:
        return self._gradients


def run_backward_together(roots: Sequence[Tensor], gradients: Gradients) -> None:
    outer = running.node
    try:
        with roots[0]._runtime.no_grad():
            _walk((_Roots(roots, gradients), 0), gradients[0], retain_graph=False, wanted=None)
    finally:
        running.node = outer


def _nodes_of(inputs: Any) -> set[Node]:
    tensors = [inputs] if hasattr(inputs, "_keys") else list(inputs)
    if not tensors or not all(hasattr(tensor, "_keys") for tensor in tensors):
        raise OpRuntimeError("the inputs of backward() are one tensor or more")
    for tensor in tensors:
        tensor.retain_grad()
    return {tensor._edge()[0] for tensor in tensors}


def _leading_to(wanted: set[Node], nodes: Iterable[Node]) -> set[Node]:
    """The nodes that must run for the wanted ones to get their gradients."""
    feeders = defaultdict(list)
    for node in nodes:
        for edge in filter(None, node.edges):
            feeders[edge[0]].append(node)
    found: set[Node] = {node for node in wanted if isinstance(node, AccumulateGrad)}
    unvisited = list(wanted)
    while unvisited:
        new = set(feeders[unvisited.pop()]) - found
        found |= new
        unvisited += new
    return found


def _walk(start: Edge, gradient: Tensor, retain_graph: bool, wanted: set[Node] | None) -> None:
    """Run each node after all the nodes that feed it. Among those that are ready, the one recorded last runs first."""
    first, slot = start
    waiting = _count_feeders(first)
    needed = None if wanted is None else _leading_to(wanted, [first, *waiting])
    arrived: dict[Node, dict[int, Tensor]] = {first: {slot: gradient}}
    ready = [(-first.sequence, first)]
    while ready:
        _, node = heapq.heappop(ready)
        running.node = node
        grads = {slot: _after_hooks(node, slot, grad) for slot, grad in arrived.pop(node, {}).items()}
        if needed is not None and node not in needed:
            continue  # and neither is anything behind it
        outgoing = node.apply([grads.get(slot) for slot in range(len(node.slots))]) if grads else ()
        if not retain_graph:
            node.release()
        for edge, grad in itertools.zip_longest(node.edges, outgoing):
            if edge is None:
                continue
            target, slot = edge
            if grad is not None and (wanted is None or target in wanted or target in (needed or ())):
                grad, sums = _fitted(grad, edge, node.label), arrived.setdefault(target, {})
                sums[slot] = sums[slot] + grad if slot in sums else grad
            waiting[target] -= 1
            if not waiting[target]:
                heapq.heappush(ready, (-target.sequence, target))


def _count_feeders(first: Node) -> Counter[Node]:
    feeders: Counter[Node] = Counter()
    unvisited = [first]
    while unvisited:
        for edge in unvisited.pop().edges:
            if edge is not None:
                feeders[edge[0]] += 1
                if feeders[edge[0]] == 1:
                    unvisited.append(edge[0])
    return feeders


def _after_hooks(node: Node, slot: int, grad: Tensor) -> Tensor:
    for hook in list(node.hooks.get(slot, ())) if node.hooks else ():
        replacement = hook(grad)
        if replacement is not None:
            if getattr(replacement, "shape", None) != grad.shape or replacement.dtype is not grad.dtype:
                raise OpRuntimeError(f"a hook must return None, or a {grad.dtype} tensor of {list(grad.shape)}")
            grad = replacement
    if slot in node.retainers and (tensor := node.retainers[slot]()) is not None:
        accumulate(tensor, grad)
    return grad


def _fitted(grad: Tensor, edge: Edge, label: str) -> Tensor:
    """A gradient summed over what was broadcast, in the dtype and on the device of the tensor that it is for."""
    shape, numpy_type, keys = edge[0].slots[edge[1]]
    if grad._array.shape != shape:
        added = grad.ndim - len(shape)
        if added < 0 or any(size not in (1, had) for size, had in zip(shape, grad.shape[added:], strict=True)):
            raise OpRuntimeError(f"{label} gave a gradient of the shape {list(grad.shape)} for one of {list(shape)}")
        dims = [dim for dim, had in enumerate(grad.shape) if dim < added or had != shape[dim - added]]
        grad = grad.sum(dims, keepdim=True)
        grad = grad.view(shape) if added else grad
    dtype, device = dtype_of(numpy_type), grad._runtime.device_of(keys)
    return grad if grad.dtype is dtype and grad.device is device else grad.to(device, dtype)
