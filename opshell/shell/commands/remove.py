"""`remove OP [KEY]`, and `remove fallback KEY`"""

from __future__ import annotations

from opshell.core.errors import CommandError
from opshell.core.op_names import FALLBACK
from opshell.core.wording import short_name
from opshell.shell.commands.invocation import Invocation
from opshell.shell.workspace import registering
from opshell.shell.workspace.lookup import is_own_op, newest_kernel
from opshell.shell.workspace.state import Workspace


def run(workspace: Workspace, invocation: Invocation) -> None:
    keys = dict.fromkeys(invocation.look_up("KEY", workspace.find_key))
    if invocation.word("OP") == "fallback" and keys:
        for key in keys:
            workspace.on_undo(workspace.engine.remove_kernel(FALLBACK, key))
        workspace.notice(f"removed the fallback at {', '.join(keys)}")
        return
    [op] = invocation.look_up("OP", workspace.find_op)
    if not keys:
        _remove_op(workspace, op)
        return
    for key in keys:
        _check_removable(workspace, op, key)
        registering.detach(workspace, op, key)
    for key in keys:
        older = newest_kernel(workspace, op, key)
        successor = f"; the one before it serves again ({registering.describe_source(older.source)})" if older else ""
        workspace.notice(f"removed the kernel of {op} at {key}{successor}")


def _remove_op(workspace: Workspace, op: str) -> None:
    if not is_own_op(workspace, op):
        raise CommandError(
            f"{op} was not defined in this session, so it cannot be removed",
            hint=f"`remove {short_name(op)} KEY` takes one of its kernels away",
        )
    registering.remove_op(workspace, op)
    workspace.notice(f"removed {op}")


def _check_removable(workspace: Workspace, op: str, key: str) -> None:
    newest = newest_kernel(workspace, op, key)
    if newest is None:
        present = dict.fromkeys(found.key for found in workspace.engine.describe(op).registrations)
        raise CommandError(
            f"{op} has no kernel registered to {key}", hint=f"it has kernels at {', '.join(present)}" if present else ""
        )
    if newest.source.origin == "derived":
        provider = newest.source.label.removeprefix("from ")
        raise CommandError(
            f"the kernel of {op} at {key} is derived from that of {provider}, and goes when that one does",
            hint=f"`remove {provider} {key}`, or give it one of its own with `impl`",
        )
