"""`table OP [KEY…]`"""

from __future__ import annotations

from opshell.core.precedence import ALIASES
from opshell.core.views import TableView
from opshell.shell.commands.invocation import Invocation
from opshell.shell.workspace.state import Workspace


def run(workspace: Workspace, invocation: Invocation) -> TableView:
    [op] = invocation.look_up("OP", workspace.find_op)
    table = workspace.engine.table(op)
    asked = {key for name in invocation.look_up("KEY", workspace.find_key) for key in ALIASES.get(name, (name,))}
    backend = workspace.backend
    return TableView(
        table,
        tuple(key for key in table.entries if key in asked),
        invocation.has("--all"),
        (backend.key, backend.autograd_key) if backend else (),
    )
