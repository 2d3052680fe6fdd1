"""The older way to step in around outermost calls, until its callers use `intercept`."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from opshell.engines.pytorch import private
from opshell.engines.recorder import Recorder


class Invocation(NamedTuple):
    op: str
    keys: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    run: Callable[[], Any]


class OutermostCalls(NamedTuple):
    recorder: Recorder
    around: Callable[[Invocation], Any]
    looking_through: int = 0


def intercepting(calls: OutermostCalls) -> AbstractContextManager[None]:
    from opshell.engines.pytorch.tracing import intercept

    def handle(call: Any) -> Any:
        return calls.around(Invocation(call.site.op, call.keys, call.args, call.kwargs, call.run))

    def is_the_call(key: str) -> bool:
        return not private.DispatchKeySet(private.KEYS[key]).raw_repr() & calls.looking_through

    return intercept(handle, keys=is_the_call)
