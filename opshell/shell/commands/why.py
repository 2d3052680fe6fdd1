"""`why CALL`"""

from __future__ import annotations

from opshell.core.records import Explanation
from opshell.shell.commands.invocation import Invocation
from opshell.shell.workspace.state import Workspace
from opshell.tools.results import Failed
from opshell.tools.why import explain_call


def run(workspace: Workspace, invocation: Invocation) -> Explanation | Failed:
    call = workspace.prepare(invocation.required_code)
    explanation, failure = explain_call(workspace.engine, lambda: workspace.keep_result(call()))
    workspace.last_op = explanation.call.op
    return explanation if failure is None else Failed(explanation, failure)
