"""Running the CALL of a command that shows its partial results even if the call fails."""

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
