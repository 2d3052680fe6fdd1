"""`save FILE.ops`"""

from __future__ import annotations

import os
import textwrap

from opshell.core.errors import CommandError
from opshell.core.files import SIGNATURE, TextFile
from opshell.core.overwriting import check_replaceable
from opshell.core.version import VERSION
from opshell.core.wording import count
from opshell.shell.commands.invocation import Invocation
from opshell.shell.commands.overwriting import write_file
from opshell.shell.workspace.state import Workspace

FORMAT = 1


def run(workspace: Workspace, invocation: Invocation) -> None:
    name = invocation.word("FILE")
    path = os.path.abspath(os.path.expanduser(name))
    if not path.lower().endswith(".ops"):
        raise CommandError(
            f"save writes an .ops script, and {name} is none", hint="`export` writes .yaml and .py files"
        )
    check_replaceable(os.path.expanduser(name), force=invocation.has("--force"))
    history = workspace.history
    lines = [_header(workspace), *_statements(workspace, path, name)]
    write_file(workspace, os.path.expanduser(name), TextFile("\n".join(lines) + "\n"))
    replayed = sum(entry.replayed for entry in history)
    workspace.notice(f"saved {count(replayed, 'statement')} to {name}")
    if lost := sum(entry.lost for entry in history):
        workspace.warn(f"{lost} of the changes were made by calling the Session from Python, and are not saved")


def _statements(workspace: Workspace, path: str, name: str) -> list[str]:
    """A `load` of the very file that is being replaced gives way to the text that it read."""
    real_path = os.path.realpath(path)
    history = workspace.history
    texts = [entry.replay_text(os.path.dirname(path)) for entry in history]
    versions = [script for script in workspace.loaded_scripts if script.real_path == real_path]
    loads = [
        n for n, entry in enumerate(history) if entry.loaded_file and os.path.realpath(entry.loaded_file) == real_path
    ]
    # Written out, a load is many changes, and no longer the one that `undo` took back.
    if len(loads) != len(versions) or any(script.undone for script in versions):
        raise CommandError(f"replaying this session needs {name} as it is now", hint="save under another name")
    for number, script in zip(loads, versions, strict=True):
        texts[number] = _without_header(script.text)
    return texts


def _without_header(text: str) -> str:
    lines = text.replace("\r\n", "\n").rstrip("\n").split("\n")
    return textwrap.dedent("\n".join(lines[1:] if text.startswith(SIGNATURE) else lines))


def _header(workspace: Workspace) -> str:
    option = "--torch " if workspace.engine.name == "pytorch" else ""
    return f"{SIGNATURE} {VERSION} (script format {FORMAT}). Replay it with: opshell {option}run FILE"
