"""The layer that hands hops to a handler of `intercept`."""

from __future__ import annotations

import threading
from contextlib import AbstractContextManager
from time import perf_counter_ns
from typing import Any

from opshell.core.records import Call, Location
from opshell.engines.intercept import Handler, Interest
from opshell.engines.pytorch import private
from opshell.engines.pytorch.tracing.calls import describe_call
from opshell.engines.pytorch.tracing.hooks import HOOK_KEY
from opshell.engines.pytorch.tracing.key_sharing import shared_key
from opshell.engines.pytorch.tracing.layers import Layers, Step, current_layers, thread_state
from opshell.engines.pytorch.tracing.routes import Route


class _Depth(threading.local):
    calls = 0


class Watcher:
    is_native = False

    def __init__(self, handler: Handler, interest: Interest) -> None:
        self.depth = _Depth()
        self.interest = interest
        self._handler: Handler | None = handler

    def close(self) -> None:
        self._handler = None

    def needs_hook(self, op: str) -> bool:
        return self.interest.locate or self.sees(op)

    def sees(self, op: str) -> bool:
        return self.interest.covers_op(op)

    def key_turned_on(self) -> AbstractContextManager[None]:
        return shared_key.turned_on()

    def note(self, line: str) -> None:
        if self.interest.note is not None and self._handler is not None:
            self.interest.note(line)

    def discount(self, nanoseconds: int) -> None:
        """No time is measured."""

    def link(self, route: Route, below: Step, older: Layers) -> Step:
        handler, depth, every_hop = self._handler, self.depth, self.interest.every_hop
        if handler is None or not self.interest.covers(route.site):
            return below

        def watched(keys: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            if depth.calls and not every_hop:
                return below(keys, args, kwargs)
            result = PyTorchCall(self, route, older, keys, args, kwargs).handle(handler)
            return route.slots.wrap_result(result)

        return watched


class PyTorchCall:
    """An `InterceptedCall`. Code for this engine alone may also read `keys`, `args` and `kwargs`."""

    def __init__(
        self, watcher: Watcher, route: Route, older: Layers, keys: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self._resumed_ns = perf_counter_ns()
        self.site, self.depth = route.site, watcher.depth.calls
        self.keys, self.args, self.kwargs = keys, args, kwargs
        self._watcher, self._route, self._older = watcher, route, older
        self._layers, self._location = current_layers(), thread_state.location

    def handle(self, handler: Handler) -> Any:
        own_layers, had_key = thread_state.layers, private.is_key_included(HOOK_KEY)
        try:
            _switch_to((), None, False)
            return handler(self)
        finally:
            _switch_to(own_layers, self._location, had_key)
            self._discount()

    @property
    def arguments(self) -> dict[str, Any]:
        return dict(zip(self._route.slots.names, self.args, strict=False)) | self.kwargs

    def key_set(self) -> Call:
        return describe_call(self.site.op, self.keys, self.arguments)

    def location(self) -> Location:
        return self._location or Location()

    def run(self, arguments: dict[str, Any] | None = None, *, unwatched: bool = False) -> Any:
        route, watcher = self._route.current(), self._watcher
        args, kwargs = (self.args, self.kwargs) if arguments is None else route.slots.split(arguments)
        started = thread_state.layers or ()  # the blocks that the handler has begun and not ended
        inside = (*started, *self._layers)
        if unwatched or not watcher.interest.every_hop:
            inside = tuple(layer for layer in inside if layer is not watcher)
        step = route.chain((*started, *self._older))
        location, had_key = thread_state.location, private.is_key_included(HOOK_KEY)
        self._discount()
        try:
            watcher.depth.calls = self.depth + 1
            _switch_to(inside, self._location, bool(inside))
            return step(self.keys if inside else self.keys.remove(HOOK_KEY), args, kwargs)
        finally:
            _switch_to(started, location, had_key)
            watcher.depth.calls = self.depth
            self._resumed_ns = perf_counter_ns()

    def _discount(self) -> None:
        elapsed = perf_counter_ns() - self._resumed_ns
        for layer in self._layers:
            layer.discount(elapsed)


def _switch_to(layers: Layers | None, location: Location | None, has_key: bool) -> None:
    thread_state.layers, thread_state.location = layers, location
    private.set_key_included(HOOK_KEY, has_key)
