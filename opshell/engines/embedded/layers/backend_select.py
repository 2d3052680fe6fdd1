"""BackendSelect: a factory has no tensor to take a backend from, so this layer takes it from `device`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opshell.core.keys import BITS, below
from opshell.engines.embedded.dispatch.operator import Operator, Route


def selected_backend(op: Operator, values: Sequence[Any]) -> str:
    pairs = zip(op.schema.arguments, values, strict=True)
    device = next((value for argument, value in pairs if argument.name == "device"), None)
    return "CPU" if device is None else device.backend


def backend_select(op: Operator, keys: int) -> Route:
    remaining = keys & below("BackendSelect")

    def route(*values: Any) -> Any:
        return op.route(remaining | BITS[selected_backend(op, values)])(*values)

    return route
