"""Seeing the op calls of one thread. Key sets with the WATCHED flag have routes of their own, so no other call pays."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from opshell.core.keys import FLAGS
from opshell.engines.embedded.dispatch.dispatcher import Dispatcher
from opshell.engines.embedded.dispatch.operator import Operator, Resolution, Route
from opshell.engines.embedded.dispatch.threads import KeyGuard

if TYPE_CHECKING:
    from opshell.engines.embedded.graph.recording import Recording

WATCHED = 1 << FLAGS.bit_length()  # one more flag, which a thread includes while it is watched

Handler = Callable[[Operator, Route, Sequence[Any]], Any]


class _Thread(threading.local):
    handler: Handler | None = None
    recording: Recording | None = None  # set while a captured function's own code runs, and not inside its ops


class Watch:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self.thread = _Thread()
        self._local = dispatcher.local
        dispatcher.observers = (self, *dispatcher.observers)

    @property
    def is_on(self) -> bool:
        return bool(self._local.included & WATCHED)

    @contextlib.contextmanager
    def by(self, handler: Handler | None, recording: Recording | None = None) -> Iterator[None]:
        """Hand each call that this thread makes to the handler, which gets its route and its values."""
        thread = self.thread
        outer = thread.handler, thread.recording
        try:
            thread.handler, thread.recording = handler, recording
            with KeyGuard(self._local, include=WATCHED, allow=WATCHED):
                yield
        finally:
            thread.handler, thread.recording = outer

    def paused(self) -> KeyGuard:
        return KeyGuard(self._local, drop=WATCHED, exclude=WATCHED)

    def wrap(self, op: Operator, found: Resolution, route: Route) -> Route:
        if not found.keys & WATCHED:
            return route
        thread = self.thread

        def watched(*values: Any) -> Any:
            return route(*values) if thread.handler is None else thread.handler(op, route, values)

        return watched

    def discount(self, nanoseconds: int) -> None:
        """This observer measures no time."""


def keys_of_call(op: Operator, values: Sequence[Any]) -> int:
    local = op.dispatcher.local
    return (op.signature.keys_of(values) | local.included) & local.allowed & ~WATCHED
