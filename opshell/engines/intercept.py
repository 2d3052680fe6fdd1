"""The one way to watch calls. Tracing, `why`, `check`, coverage, `verify`, `record` and `break` all stand on it.

`engine.intercept(handler)` puts a handler on a stack for the length of a `with` block. A call goes to the newest
handler first, and `run` passes it on to the older ones and at last to its kernel. The ops that a handler calls by
itself, outside `run`, are seen by no handler and no trace that was already there. A trace is on the same stack, and
leaves the time of handlers out of its hops.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from opshell.core.records import Call, Location, Site


class InterceptedCall(Protocol):
    """A hop that is about to run. It is valid only until its handler returns."""

    @property
    def site(self) -> Site:
        """The op, the key, and the kernel that is about to serve it."""

    @property
    def depth(self) -> int:
        """How many calls of this same handler are running around this one on its thread."""

    @property
    def arguments(self) -> dict[str, Any]:
        """By name, in the schema's order. Those at their defaults may be left out.

        The 1 of `x + 1` is a Python number here, although the schema has a Tensor, and `run` takes it back as one.
        """

    def key_set(self) -> Call:
        """Which argument brought each key, and what the thread includes and excludes."""

    def location(self) -> Location:
        """The module, the phase and the user's line behind the call."""

    def run(self, arguments: dict[str, Any] | None = None, *, unwatched: bool = False) -> Any:
        """Go on with the call, or with other arguments of the same key set. Its kernel is looked up only now.

        With `unwatched`, this handler gets none of the hops inside, which then run faster.
        """


# Returns the call's result: that of `run`, or another in its place.
Handler = Callable[[InterceptedCall], Any]


class Interest(NamedTuple):
    """The hops that a handler gets. The answers of the three tests are kept until a kernel changes."""

    every_hop: bool = False  # otherwise only the hops that are not inside another one which the handler got
    ops: Callable[[str], bool] | None = None  # takes an op's full name
    keys: Callable[[str], bool] | None = None  # takes the key whose kernel is about to run
    sites: Callable[[Site], bool] | None = None  # takes all that is known of the hop, such as the source of its kernel
    # To say where a backward call's forward call was, an engine must see the ops that `ops` refuses too. Without this
    # they run at full speed, and `location` gives such a backward call no module and the line of `backward()`.
    locate: bool = True
    note: Callable[[str], None] | None = None  # gets a line, maybe many times, for calls that the engine cannot show

    def covers_op(self, op: str) -> bool:
        return self.ops is None or self.ops(op)

    def covers(self, site: Site) -> bool:
        is_wanted = self.covers_op(site.op) and (self.keys is None or self.keys(site.key))
        return is_wanted and (self.sites is None or self.sites(site))
