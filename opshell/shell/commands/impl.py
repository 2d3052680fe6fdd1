"""`impl OP KEY[,KEY…] CALLABLE`"""

from __future__ import annotations

from opshell.core.op_names import op_name
from opshell.shell.commands.invocation import Invocation
from opshell.shell.commands.kernel_code import kernel_source
from opshell.shell.workspace import registering
from opshell.shell.workspace.signatures import parameter_list
from opshell.shell.workspace.state import Workspace


def run(workspace: Workspace, invocation: Invocation) -> None:
    [op] = invocation.look_up("OP", workspace.find_op)
    keys = invocation.look_up("KEY", workspace.find_key)
    schema = workspace.engine.schema(op)
    source = kernel_source(workspace, invocation, op_name(op).name, parameter_list(schema))
    registering.implement(workspace, op, keys, source, tensors=invocation.has("--tensors"))
