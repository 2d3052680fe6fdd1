"""`verify CALL`"""

from __future__ import annotations

from opshell.core.errors import CommandError
from opshell.render.lines import text_of
from opshell.render.verify import verdict
from opshell.shell.commands.attempts import attempt
from opshell.shell.commands.invocation import Invocation
from opshell.shell.workspace.state import Workspace
from opshell.tools.record.target import samples_target
from opshell.tools.results import Failed
from opshell.tools.verify.report import VerifyReport
from opshell.tools.verify.verifier import Verifier


def run(workspace: Workspace, invocation: Invocation) -> VerifyReport | Failed:
    code = invocation.required_code
    call = workspace.prepare(code)
    target = invocation.has("--save") and samples_target(invocation.word("--save"), force=invocation.has("--force"))
    verifier = Verifier(workspace.engine, workspace.before_arrays)
    with workspace.output.progress("verifying, calls") as verifier.progress, verifier.watching():
        failure = attempt(workspace, call)
    report = verifier.report(code.title, ending="the call failed" if failure else "", save_to=target or "")
    if failure is not None and not report.compared:
        raise failure
    workspace.last_verify = report
    if failure is None and not report.ok:
        failure = CommandError(
            f"verify found {text_of(verdict(report))}" if report.compared else "verify compared nothing"
        )
        report = report._replace(has_verdict=False)
    return report if failure is None else Failed(report, failure)
