"""The kernels at the Functionalize key."""

from __future__ import annotations

from opshell.dispatch.keys import below
from opshell.dispatch.operator import Operator, Route


def functionalize_kernel(op: Operator, keys: int) -> Route:
    return op.route(keys & below("Functionalize"))
