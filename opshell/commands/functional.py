"""`functional NAME OP`"""

from __future__ import annotations

from opshell.commands.invocation import Invocation
from opshell.errors import CommandError
from opshell.workspace import registering
from opshell.workspace.state import Workspace


def run(workspace: Workspace, invocation: Invocation) -> None:
    engine, names = workspace.engine, workspace.engine_names
    op = workspace.find_op(invocation.word("OP"))
    namespace, _, name = invocation.word("NAME").rpartition("::")
    namespace = namespace or ("user" if op in workspace.catalogue else op.partition("::")[0])
    twin = f"{namespace}::{name}"
    if twin in engine.overloads(twin.partition(".")[0]):
        raise CommandError(f"{twin} is already defined", hint=f"choose another name, or `remove {name}` first")
    workspace.on_undo(lambda: _bind(workspace, twin))
    with engine.recording_changes() as undos:
        try:
            names["register_functional_op"](names["Library"](namespace, "FRAGMENT"), name, engine.handle(op))
        finally:
            for undo in undos:
                workspace.on_undo(undo)
    _bind(workspace, twin)
    workspace.notice(f"defined {engine.schema(twin)}, which stands for {op} under functionalize")
    workspace.last_op = twin


def _bind(workspace: Workspace, op: str) -> None:
    registering.bind_name(workspace, op)
