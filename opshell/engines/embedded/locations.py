"""The phase and the line behind a call on the embedded engine, which has no modules."""

from __future__ import annotations

from opshell.core.frames import outside_caller
from opshell.core.records import Location
from opshell.engines.embedded.tensor.backward import node_numbers, running
from opshell.engines.locations import ForwardCalls, Locations


class Locator:
    def __init__(self) -> None:
        self._locations = Locations()
        self._forward_calls = ForwardCalls()
        self._last: Location | None = None

    def locate(self) -> Location:
        """For an outermost call that is about to run."""
        node = running.node
        forward = None if node is None else self._forward_calls.find(node.sequence)
        if forward is None:
            # Only opshell calls a route, so the first four frames are its own and need not be looked at.
            location = self._locations[None, "forward" if node is None else "backward", outside_caller(4)]
        else:
            location = self._locations.as_backward(forward)
        if location is not self._last:  # further calls from one line need no mark of their own
            self._last = location
            self._forward_calls.mark(next(node_numbers), location)
        return location
