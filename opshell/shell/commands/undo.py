"""`undo`"""

from __future__ import annotations

from opshell.core.errors import CommandError
from opshell.shell.commands.invocation import Invocation
from opshell.shell.workspace.state import Workspace


def run(workspace: Workspace, invocation: Invocation) -> None:
    title = workspace.changes.take_back_last()
    if title is None:
        raise CommandError("there is nothing to undo")
    workspace.notice(f"took back: {title}")
