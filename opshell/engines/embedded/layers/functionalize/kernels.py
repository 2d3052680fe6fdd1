"""The kernel and the fallback at the Functionalize key."""

from __future__ import annotations

from opshell.engines.embedded.dispatch.operator import Operator, Route


def functionalize_kernel(op: Operator, keys: int) -> Route:
    from opshell.engines.embedded.layers.functionalize.routes import functional_route  # few sessions get here

    return functional_route(op, keys)
