"""`show OP`"""

from __future__ import annotations

from opshell.core.op_names import op_name
from opshell.shell.commands.invocation import Invocation
from opshell.shell.workspace.lookup import find_overloads
from opshell.shell.workspace.state import Workspace
from opshell.tools.results import OpSheet, Shown


def run(workspace: Workspace, invocation: Invocation) -> Shown:
    [ops] = invocation.look_up("OP", lambda text: find_overloads(workspace, text))
    workspace.last_op = ops[0]
    others = [op for op in workspace.engine.overloads(op_name(ops[0]).packet) if op not in ops]
    return Shown(tuple(sheet(workspace, op)._replace(overloads=tuple(others)) for op in ops))


def sheet(workspace: Workspace, op: str) -> OpSheet:
    description, facts = workspace.engine.describe(op), workspace.catalogue.get(op)
    if facts is None:
        return OpSheet(description)
    group = tuple(member for member in facts.group.members if member != op) if facts.group else ()
    return OpSheet(description, tuple(dict.fromkeys((*facts.keys, *facts.runtime_keys))), group)
