"""A session's breakpoints, and the prompt at which a stopped program waits."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, cast

from opshell.core.op_names import op_name
from opshell.engines.intercept import InterceptedCall
from opshell.tools.breakpoints import Breakpoint, Resume, Stopper
from opshell.tools.results import Stop
from opshell.tools.why import explain

if TYPE_CHECKING:
    from opshell.shell.workspace.state import Workspace

PROMPT = "(break) "
_STOPPED_IN = (None, "trace", "why", "load")  # `check`, `verify` and `bench` repeat calls, and run through
_ABOUT_THIS_CALL = re.compile(r"(why|check|table|show)((?:\s+--(?:json|strict|quick|all))*)")
# Inside a kernel autograd is switched off, and these commands would take that for a property of the op.
_AS_AT_TOP_LEVEL = re.compile(r"%?(check|verify|bench)\b")
_WAYS_ON = ("step", "finish", "continue", "retry", "quit")
_INTRODUCTION = (
    "Here you have `args`, `kwargs` and {names}. `why`, `check` and `table` alone mean this call. "
    "Go on with `step`, `finish` or `continue`; `quit` ends the run."
)


class Debugger:
    def __init__(self, workspace: Workspace) -> None:
        self.breakpoints: list[Breakpoint] = []
        self.at_nan = False
        self._workspace = workspace
        self._as_at_top_level: Callable[[], AbstractContextManager[None]] = nullcontext

    def around_statement(self, command: str | None) -> AbstractContextManager[object]:
        if command not in _STOPPED_IN or not (self.breakpoints or self.at_nan):
            return nullcontext()
        engine = self._workspace.engine
        self._as_at_top_level = engine.keep_thread_state()
        return engine.intercept(Stopper(engine, self.breakpoints, self._ask, lambda: self.at_nan), every_hop=True)

    def _ask(self, stop: Stop, call: InterceptedCall, names: dict[str, Any]) -> Resume:
        workspace = self._workspace
        workspace.output.record(stop)
        workspace.last_op = stop.site.op
        with workspace.binding_temporarily(names):
            while (text := self._read(names)) is not None:
                word = next(
                    (way for way in _WAYS_ON if text == way or (text == way[0] and text not in workspace.namespace)), ""
                )
                if word == "quit":
                    raise KeyboardInterrupt
                if word == "retry" and (refusal := self._refusal_to_retry(stop)):
                    workspace.output.warning(refusal)
                elif word:
                    return cast(Resume, word)
                elif text:
                    with self._as_at_top_level() if _AS_AT_TOP_LEVEL.match(text) else nullcontext():
                        self._run(text, call)
        return "continue"

    def _read(self, names: dict[str, Any]) -> str | None:
        output = self._workspace.output
        while True:
            try:
                text = output.read_line(PROMPT)
            except EOFError:
                return "quit"
            except KeyboardInterrupt:
                continue
            if text is not None and text.strip() in ("help", "?"):
                own = ", ".join(f"`{name}`" for name in names if name not in ("args", "kwargs"))
                output.notice(_INTRODUCTION.format(names=own))
                continue
            return text and text.strip()

    def _refusal_to_retry(self, stop: Stop) -> str:
        if stop.result is None:
            return "this call has not run yet; `finish` runs it, and stops again"
        if self._workspace.engine.schema(stop.site.op).is_mutable:
            return f"{stop.site.op} has written to its arguments, so it cannot be run again"
        return ""

    def _run(self, text: str, call: InterceptedCall) -> None:
        workspace, op = self._workspace, call.site.op
        bare = _ABOUT_THIS_CALL.fullmatch(text)
        if bare is None:
            workspace.host.interact(text)
        elif bare[1] == "why":  # making the call again would repeat its writes
            workspace.output.record(explain(call.key_set(), workspace.engine.table(op)), json="--json" in text)
        elif bare[1] == "check":
            name = op_name(op)
            workspace.host.interact(
                f"{text} ops.{name.namespace}.{name.name}.{name.overload or 'default'}(*args, **kwargs)"
            )
        else:
            workspace.host.interact(f"{text} {op}")


def debugger_of(workspace: Workspace) -> Debugger:
    if workspace.debugger is None:
        workspace.debugger = Debugger(workspace)
        workspace.around_statement.append(workspace.debugger.around_statement)
    return workspace.debugger
