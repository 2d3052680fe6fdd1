"""The rule of `core.overwriting` in a session, which may also replace the files that it loaded."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from opshell.core import overwriting
from opshell.core.errors import CommandError
from opshell.core.files import TextFile
from opshell.shell.workspace.user_files import script_text

if TYPE_CHECKING:
    from opshell.shell.workspace.state import Workspace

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
    text = script_text(path)
    known = known_files(workspace).get(os.path.realpath(path))
    if text is not None and text == known:
        return
    if known is not None and keep_edits:
        hint = "load it again, or replace it with `export --force`"
        raise CommandError(f"{path} has changed since it was loaded", hint=hint)
    overwriting.check_replaceable(path)


def write_file(workspace: Workspace, path: str, file: TextFile, *, includes_loaded: bool = False) -> None:
    """Write a file, and keep the old one if it has hand edits.

    `includes_loaded` says that the new text was made from what the session loaded from this path, edits included.
    """
    known, real_path = known_files(workspace), os.path.realpath(path)
    has_edits_already = includes_loaded and real_path in known and script_text(path) == known[real_path]
    is_ours = (lambda _: False) if has_edits_already else overwriting.is_signed
    if warning := overwriting.write_keeping_edits(path, file.encode(file.text), is_ours=is_ours):
        workspace.warn(warning)
    known[real_path] = file.text
