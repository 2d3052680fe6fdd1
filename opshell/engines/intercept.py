"""The one way to watch calls. Tracing, `why`, `check`, coverage, `verify`, `record` and `break` all stand on it.

`engine.intercept(handler)` puts a handler on a stack for the length of a `with` block. A call goes to the newest
handler first, and `run` passes it on to the older ones and at last to its kernel. The ops that a handler calls by
itself, outside `run`, are seen by no handler and no trace that was already there.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

from opshell.core.records import Call, Location, Site


class InterceptedCall(Protocol):
    """A hop that is about to run. It is valid only until its handler returns."""

    @property
    def site(self) -> Site:
        """The op, the key, and the kernel that is about to serve it."""

    @property
    def depth(self) -> int:
        """How many hops are running around this one on its thread; 0 for an outermost call."""

    @property
    def arguments(self) -> dict[str, Any]:
        """By name, in the schema's order. Those at their defaults may be left out."""

    def key_set(self) -> Call:
        """Which argument brought each key, and what the thread includes and excludes."""

    def location(self) -> Location:
        """The module, the phase and the user's line behind the call."""

    def run(self, arguments: dict[str, Any] | None = None) -> Any:
        """Go on with the call, or with other arguments of the same key set. Its kernel is looked up only now."""


# Returns the call's result: that of `run`, or another in its place.
Handler = Callable[[InterceptedCall], Any]
