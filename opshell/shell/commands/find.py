"""`find [PATTERN]`"""

from __future__ import annotations

from fnmatch import fnmatchcase

from opshell.core.op_names import op_name
from opshell.core.suggest import did_you_mean, nearest_ops
from opshell.core.wording import bare_name
from opshell.shell.commands.invocation import Invocation
from opshell.shell.workspace.lookup import without_ops_path
from opshell.shell.workspace.state import Workspace
from opshell.tools.results import Found, FoundOp


def run(workspace: Workspace, invocation: Invocation) -> Found:
    engine, pattern = workspace.engine, invocation.word("PATTERN")
    own = set(engine.own_ops())
    wanted = without_ops_path(pattern.lower())
    if pattern:
        matches = [op for op in engine.op_names() if _matches(op.lower(), wanted)]
        matches.sort(key=lambda op: (op not in own, _distance(op.lower(), wanted), op))
    else:
        matches = list(engine.own_ops()) or sorted(engine.op_names())
    if not matches and (hint := did_you_mean(nearest_ops(pattern, engine.op_names()))):
        workspace.notice(hint)
    return Found(pattern, tuple(FoundOp(op, _schema_text(workspace, op), op in own) for op in matches))


def _matches(op: str, pattern: str) -> bool:
    name = op_name(op).unqualified
    if any(sign in pattern for sign in "*?["):
        return any(fnmatchcase(form, pattern) for form in (op, name, op_name(op).name))
    return pattern in (op if ":" in pattern else name) or op.startswith(f"{pattern}::")


def _distance(op: str, pattern: str) -> int:
    base, wanted = bare_name(op), bare_name(pattern)
    return 0 if base == wanted else 1 if base.startswith(wanted) else 2


def _schema_text(workspace: Workspace, op: str) -> str:
    # The catalogue has the text ready; parsing thousands of schemas to print them again would be felt.
    facts = workspace.catalogue.get(op)
    return facts.schema_text if facts else str(workspace.engine.schema(op))
