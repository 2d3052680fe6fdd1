"""`backend [NAME]`"""

from __future__ import annotations

from functools import partial

from opshell.core.errors import CommandError
from opshell.engines.protocol import Backend
from opshell.shell.commands.invocation import Invocation
from opshell.shell.workspace.state import Workspace


def run(workspace: Workspace, invocation: Invocation) -> None:
    [backend] = invocation.look_up("NAME", partial(use_backend, workspace)) or [workspace.require_backend()]
    workspace.notice(f'the current backend is {backend.key}, with device="{backend.name}"')
    if invocation.has("NAME") and backend.key == "PrivateUse1" and any(map(str.isdigit, backend.name)):
        workspace.warn(f"PyTorch allows no digits in a device's name, so {backend.name} will not work under --torch")


def use_backend(workspace: Workspace, name: str) -> Backend:
    if workspace.engine.name == "pytorch":
        _warn_of_displaced_accelerator(workspace, name)
    return workspace.use_backend(name)


def _warn_of_displaced_accelerator(workspace: Workspace, name: str) -> None:
    """It cannot be undone, so somebody at a prompt is asked first."""
    from opshell.engines.pytorch.device import displaced_accelerator

    if (other := displaced_accelerator(name)) is None:
        return
    workspace.warn(
        f"PyTorch has one accelerator, and {name} will take the place of {other}: "
        f"backward passes on {other} may then fail until this process ends, even after `undo`",
        f"work with {other} in another session",
    )
    try:
        answer = workspace.output.read_line(f"make the device {name}? [y/N] ", plain=True)
    except EOFError:
        answer = "no"
    if answer is not None and answer.strip().lower() not in ("y", "yes"):
        raise CommandError(f"made no device {name}")
