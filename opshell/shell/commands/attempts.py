"""Running a command's CALL when what it has done so far is worth showing even if it fails."""

from __future__ import annotations

from collections.abc import Callable

from opshell.shell.workspace.state import Workspace


def attempt(workspace: Workspace, call: Callable[[], object]) -> BaseException | None:
    """Gives the error that ended the call, if one did."""
    try:
        workspace.keep_result(call())
    except (Exception, KeyboardInterrupt) as error:
        return error
    return None
