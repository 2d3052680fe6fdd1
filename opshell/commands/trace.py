"""`trace CALL`"""

from __future__ import annotations

import os

from opshell.commands.invocation import Invocation
from opshell.commands.results import Failed
from opshell.files import write_atomically
from opshell.tracing.recorder import MAX_HOPS, Recorder
from opshell.views import TraceView
from opshell.workspace.state import Workspace

KEPT_TRACES = 20


def run(workspace: Workspace, invocation: Invocation) -> TraceView | Failed:
    code = invocation.required_code
    call = workspace.prepare(code)
    needs_hops = not invocation.has("--summary") or any(map(invocation.has, ("--op", "--depth", "--chrome")))
    failure: BaseException | None = None
    with workspace.output.progress("tracing, hops") as advance:
        recorder = Recorder(MAX_HOPS if needs_hops else 0, advance)
        with workspace.engine.tracing(recorder):
            try:
                workspace.keep_result(call())
            except (Exception, KeyboardInterrupt) as error:
                failure = error
    trace = recorder.finish()
    if failure is not None and not trace.count:
        raise failure
    view = TraceView(
        trace,
        summary=invocation.has("--summary"),
        op=invocation.word("--op"),
        depth=invocation.number("--depth"),
        call=code.title,
        number=workspace.traces[-1].number + 1 if workspace.traces else 1,
    )
    _keep(workspace.traces, view)
    if invocation.has("--chrome"):
        _write_chrome(workspace, view, invocation.word("--chrome"))
    return view if failure is None else Failed(view, failure)


def _keep(traces: list[TraceView], view: TraceView) -> None:
    """The oldest traces make room. The last two always stay, to be compared."""
    traces.append(view)
    del traces[:-KEPT_TRACES]
    while len(traces) > 2 and sum(kept.trace.count for kept in traces if kept.trace.hops) > MAX_HOPS:
        del traces[0]


def _write_chrome(workspace: Workspace, view: TraceView, path: str) -> None:
    from opshell.tracing.chrome import chrome_trace
    from opshell.tracing.filters import select

    write_atomically(os.path.expanduser(path), chrome_trace(select(view.trace, view.op, view.depth)))
    workspace.notice(f"wrote {path}, which ui.perfetto.dev opens")
