"""`record FILE CALL`"""

from __future__ import annotations

from opshell.shell.commands.attempts import attempt
from opshell.shell.commands.invocation import Invocation
from opshell.shell.workspace.state import Workspace
from opshell.tools.record.file import write_samples
from opshell.tools.record.recorder import CallRecorder
from opshell.tools.record.samples import Recorded, summary
from opshell.tools.record.target import samples_target
from opshell.tools.results import Failed


def run(workspace: Workspace, invocation: Invocation) -> Recorded | Failed:
    code = invocation.required_code
    call = workspace.prepare(code)
    target = samples_target(invocation.word("FILE"), force=invocation.has("--force"))
    recorder = CallRecorder(workspace.engine, invocation.words("--op"), values=invocation.has("--values"))
    with workspace.output.progress("recording, distinct calls") as recorder.progress, recorder.watching():
        failure = attempt(workspace, call)
    samples = recorder.samples(code.title, ending="the call failed" if failure else "")
    if failure is not None and not samples.calls:
        raise failure
    write_samples(target, samples)
    recorded = summary(samples, target)
    return recorded if failure is None else Failed(recorded, failure)
