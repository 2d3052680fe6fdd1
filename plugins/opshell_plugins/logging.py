"""A layer made from one fallback, which logs each op with its arguments."""

from __future__ import annotations

import inspect
import traceback
from collections import deque
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from opshell_plugins.calls import Call, summary

if TYPE_CHECKING:
    from opshell import Session

KEY = "TESTING_ONLY_GenericMode"  # above autocast and autograd, and free on both engines
KEPT_LINES = 10_000


class OpLog:
    """Logs the ops that this thread calls: `off()` and `on()` switch it, and `lines` holds the latest entries."""

    def __init__(self, session: Session) -> None:
        self.lines: deque[str] = deque(maxlen=KEPT_LINES)
        self.is_on = False
        self._session = session
        self._key = session.names.parse_key(KEY)
        self._included = ExitStack()

    def on(self) -> None:
        if not self.is_on:
            self._included.enter_context(self._session.names.include_key(self._key))
        self.is_on = True

    def off(self) -> None:
        self._included.close()
        self.is_on = False

    def fallback(self, op: Any, /, *args: Any, **kwargs: Any) -> Any:
        names = self._session.names
        # With its key excluded the call starts again below this layer, and so do the ops that it calls in turn.
        with names.exclude_keys(names.DispatchKeySet(self._key)):
            if not (self._session.torch and _is_printing()):
                self.lines.append(Call(op, args, kwargs).text(_with_device))
                self._session.notice(self.lines[-1])
            return op(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<op log: {'on' if self.is_on else 'off'}, {len(self.lines)} in .lines>"


def _with_device(tensor: Any) -> str:
    return summary(tensor) if tensor.is_cpu else f"{summary(tensor)}@{tensor.device.type}"


def _is_printing() -> bool:
    """PyTorch formats a tensor with dozens of ops, which would bury the user's own."""
    frames = traceback.walk_stack(inspect.currentframe())
    return any(frame.f_globals.get("__name__") == "torch._tensor_str" for frame, _ in frames)


def setup(session: Session) -> None:
    log = session.namespace["op_log"] = OpLog(session)
    session.fallback(KEY, log.fallback)
    if session.torch:
        # nn.Parameter and other subclasses are made from these ops' results, which Python must not have seen before.
        for op in ("aten::detach", "aten::alias"):
            session.impl(op, KEY, "fallthrough")
    session.on_undo(log.off)
    session.notice(f"a fallback at {KEY} now logs each op; op_log.off() and op_log.on() switch it")
    log.on()
