"""Which files `export` may replace: those that opshell wrote, and those that the session loaded."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from opshell.core.errors import CommandError, OpshellError
from opshell.core.files import SIGNATURE, read_text

if TYPE_CHECKING:
    from opshell.shell.workspace.state import Workspace

_FORCE = "choose another name, or replace it with `export --force`"

# For each session, by real path, the text that it last read or wrote there.
_known: WeakKeyDictionary[Workspace, dict[str, str]] = WeakKeyDictionary()


def known_files(workspace: Workspace) -> dict[str, str]:
    return _known.setdefault(workspace, {})


def note_loaded(workspace: Workspace, path: str, text: str) -> None:
    known, real_path = known_files(workspace), os.path.realpath(path)
    if real_path not in known:
        workspace.on_undo(lambda: known.__delitem__(real_path))
    known[real_path] = text


def check_replaceable(workspace: Workspace, path: str, *, keep_edits: bool = False) -> None:
    """With `keep_edits`, a file that was changed since the session last saw it is not replaced either."""
    if not os.path.isfile(path):
        return
    try:
        text = read_text(path).text
    except OpshellError:
        text = None
    known = known_files(workspace).get(os.path.realpath(path))
    if text is not None and text == known:
        return
    if known is not None and keep_edits:
        hint = "load it again, or replace it with `export --force`"
        raise CommandError(f"{path} has changed since it was loaded", hint=hint)
    if text is None or not text.startswith(SIGNATURE):
        raise CommandError(f"{path} exists, and opshell did not write it", hint=_FORCE)
