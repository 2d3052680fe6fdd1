"""`save FILE.ops`"""

from __future__ import annotations

import os

from opshell import __version__
from opshell.commands.invocation import Invocation
from opshell.errors import CommandError, UsageError
from opshell.files import read_text, write_atomically
from opshell.workspace.state import Workspace

FORMAT = 1
_MARK = "# Written by opshell"


def run(workspace: Workspace, invocation: Invocation) -> None:
    name = invocation.word("FILE")
    path = os.path.abspath(os.path.expanduser(name))
    if not path.lower().endswith(".ops"):
        raise CommandError(
            f"save writes an .ops script, and {name} is none", hint="`export` writes .yaml and .py files"
        )
    if not invocation.has("--force") and not _may_replace(path):
        raise CommandError(f"{name} exists, and opshell did not write it", hint=f"`save --force {name}` replaces it")
    history = workspace.history
    lines = [_header(workspace), *(entry.replay_text(os.path.dirname(path)) for entry in history)]
    write_atomically(os.path.expanduser(name), "\n".join(lines) + "\n")
    count = sum(entry.replayed for entry in history)
    workspace.notice(f"saved {count} statement{'' if count == 1 else 's'} to {name}")
    if lost := sum(entry.lost for entry in history):
        workspace.warn(f"{lost} of the changes were made by calling the Session from Python, and are not saved")


def _header(workspace: Workspace) -> str:
    option = "--torch " if workspace.engine.name == "pytorch" else ""
    return f"{_MARK} {__version__} (script format {FORMAT}). Replay it with: opshell {option}run FILE"


def _may_replace(path: str) -> bool:
    if not os.path.isfile(path):
        return True
    try:
        return read_text(path).text.startswith(_MARK)
    except UsageError:
        return False
