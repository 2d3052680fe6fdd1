"""The stack of traces and handlers that a thread's hops go through."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import TYPE_CHECKING, Any, Protocol

from opshell.core.records import Location

if TYPE_CHECKING:
    from opshell.engines.pytorch.tracing.routes import Route

# Takes a hop's key set, positional arguments and keyword arguments, and gives its result.
Step = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]


class Layer(Protocol):
    """A trace or a handler."""

    is_native: bool

    def needs_hook(self, op: str) -> bool: ...

    def sees(self, op: str) -> bool: ...

    def link(self, route: Route, below: Step, older: Layers) -> Step:
        """The step for this layer's share of a hop. `below` goes on through the older layers to the kernel."""

    def key_turned_on(self) -> AbstractContextManager[object]:
        """Make the calling thread's hops reach a hook."""

    def note(self, line: str) -> None: ...

    def discount(self, nanoseconds: int) -> None:
        """The running hop has spent this long on something other than its kernel."""


Layers = tuple[Layer, ...]  # the newest first


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.layers: Layers | None = None  # None on a thread of PyTorch's own, which works for another
        self.location: Location | None = None  # that of the running outermost call
        self.next_node = -1  # autograd's next node number when the last outermost call ended
        self.asides: list[ExitStack] = []  # one for each time that the thread has stepped aside and not yet back
        self.has_key = False


thread_state = _ThreadState()
# The layers of each running block and backward pass. A thread of PyTorch's own takes the last.
lent_layers: list[Layers] = []


def current_layers() -> Layers:
    layers = thread_state.layers
    if layers is None:
        return lent_layers[-1] if lent_layers else ()
    return layers


def note(line: str) -> None:
    for layer in current_layers():
        layer.note(line)
