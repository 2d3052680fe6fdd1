"""`functional NAME OP`"""

from __future__ import annotations

from typing import Any

from opshell.core.errors import CommandError, Place
from opshell.core.op_names import op_name
from opshell.shell.commands.invocation import Invocation
from opshell.shell.workspace import registering
from opshell.shell.workspace.lookup import is_defined
from opshell.shell.workspace.state import Workspace


def run(workspace: Workspace, invocation: Invocation) -> None:
    engine, names = workspace.engine, workspace.engine_names
    op = workspace.find_op(invocation.word("OP"))
    namespace, _, name = invocation.word("NAME").rpartition("::")
    namespace = namespace or ("user" if op in workspace.catalogue else op_name(op).namespace)
    twin = f"{namespace}::{name}"
    if is_defined(workspace, twin):
        raise CommandError(f"{twin} is already defined", hint=f"choose another name, or `remove {name}` first")
    workspace.on_undo(lambda: registering.bind_name(workspace, twin))
    with engine.recording_changes() as undos:
        try:
            _register(invocation.place, dict(names, namespace=namespace, name=name, op=engine.handle(op)))
        finally:
            for undo in undos:
                workspace.on_undo(undo)
    registering.bind_name(workspace, twin)
    workspace.notice(f"defined {engine.schema(twin)}, which functionalize calls in place of {op}")
    workspace.last_op = twin


def _register(place: Place, names: dict[str, Any]) -> None:
    """A library notes the line that called it, so the call is compiled as the command's own line."""
    call = "register_functional_op(Library(namespace, 'FRAGMENT'), name, op)"
    eval(compile("\n" * max(place.line - 1, 0) + call, place.file or "<functional>", "eval"), names)
