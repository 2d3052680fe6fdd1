"""Watching the embedded dispatcher's outermost calls, for `why`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from opshell.core import keys as key_bits
from opshell.core.records import ArgumentKeys, Call
from opshell.engines.embedded.dispatch.operator import Operator, Route
from opshell.engines.embedded.layers.backend_select import selected_backend
from opshell.engines.embedded.outermost import OutermostCalls
from opshell.engines.embedded.snapshots import freeze, text_of
from opshell.engines.embedded.tensor.runtime import runtime_of
from opshell.engines.embedded.tensor.tensor import Tensor


def noting_last_call(calls: list[Call]) -> OutermostCalls:
    def note_and_run(op: Operator, values: Sequence[Any], route: Route) -> Any:
        calls[:] = [_call(op, values)]
        return route(*values)

    return OutermostCalls(note_and_run)


def _call(op: Operator, values: Sequence[Any]) -> Call:
    runtime = runtime_of(op)
    arguments = tuple(
        ArgumentKeys(name, key_bits.names_of(tensor._keys), text_of(runtime, freeze(tensor)))
        for index in op.signature.key_slots
        for name, tensor in _named_tensors(op.schema.arguments[index].name, values[index])
    )
    selects = op.namespace == "aten" and "BackendSelect" in runtime.kernels_of(op.full_name)
    return Call(op.full_name, arguments, *runtime.local.names(), selected_backend(op, values) if selects else None)


def _named_tensors(name: str, value: Any) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield name, value
    elif isinstance(value, list):
        yield from ((f"{name}[{index}]", item) for index, item in enumerate(value) if isinstance(item, Tensor))
