"""`why CALL`"""

from __future__ import annotations

from opshell.core.errors import CommandError
from opshell.core.precedence import fix_line
from opshell.core.records import Explanation, TableEntry
from opshell.shell.commands.invocation import Invocation
from opshell.shell.workspace.state import Workspace
from opshell.tools.results import Failed
from opshell.tools.why import explain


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
    if isinstance(failure, NotImplementedError) and not explanation.fix:
        explanation = _with_dead_end(workspace, explanation)
    if failure is None or (explanation.fix and _lacks_kernel(failure, explanation)):
        return explanation
    return Failed(explanation, failure)


def _with_dead_end(workspace: Workspace, explanation: Explanation) -> Explanation:
    """Count the last kernel as missing, if all that it can do is to say so."""
    op = explanation.call.op
    last = [step for step in explanation.steps if step.outcome in ("wins", "below")][-1]
    rule = _dead_end(workspace, op, last.entry)
    if not rule:
        return explanation
    steps = tuple(step._replace(outcome="missing", rule=rule) if step is last else step for step in explanation.steps)
    return explanation._replace(steps=steps, key=last.key, served_from=None, fix=fix_line(op, last.key))


def _dead_end(workspace: Workspace, op: str, entry: TableEntry) -> str:
    if entry.source is None or not entry.source.is_stock:
        return ""
    facts = workspace.catalogue.get(op)
    out = facts.group.out if facts and facts.group else None
    is_explicit = (entry.served_from or "").startswith("CompositeExplicit")
    if out and is_explicit and workspace.engine.table(out).entries[entry.key].served_from is None:
        return f"its {entry.served_from} kernel only calls {out}, which has no kernel here"
    return ""


def _lacks_kernel(failure: Exception, explanation: Explanation) -> bool:
    """Whether the explanation says all that the error does."""
    return isinstance(failure, NotImplementedError) or explanation.served_from == "ambiguous"
