"""`trace CALL`"""

from __future__ import annotations

import os
from collections.abc import Callable

from opshell.core.files import write_atomically
from opshell.core.views import TraceView
from opshell.engines.recorder import MAX_HOPS, Recorder
from opshell.shell.commands.invocation import Invocation
from opshell.shell.workspace.state import Workspace
from opshell.tools.results import Failed

KEPT_TRACES = 20


def run(workspace: Workspace, invocation: Invocation) -> TraceView | Failed:
    code = invocation.required_code
    call = workspace.prepare(code)
    failure: BaseException | None = None
    with workspace.output.progress("tracing, hops") as advance:
        recorder = Recorder(hop_limit(invocation.has("--summary"), invocation.has("--chrome")), advance)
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
        call=code.text,
        number=workspace.traces[-1].number + 1 if workspace.traces else 1,
    )
    _keep(workspace.traces, view)
    if invocation.has("--chrome"):
        write_chrome(workspace.notice, view, invocation.word("--chrome"))
    return view if failure is None else Failed(view, failure)


def hop_limit(summary: bool, chrome: bool) -> int:
    """A summary needs only totals, and so runs in constant memory."""
    return 0 if summary and not chrome else MAX_HOPS


def _keep(traces: list[TraceView], view: TraceView) -> None:
    """The oldest traces make room. The last two always stay, to be compared."""
    traces.append(view)
    del traces[:-KEPT_TRACES]
    while len(traces) > 2 and sum(kept.trace.count for kept in traces if kept.trace.hops) > MAX_HOPS:
        del traces[0]


def write_chrome(notice: Callable[[str], None], view: TraceView, path: str) -> None:
    from opshell.tools.trace.chrome import chrome_trace
    from opshell.tools.trace.filters import select

    write_atomically(os.path.expanduser(path), chrome_trace(select(view.trace, view.op, view.depth)))
    notice(f"wrote {path}, which ui.perfetto.dev opens")
