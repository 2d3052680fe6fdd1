"""Deciding where a running program stops. What happens at a stop is the caller's affair."""

from __future__ import annotations

import keyword
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from opshell.core.records import Culprit, FirstNaN, Site
from opshell.engines.intercept import InterceptedCall
from opshell.engines.protocol import Engine
from opshell.engines.stored_calls import split_arguments
from opshell.tools.live_arguments import summaries, summary
from opshell.tools.nan import NaNFinder
from opshell.tools.results import Stop

Resume = Literal["step", "finish", "continue", "retry"]


class Breakpoint(NamedTuple):
    text: str  # as it was typed
    matches: Callable[[str], bool]  # takes an op's full name
    condition: Callable[[dict[str, Any]], object] | None = None  # takes the call's names


class _Thread(threading.local):
    def __init__(self) -> None:
        self.running: list[Site] = []
        self.stepping = False


class Stopper:
    """A handler for every hop. `ask` gets a stop, its call and the call's names, and says how to go on."""

    def __init__(
        self,
        engine: Engine,
        breakpoints: Sequence[Breakpoint],
        ask: Callable[[Stop, InterceptedCall, dict[str, Any]], Resume],
        at_nan: Callable[[], bool],
    ) -> None:
        """The breakpoints, and whether to stop at a NaN, may change at a stop."""
        self._engine, self._breakpoints, self._ask, self._at_nan = engine, breakpoints, ask, at_nan
        self._finder = NaNFinder(engine, self._on_nan)
        self._thread = _Thread()
        self._process = os.getpid()
        self._prompt = threading.RLock()

    def __call__(self, call: InterceptedCall) -> Any:
        if os.getpid() != self._process:  # a forked worker has no prompt
            return call.run()
        thread, site = self._thread, call.site
        resume: Resume = "continue"
        if thread.stepping:
            resume = self._stop(call, "step")
        elif not self._is_redispatch(site):
            is_hit, remark = self._is_hit(call)
            resume = self._stop(call, "break", remark=remark) if is_hit else resume
        result = self._run(call)
        while resume in ("finish", "retry"):
            resume = self._stop(call, "finish", [result])
            if resume != "retry":
                break
            result = self._run(call)
        return result

    def _run(self, call: InterceptedCall) -> Any:
        self._thread.running.append(call.site)
        try:
            return self._finder(call) if self._at_nan() else call.run()
        finally:
            self._thread.running.pop()

    def _is_redispatch(self, site: Site) -> bool:
        """A call stops once, at its first hop. `step` goes to the others."""
        running = self._thread.running
        return bool(running) and running[-1].op == site.op and running[-1].key != site.key

    def _is_hit(self, call: InterceptedCall) -> tuple[bool, str]:
        for point in self._breakpoints:
            if point.matches(call.site.op):
                try:
                    if point.condition is None or point.condition(self._names(call)):
                        return True, ""
                except Exception as error:  # passing it by would look like "the condition never held"
                    return True, f"the condition of `break {point.text}` raised {type(error).__name__}: {error}"
        return False, ""

    def _on_nan(self, call: InterceptedCall, made: FirstNaN, result: Any) -> Any:
        resume = self._stop(call, "nan", [result], infinity=made.infinity)
        while resume == "retry":
            result = call.run()
            resume = self._stop(call, "finish", [result])
        return result

    def _stop(
        self,
        call: InterceptedCall,
        reason: Literal["break", "step", "finish", "nan"],
        results: Sequence[Any] = (),
        *,
        infinity: Culprit | None = None,
        remark: str = "",
    ) -> Resume:
        """`results` holds the call's result, once there is one."""
        engine = self._engine
        shown = summary(engine, results[0]) if results else None
        arguments = summaries(engine, call.site.op, call.arguments)
        site = call.site
        if reason == "finish" and (now := engine.table(site.op).entries.get(site.key)):  # it may have been mended
            site = site._replace(served_from=now.served_from, source=now.source)
        stop = Stop(reason, site, arguments, call.location(), shown, infinity, remark)
        self._thread.stepping = False
        with self._prompt:
            resume = self._ask(stop, call, self._names(call) | ({"result": results[0]} if results else {}))
        # After a kernel has run, all that is left to finish is the step to the next hop.
        self._thread.stepping = resume == "step" or (resume == "finish" and bool(results))
        return resume

    def _names(self, call: InterceptedCall) -> dict[str, Any]:
        """The arguments by name, with their defaults, and where the call is. `op(*args, **kwargs)` makes it again."""
        op = call.site.op
        schema = self._engine.schema(op)
        named = {
            each.name: each.default_value for each in schema.arguments if each.has_default_value()
        } | call.arguments
        args, kwargs = split_arguments(schema, call.arguments)
        names = {name + "_" * keyword.iskeyword(name): value for name, value in named.items()}
        module, phase, _ = call.location()
        where = {"module": module or "", "phase": phase}
        return {"op": self._engine.handle(op), **where, **names, "args": tuple(args), "kwargs": kwargs}
