"""`debug`"""

from __future__ import annotations

import pdb
import traceback
from types import TracebackType

from opshell.core.errors import CommandError
from opshell.shell.commands.invocation import Invocation
from opshell.shell.workspace.state import Workspace
from opshell.shell.workspace.user_imports import is_users_frame


def run(workspace: Workspace, invocation: Invocation) -> None:
    error = workspace.last_error
    if error is None:
        raise CommandError("nothing has raised yet", hint="`breakpoint()` in a kernel stops while it runs")
    frames = [(frame, line) for frame, line in traceback.walk_tb(error.__traceback__) if is_users_frame(frame)]
    if not frames:
        raise CommandError("the last error came from none of your own code", hint=f"it was {type(error).__name__}")
    users: TracebackType | None = None
    for frame, line in reversed(frames):
        users = TracebackType(users, frame, frame.f_lasti, line)
    workspace.notice(traceback.format_exception_only(error)[0].strip())
    debugger = pdb.Pdb(nosigint=True, readrc=False)
    debugger.reset()
    debugger.interaction(None, users)
