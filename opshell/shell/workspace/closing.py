"""Taking back all that a session registered."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opshell.shell.workspace.state import Workspace


def take_everything_back(workspace: Workspace) -> None:
    """On PyTorch the program around the session shares the dispatcher, so only the session's own files count."""
    engine, files, namespace = workspace.engine, workspace.source_files, workspace.namespace
    workspace.changes.take_back_all()
    workspace.last_error = None
    for kernel in reversed(engine.own_kernels()):
        newest = engine.kernel_code(kernel.op, kernel.key)
        if newest is not None and newest.file in files:
            engine.remove_kernel(kernel.op, kernel.key)
    for op in reversed(engine.own_ops()):
        if engine.describe(op).source.file in files:
            engine.remove_op(op)
    # A Library owns its namespace until nothing refers to it.
    for name in [name for name, value in namespace.items() if isinstance(value, workspace.engine_names["Library"])]:
        del namespace[name]
