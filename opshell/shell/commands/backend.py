"""`backend [NAME]`"""

from __future__ import annotations

from opshell.shell.commands.invocation import Invocation
from opshell.shell.workspace.state import Workspace


def run(workspace: Workspace, invocation: Invocation) -> None:
    [backend] = invocation.look_up("NAME", workspace.use_backend) or [workspace.require_backend()]
    workspace.notice(f'the current backend is {backend.key}, with device="{backend.name}"')
    if invocation.has("NAME") and backend.key == "PrivateUse1" and any(map(str.isdigit, backend.name)):
        workspace.warn(f"PyTorch allows no digits in a device's name, so {backend.name} will not work under --torch")
