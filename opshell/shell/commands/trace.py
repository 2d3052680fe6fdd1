"""`trace [CALL]`"""

from __future__ import annotations

from typing import Any

import opshell.render.trace  # noqa: F401 (or else the first trace would import every drawing to find this one)
from opshell.core.errors import CommandError
from opshell.core.views import TraceView
from opshell.shell.commands.attempts import attempt
from opshell.shell.commands.invocation import Invocation
from opshell.shell.workspace.snippets import Snippet
from opshell.shell.workspace.state import Workspace
from opshell.tools.results import Failed
from opshell.tools.trace.history import keep, next_number
from opshell.tools.trace.running import Files, TraceOptions, Tracer, redrawn


def run(workspace: Workspace, invocation: Invocation) -> TraceView | Failed:
    options = _options(invocation)
    files = Files(options)
    failure = None
    if invocation.code is not None:
        view, failure = _record(workspace, invocation.code, options)
    elif workspace.traces:
        view = redrawn(workspace.traces[-1], options, f"trace {workspace.traces[-1].number}")
    else:
        raise CommandError("trace needs CALL", hint="without one it draws the last trace again, and there is none yet")
    files.write(view, workspace.notice)
    return view if failure is None else Failed(view, failure)


def _options(invocation: Invocation) -> TraceOptions:
    given: dict[str, Any] = {}
    for flag in invocation.command.flags:
        name = flag.name.removeprefix("--").replace("-", "_")
        if name in TraceOptions._fields and invocation.has(flag.name):
            is_number = flag.value and flag.value.kind == "number"
            given[name] = not flag.value or (invocation.number if is_number else invocation.word)(flag.name)
    return TraceOptions(**given)


def _record(workspace: Workspace, code: Snippet, options: TraceOptions) -> tuple[TraceView, BaseException | None]:
    call = workspace.prepare(code)
    with workspace.output.progress("tracing, hops") as advance:
        tracer = Tracer(options, advance, workspace.notice)
        with tracer.watching(workspace.engine):
            failure = attempt(workspace, call)
    view = tracer.finish(code.text, next_number(workspace.traces))
    if failure is not None and not view.trace.count:
        raise failure
    keep(workspace.traces, view)
    return view, failure
