"""Watching the embedded dispatcher's outermost calls, for `why`."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from opshell.dispatch import keys as key_bits
from opshell.dispatch.operator import Operator, Resolution, Route
from opshell.engines.embedded.snapshots import freeze, text_of
from opshell.layers.backend_select import selected_backend
from opshell.records import ArgumentKeys, Call
from opshell.tensor.runtime import runtime_of
from opshell.tensor.tensor import Tensor


class CallWatcher:
    """Notes the last call that its thread makes from outside any kernel."""

    def __init__(self) -> None:
        self.calls: list[Call] = []
        self._thread = threading.get_ident()
        self._inside = False

    def wrap(self, op: Operator, found: Resolution, route: Route) -> Callable[..., Any]:
        def watched(*values: Any) -> Any:
            if self._inside or threading.get_ident() != self._thread:
                return route(*values)
            self.calls[:] = [_call(op, values)]
            try:
                self._inside = True
                return route(*values)
            finally:
                self._inside = False

        return watched

    def discount(self, nanoseconds: int) -> None:
        """`why` measures no time."""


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
