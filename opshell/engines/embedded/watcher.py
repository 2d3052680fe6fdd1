"""`intercept` on the embedded engine: an observer that hands hops to a handler."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from time import perf_counter_ns
from typing import Any, NamedTuple

from opshell.core import keys as key_bits
from opshell.core.records import ArgumentKeys, Call, Location, Site
from opshell.core.trees import labelled
from opshell.engines.embedded.dispatch.operator import Operator, Resolution, Route
from opshell.engines.embedded.layers.backend_select import selected_backend
from opshell.engines.embedded.locations import Locator
from opshell.engines.embedded.snapshots import freeze, text_of
from opshell.engines.embedded.tensor.runtime import runtime_of
from opshell.engines.embedded.tensor.tensor import Tensor
from opshell.engines.embedded.tracer import site_of
from opshell.engines.intercept import Handler, Interest


class _Thread(threading.local):
    depth = 0
    location: Location | None = None  # that of the running outermost call


class _Link(NamedTuple):
    op: Operator
    site: Site
    keys: int
    route: Route
    generation: int  # the dispatcher's, when the route was linked


class Watcher:
    def __init__(self, handler: Handler, interest: Interest) -> None:
        self.thread = _Thread()
        self._handler = handler
        self._interest = interest
        self._locator = Locator()

    def wrap(self, op: Operator, found: Resolution, route: Route) -> Route:
        link = _Link(op, site_of(op, found), found.keys, route, op.dispatcher.generation)
        is_wanted, every_hop = self._interest.covers(link.site), self._interest.every_hop
        local, thread = op.dispatcher.local, self.thread

        def watched(*values: Any) -> Any:
            if self in local.hidden:
                return route(*values)
            outer = thread.location
            try:
                thread.location = outer or self._locator.locate()
                if is_wanted and (every_hop or not thread.depth):
                    return _Call(self, link, values).handle(self._handler)
                return route(*values)
            finally:
                thread.location = outer

        return watched

    def discount(self, nanoseconds: int) -> None:
        """No time is measured."""


class _Call:
    def __init__(self, watcher: Watcher, link: _Link, values: Sequence[Any]) -> None:
        self.site, self.depth = link.site, watcher.thread.depth
        self._watcher, self._link, self._values = watcher, link, values
        self._location = watcher.thread.location or Location()
        self._dispatcher = link.op.dispatcher
        self._hidden = self._dispatcher.local.hidden
        self._resumed_ns = 0

    def handle(self, handler: Handler) -> Any:
        self._resumed_ns = perf_counter_ns()
        try:
            with self._dispatcher.unobserved():
                return handler(self)
        finally:
            self._discount()

    @property
    def arguments(self) -> dict[str, Any]:
        return {argument.name: value for argument, value in zip(self._link.op.schema.arguments, self._values)}  # noqa: B905

    def location(self) -> Location:
        return self._location

    def key_set(self) -> Call:
        op, runtime = self._link.op, runtime_of(self._link.op)
        selects = op.namespace == "aten" and "BackendSelect" in runtime.kernels_of(op.full_name)
        backend = selected_backend(op, self._values) if selects else None
        return Call(op.full_name, tuple(self._argument_keys()), *runtime.local.names(), backend)

    def run(self, arguments: dict[str, Any] | None = None, *, unwatched: bool = False) -> Any:
        values = self._values if arguments is None else self._link.op.signature.bind((), arguments)
        route, local, thread = self._route(), self._dispatcher.local, self._watcher.thread
        hidden = local.hidden
        self._discount()
        try:
            local.hidden = (*self._hidden, self._watcher) if unwatched else self._hidden
            thread.depth = self.depth + 1
            return route(*values)
        finally:
            local.hidden, thread.depth = hidden, self.depth
            self._resumed_ns = perf_counter_ns()

    def _route(self) -> Route:
        op, observers = self._link.op, self._dispatcher.observers
        if self._link.generation == self._dispatcher.generation or self._watcher not in observers:
            return self._link.route
        return op.link(op.resolve(self._link.keys), observers[: observers.index(self._watcher)])

    def _discount(self) -> None:
        elapsed = perf_counter_ns() - self._resumed_ns
        for observer in self._dispatcher.observers:
            if observer not in self._hidden:
                observer.discount(elapsed)

    def _argument_keys(self) -> Iterator[ArgumentKeys]:
        op = self._link.op
        for index in op.signature.key_slots:
            for name, value in labelled(op.schema.arguments[index].name, self._values[index]):
                if isinstance(value, Tensor):
                    yield ArgumentKeys(name, key_bits.names_of(value._keys), text_of(runtime_of(op), freeze(value)))
