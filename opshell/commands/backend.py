"""`backend [NAME]`"""

from __future__ import annotations

from opshell.commands.invocation import Invocation
from opshell.workspace.state import Workspace


def run(workspace: Workspace, invocation: Invocation) -> None:
    [backend] = invocation.look_up("NAME", workspace.use_backend) or [workspace.require_backend()]
    workspace.notice(f'the current backend is {backend.key}, with device="{backend.name}"')
