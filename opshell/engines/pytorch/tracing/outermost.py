"""A tracer that also lets a function step in around each outermost call."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from opshell.engines.pytorch import private
from opshell.engines.pytorch.tracing.callers import PYTORCH_IMPORT, find_caller
from opshell.engines.pytorch.tracing.hooks import Hook
from opshell.engines.pytorch.tracing.tracer import Tracer
from opshell.engines.recorder import Recorder


class Invocation(NamedTuple):
    """A call that has reached its first hook and is yet to run."""

    op: str
    keys: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    hook: Hook

    def run(self) -> Any:
        return self.hook(self.keys, *self.args, **self.kwargs)


class _Nesting(threading.local):
    inside = False


class OutermostCalls(Tracer):
    """`around` must run the call and return its result. A hop with a key of `looking_through` is not yet the call."""

    def __init__(self, recorder: Recorder, around: Callable[[Invocation], Any], looking_through: int = 0) -> None:
        super().__init__(recorder)
        self._around = around
        self._looking_through = looking_through
        self._nesting = _Nesting()

    def close(self) -> None:
        super().close()
        self._around = Invocation.run

    def hook(self, op: str) -> Hook:
        hop, nesting = super().hook(op), self._nesting

        def outer_hop(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
            if nesting.inside or keys.raw_repr() & self._looking_through or find_caller() is PYTORCH_IMPORT:
                return hop(keys, *args, **kwargs)
            try:
                nesting.inside = True
                return self._around(Invocation(op, keys, args, kwargs, hop))
            finally:
                nesting.inside = False

        return outer_hop


private.hide_from_compiler(OutermostCalls(Recorder(), Invocation.run).hook(""))
