"""What each node was seen to do in one run: which kernels served it, and where its results lay. Plans rest on this."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from opshell.core import keys as key_bits
from opshell.core.keys import NEEDS_GRAD
from opshell.core.trees import leaves
from opshell.engines.embedded.dispatch.operator import Kernel, Operator, Route
from opshell.engines.embedded.graph.layouts import Layout, layout_of
from opshell.engines.embedded.graph.program import Node, Value
from opshell.engines.embedded.graph.watching import WATCHED, Watch, keys_of_call
from opshell.engines.embedded.layers.backend_select import selected_backend
from opshell.engines.embedded.tensor.geometry import Shape
from opshell.engines.embedded.tensor.runtime import Runtime
from opshell.engines.embedded.tensor.tensor import Tensor

Serving = tuple[tuple[str, Kernel | None], ...]  # each key that a call meets, with its kernel

# What the built-in kernels at these keys do during inference, a plan can do without them.
_SKIPPABLE = (*key_bits.BACKENDS, "BackendSelect", "ADInplaceOrView", "Undefined")


class Situation(NamedTuple):
    """The conditions under which a profile, and the plan made from it, are valid."""

    included: int
    allowed: int  # with gradients on, since a plan runs without them either way
    layouts: tuple[Layout, ...]


def situation_of(runtime: Runtime, layouts: Sequence[Layout]) -> Situation:
    local = runtime.local
    return Situation(local.included & ~WATCHED, local.allowed & ~WATCHED | NEEDS_GRAD, tuple(layouts))


class Outcome(NamedTuple):
    """A tensor that a node returned."""

    layout: Layout
    stride: Shape
    source: Value | None = None  # the argument whose memory it shows
    offset: int = 0  # from that argument's first element
    is_source: bool = False  # the very same object


class Run(NamedTuple):
    """One call of an op, before it is known which Values its tensors are."""

    result: Any
    keys: int
    obstacle: str  # why only the dispatcher can make this call; empty if built-in kernels did all of it
    tags: frozenset[str]  # of the op, and of those that it called
    reshapes: bool  # it changed an argument's size, strides or memory


class Seen(NamedTuple):
    keys: int
    obstacle: str
    reshapes: bool
    outcomes: dict[Value, Outcome]


class Profile:
    def __init__(self, watch: Watch) -> None:
        self.nodes: dict[Node, Seen] = {}
        self._watch = watch
        self._serving: dict[tuple[Operator, int], Serving] = {}

    def is_current(self) -> bool:
        """Whether every op that ran is still served by the same kernels."""
        return all(not op.removed and serving(op, keys) == kernels for (op, keys), kernels in self._serving.items())

    def run(self, op: Operator, call: Callable[..., Any], values: Sequence[Any]) -> Run:
        obstacles, tags = [], set()

        def note(op: Operator, route: Route, values: Sequence[Any]) -> Any:
            keys = _with_backend(op, values)
            if (op, keys) not in self._serving:
                self._serving[op, keys] = serving(op, keys)
            obstacles.append(_obstacle(op, self._serving[op, keys]))
            tags.update(_tags(op, values))
            return route(*values)

        tensors = leaves(list(values), Tensor)
        arrays = [tensor._array for tensor in tensors]
        keys = keys_of_call(op, values) & ~NEEDS_GRAD
        with self._watch.by(note):
            result = note(op, call, values)
        moved = any(tensor._array is not array for tensor, array in zip(tensors, arrays, strict=True))
        reshapes = moved or "inplace_view" in op.tags
        return Run(result, keys, next(filter(None, obstacles), ""), frozenset(tags), reshapes)

    def add(self, node: Node, run: Run, values: Sequence[Any], results: Sequence[Any]) -> None:
        """`results` has an item for each of the node's outputs."""
        tensor_inputs = [value for value in node.inputs if value.is_tensor]
        given = dict(zip(tensor_inputs, leaves(list(values), Tensor), strict=True))
        written_first = {value: given[value] for value in (*node.written, *given) if value.is_tensor}
        pairs = zip(node.outputs, results, strict=True)
        outcomes = {value: _outcome(result, written_first) for value, result in pairs if value.is_tensor}
        self.nodes[node] = Seen(run.keys, run.obstacle, run.reshapes, outcomes)


def serving(op: Operator, keys: int) -> Serving:
    met = key_bits.walk(keys) + ["Undefined"] * (not keys & key_bits.ALL_BACKENDS)
    return tuple((key, op.lookup(key)[1]) for key in met)


def _with_backend(op: Operator, values: Sequence[Any]) -> int:
    keys = keys_of_call(op, values) & key_bits.ALL_KEYS
    is_factory = op.namespace == "aten" and not keys & key_bits.ALL_BACKENDS
    return keys | key_bits.BITS[selected_backend(op, values)] if is_factory else keys


def _obstacle(op: Operator, kernels: Serving) -> str:
    for key, kernel in kernels:
        if kernel is not None and kernel.source.origin != "builtin" and kernel.link is not None:
            owner = "your" if kernel.source.origin == "user" else f"a {kernel.source.origin}"
            return f"{owner} kernel serves {op.full_name} at {key}"
        if kernel is not None and kernel.source.origin != "builtin":
            return f"{op.full_name} falls through {key} ({kernel.source})"
        if kernel is not None and kernel.link is not None and key not in _SKIPPABLE and not key.startswith("Autograd"):
            return f"the {key} layer is on"
    return "" if op.namespace == "aten" else f"{op.full_name} is a custom op"


def _tags(op: Operator, values: Sequence[Any]) -> set[str]:
    """The op's tags, with `dynamic_output_shape` corrected where the arguments tell more than the tag does."""
    tags = set(map(str, op.tags))
    if op.full_name == "aten::tensor_split.tensor_indices_or_sections":  # it reads a tensor without calling an op
        tags.add("dynamic_output_shape")
    by_position = op.full_name == "aten::index.Tensor" and all(t._array.itemsize > 1 for t in leaves(values[1], Tensor))
    if by_position or (op.full_name == "aten::one_hot" and values[1] >= 0):
        tags.discard("dynamic_output_shape")
    return tags


def _outcome(result: Tensor, given: dict[Value, Tensor]) -> Outcome:
    layout = layout_of(result)
    outcome = Outcome(layout._replace(keys=layout.keys & ~NEEDS_GRAD), result.stride())
    for value, tensor in given.items():
        if result is tensor or (result._storage is not None and result._storage is tensor._storage):
            return outcome._replace(source=value, offset=result._offset - tensor._offset, is_source=result is tensor)
    return outcome
