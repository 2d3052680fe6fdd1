"""Deciding how each node of a static graph runs, and which memory is the plan's to reuse.

Note [Whose memory]. A view is a slot that shows part of another, its root. A root that an out= kernel fills is *owned*
by the plan. It *escapes* if it or a view of it is returned, or given to a kernel that is not opshell's own, which might
keep it or hand it back. Only owned roots that do not escape share buffers. All other memory is new in every call or is
the caller's, and nodes run in their order, so it may alias in any way without the plan having to know.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from opshell.core.keys import ALL_BACKENDS, BACKEND_BIT, NEEDS_GRAD, highest_backend
from opshell.core.schema import returns_view
from opshell.core.trees import leaves, map_leaves
from opshell.core.wording import listed
from opshell.engines.embedded.dispatch.operator import Route
from opshell.engines.embedded.graph.layouts import Layout
from opshell.engines.embedded.graph.native import Choice
from opshell.engines.embedded.graph.out_kernels import RECIPES, Calls
from opshell.engines.embedded.graph.profile import Profile, Seen
from opshell.engines.embedded.graph.program import Node, Program, Value
from opshell.engines.embedded.tensor.dtypes import dtype_of
from opshell.engines.embedded.tensor.geometry import Shape

How = Literal["native", "out=", "boxed"]

_REGISTERED = "registered with register_native"


@dataclass(eq=False)
class Slot:
    """A value as the generated function holds it: as an array, as a Tensor, or as both."""

    number: int
    known_layout: Layout | None  # None for what is no tensor
    stride: Shape = ()
    base: Slot | None = None  # a view's root
    offset: int = 0  # from the root's first element
    is_detached: bool = False
    is_owned: bool = False
    escapes: bool = False
    last_use: int = -1  # a root's, as the index of a step
    as_array: bool = False
    as_tensor: bool = False

    @property
    def layout(self) -> Layout:
        assert self.known_layout is not None
        return self.known_layout

    @property
    def root(self) -> Slot:
        return self.base or self

    def need_array(self) -> None:
        self.as_array = True
        if self.base is not None and self.base.is_one_block:
            self.base.as_array = True
        elif self.base is not None:
            self.need_tensor()

    def need_tensor(self) -> None:
        self.as_tensor = self.root.as_tensor = True

    @property
    def is_one_block(self) -> bool:
        """Whether numpy can make views straight on this root's memory."""
        return self.is_owned or self.layout.is_contiguous


@dataclass(eq=False)
class Step:
    node: Node
    how: How
    reason: str
    arguments: Sequence[Any] = ()  # the node's, with slots for Values
    made: list[Slot] = field(default_factory=list)
    calls: Calls = field(default_factory=list)  # an out= kernel's
    native: Route | None = None  # a registered one
    keys: int = 0
    runs_users_code: bool = False

    @property
    def calls_out(self) -> bool:
        """Whether the step runs code that the plan does not control, so its results' layouts have to be checked."""
        return self.how == "boxed" or self.native is not None


class Planner:
    """`steps` are for the generated function. The nodes after them, if any, are left to the interpreter."""

    def __init__(self, program: Program, layouts: Sequence[Layout], profile: Profile, choices: Mapping[Node, Choice]):
        self.program = program
        self.slots: dict[Value, Slot] = {}
        self.steps: list[Step] = []
        self.rest: list[Step] = []
        self._count = 0
        for value, layout in zip(program.inputs, layouts, strict=True):
            self.slots[value] = self._slot(layout._replace(keys=layout.keys & ~NEEDS_GRAD))
        reshaper = ""
        for node in program.live_nodes:
            seen, choice = profile.nodes[node], choices[node]
            reshaper = reshaper or (node.op.full_name if seen.reshapes else "")
            if not reshaper:
                self._use(node.inputs)
                self.steps.append(self._lower(node, seen, choice))
            elif choice.route is not None:
                self.rest.append(Step(node, "native", _REGISTERED, native=choice.route))
            else:
                self.rest.append(Step(node, "boxed", choice.objection or f"{reshaper} changes a layout in place"))
        self._use([value for step in self.rest for value in step.node.inputs if value in self.slots])
        returned = [value for value in program.outputs if value in self.slots]
        self._use(returned)
        for value in returned:
            self.slots[value].need_tensor()
            self.slots[value].root.escapes = True

    def _slot(self, layout: Layout | None, **traits: Any) -> Slot:
        self._count += 1
        return Slot(self._count, layout, last_use=len(self.steps), **traits)

    def _use(self, values: Sequence[Value]) -> None:
        for value in values:
            self.slots[value].root.last_use = len(self.steps)

    def _lower(self, node: Node, seen: Seen, choice: Choice) -> Step:
        arguments = map_leaves(lambda leaf: self.slots[leaf] if type(leaf) is Value else leaf, node.arguments)
        step = Step(node, "boxed", choice.objection or seen.obstacle, arguments, keys=seen.keys)
        if choice.route is not None:
            step.how, step.reason, step.native = "native", _REGISTERED, choice.route
        elif not step.reason and node.mode is not None and not node.mode.is_no_grad:
            step.reason = f"it runs under {node.mode}"
        elif not step.reason and node.takes_computed_numbers:
            step.reason = "it takes a number that the graph computes"
        step.runs_users_code = bool(step.reason)
        if not step.reason and _is_plain_view(step, seen):
            return self._as_view(step, seen)
        step.reason = step.reason or self._try_out_kernel(step, seen)
        return step if step.how == "out=" else self._as_call(step, seen)

    def _as_view(self, step: Step, seen: Seen) -> Step:
        source = self.slots[step.node.inputs[0]]
        is_detached = source.is_detached or step.node.op.full_name == "aten::detach"
        for value, outcome in seen.outcomes.items():
            if outcome.is_source:
                self.slots[value] = source
                continue
            traits = {"stride": outcome.stride, "offset": source.offset + outcome.offset, "is_detached": is_detached}
            self.slots[value] = self._slot(outcome.layout, base=source.root, **traits)
            step.made.append(self.slots[value])
        step.how, step.reason = "native", "a view" if step.made else "it returns its argument"
        return step

    def _try_out_kernel(self, step: Step, seen: Seen) -> str:
        """Make the step an out= one if it can be, or say why not."""
        node, recipe = step.node, RECIPES.get(step.node.op.full_name)
        operands = leaves(step.arguments, Slot)
        layouts = [*(slot.layout for slot in operands), *(outcome.layout for outcome in seen.outcomes.values())]
        for layout in layouts:
            if layout.keys & ALL_BACKENDS != BACKEND_BIT["CPU"]:
                return f"out= kernels are for the CPU, not {highest_backend(layout.keys)}"
        if recipe is None:
            return "it has no out= kernel"
        if node.written and not operands[0].root.is_owned:
            return "it writes a tensor that the plan does not own"
        [(value, outcome)] = seen.outcomes.items()
        out = self._slot(outcome.layout, is_owned=True)
        is_ordinary = all(layout.size and layout.dtype.kind in "fiub" for layout in layouts)
        calls = recipe(out, *step.arguments) if is_ordinary and (node.written or outcome.source is None) else None
        # Once a call has written in place, the operands may no longer hold what they did.
        if calls is None or (node.written and set(leaves(calls[first_write(calls, out) + 1 :], Slot)) - {out}):
            dtypes = listed(dict.fromkeys(dtype_of(layout.dtype).name for layout in layouts))
            return f"its out= kernel does not cover this call on {dtypes}"
        target = self.slots[value] = operands[0] if node.written else out
        step.how, step.made = "out=", [] if node.written else [out]
        step.calls = map_leaves(lambda leaf: target if leaf is out else leaf, calls)
        for slot in leaves(step.calls, Slot):
            slot.need_array()
        return "in place" if node.written else ""

    def _as_call(self, step: Step, seen: Seen) -> Step:
        node = step.node
        may_alias = step.runs_users_code or returns_view(node.schema)
        for value in node.outputs:
            outcome = seen.outcomes.get(value)
            if outcome is not None and outcome.source in node.written and outcome.is_source and not may_alias:
                self.slots[value] = self.slots[outcome.source]
                continue
            may_alias = may_alias or (outcome is not None and outcome.source is not None)
            self.slots[value] = self._slot(None if outcome is None else outcome.layout, as_tensor=True)
            step.made.append(self.slots[value])
        for slot in leaves(step.arguments, Slot):
            slot.need_tensor()
            slot.root.escapes |= may_alias
        return step


def first_write(calls: Calls, out: Slot) -> int:
    return next(index for index, call in enumerate(calls) if out in leaves(call, Slot))


def is_elementwise(function: object) -> bool:
    return isinstance(function, np.ufunc) and function.signature is None


def _is_plain_view(step: Step, seen: Seen) -> bool:
    """The schema declares the alias. Ops such as `reshape` and `to` only may return one, so the profile must agree."""
    node = step.node
    if not node.op.is_view or len(node.inputs) != 1 or node.op.full_name == "aten::as_strided":
        return False  # that op counts its offset from the storage's start, which is no part of a layout
    dtype = leaves(step.arguments, Slot)[0].layout.dtype
    return all(each.source is node.inputs[0] and each.layout.dtype == dtype for each in seen.outcomes.values())
