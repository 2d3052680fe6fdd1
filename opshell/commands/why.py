"""`why CALL`"""

from __future__ import annotations

from opshell.commands.invocation import Invocation
from opshell.commands.results import Failed
from opshell.engines.explain import explain
from opshell.errors import CommandError
from opshell.records import Explanation
from opshell.workspace.state import Workspace


def run(workspace: Workspace, invocation: Invocation) -> Explanation | Failed:
    call = workspace.prepare(invocation.required_code)
    failure = None
    with workspace.engine.watching_calls() as calls:
        try:
            workspace.keep_result(call())
        except Exception as error:
            failure = error
    if not calls:
        raise failure or CommandError("this calls no op", hint="give it a call, such as `why ones(2) + 1`")
    workspace.last_op = calls[-1].op
    # PyTorch reports an ambiguous entry as a plain RuntimeError.
    may_lack_kernel = isinstance(failure, RuntimeError)
    explanation = explain(calls[-1], workspace.engine.table(calls[-1].op), missing=may_lack_kernel)
    if failure is None or (explanation.fix and _lacks_kernel(failure, explanation)):
        return explanation
    return Failed(explanation, failure)


def _lacks_kernel(failure: Exception, explanation: Explanation) -> bool:
    """Whether the explanation says all that the error does."""
    return isinstance(failure, NotImplementedError) or explanation.served_from == "ambiguous"
