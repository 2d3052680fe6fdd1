"""The interpreter's own registry of ops, which a registration listener keeps in step with the dispatcher's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from opshell.core.errors import OpRuntimeError
from opshell.engines.embedded.dispatch.dispatcher import Dispatcher
from opshell.engines.embedded.dispatch.operator import Operator
from opshell.engines.embedded.graph.program import Node

# A boxed call is not enough for these: they act on the autograd graph, which the stack does not hold.
NEEDS_HAND_WRITTEN_ENTRY = frozenset({"aten::backward", "aten::_backward"})


class MirroredOp(NamedTuple):
    op: Operator
    call: Callable[[list[Any]], None]  # replaces the arguments on top of a stack by the results


class Mirror:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self.entries: dict[str, MirroredOp] = {}
        dispatcher.recorders.append([])  # `undo` must not take back the listener with the statement that needed it
        try:
            self.handle = dispatcher.add_listener(self)
        finally:
            dispatcher.recorders.pop()

    def on_registered(self, op: Operator) -> None:
        if op.full_name not in NEEDS_HAND_WRITTEN_ENTRY:  # asking for `op.schema` would parse all of ATen's
            self.entries[op.full_name] = MirroredOp(op, op.call_boxed)

    def on_deregistered(self, op: Operator) -> None:
        self.entries.pop(op.full_name, None)

    def entry_for(self, node: Node) -> MirroredOp:
        entry = self.entries.get(node.op.full_name)
        if entry is None or entry.op is not node.op:
            fate = "removed" if entry is None else f"redefined, as {entry.op.schema},"
            raise OpRuntimeError(
                f"this graph calls {node.op.full_name} ({node.place}), which was {fate} after it was captured",
                hint="capture the function again",
            )
        return entry
