"""An observer that lets a function step in around each call that its thread makes from outside any kernel."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

from opshell.engines.embedded.dispatch.operator import Operator, Resolution, Route


class OutermostCalls:
    """`around` gets the op, the call's values and its route. It must take the route, and return the result."""

    def __init__(self, around: Callable[[Operator, Sequence[Any], Route], Any]) -> None:
        self._around = around
        self._thread = threading.get_ident()
        self._inside = False

    def wrap(self, op: Operator, found: Resolution, route: Route) -> Route:
        def watched(*values: Any) -> Any:
            if self._inside or threading.get_ident() != self._thread:
                return route(*values)
            try:
                self._inside = True
                return self._around(op, values, route)
            finally:
                self._inside = False

        return watched

    def discount(self, nanoseconds: int) -> None:
        """No time is measured."""
