"""`compare [BEFORE] [AFTER]`"""

from __future__ import annotations

from opshell.core.errors import CommandError
from opshell.core.views import TraceComparison, TraceView
from opshell.shell.commands.invocation import Invocation
from opshell.shell.workspace.state import Workspace
from opshell.tools.trace.comparison import comparison_of


def run(workspace: Workspace, invocation: Invocation) -> TraceComparison:
    if len(workspace.traces) < 2:
        hint = "`trace CALL`, change a kernel, and trace it again"
        raise CommandError("compare needs two traces", hint=hint)
    last = workspace.traces[-1].number
    before = _kept(workspace, invocation.number("BEFORE") or last - 1)
    after = _kept(workspace, invocation.number("AFTER") or last)
    return comparison_of(before, after, (f"trace {before.number}", f"trace {after.number}"))


def _kept(workspace: Workspace, number: int) -> TraceView:
    traces = workspace.traces
    view = next((view for view in traces if view.number == number), None)
    if view is None:
        raise CommandError(f"there is no trace {number}", hint=f"{traces[0].number} to {traces[-1].number} are kept")
    return view
