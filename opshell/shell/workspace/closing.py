"""Taking back all that a session registered."""

from __future__ import annotations

from typing import TYPE_CHECKING

from opshell.shell.workspace.modules import forget

if TYPE_CHECKING:
    from opshell.shell.workspace.state import Workspace


def take_everything_back(workspace: Workspace) -> None:
    """On PyTorch the program around the session shares the dispatcher, so only the session's own files count."""
    engine, files = workspace.engine, workspace.inputs.keys() | {file.name for file in workspace.files.by_path.values()}
    workspace.changes.take_back_all()
    workspace.last_error = None
    modules = workspace.files.modules()
    if workspace.files.libraries.destroy({file.name for file in modules.values()}):
        forget(workspace, modules)  # so that the next import registers again
    workspace.files.libraries.destroy(files)
    for kernel in reversed(engine.own_kernels()):
        newest = engine.kernel_code(kernel.op, kernel.key)
        if newest is not None and newest.file in files:
            engine.remove_kernel(kernel.op, kernel.key)
    for op in reversed(engine.own_ops()):
        if engine.describe(op).source.file in files:
            engine.remove_op(op)
