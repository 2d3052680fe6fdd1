"""Keeping the kernels of a session that is left without `save`."""

from __future__ import annotations

import contextlib
import os
import shlex
import time
from pathlib import Path
from typing import TYPE_CHECKING

from opshell.core.errors import OpshellError
from opshell.core.files import state_folder, write_atomically
from opshell.core.wording import count
from opshell.shell.commands.save import script_of, typed_registrations

if TYPE_CHECKING:
    from opshell.shell.workspace.state import Workspace

KEPT_SESSIONS = 50


def keep_unsaved(workspace: Workspace) -> bool:
    """Save the session in the state folder if it has unsaved ops or kernels, and say so. False if that failed."""
    unsaved = typed_registrations(workspace) - workspace.saved_registrations
    failed = sum(entry.has_failed for entry in workspace.history[workspace.saved_statements :])
    if not (unsaved or failed):
        return True
    folder = Path(state_folder(), "unsaved")
    path = folder / f"{time.strftime('%Y-%m-%d-%H%M%S')}-{os.getpid()}.ops"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(path, script_of(workspace, str(path)))
    except (OSError, OpshellError):
        workspace.warn(f"the session has unsaved kernels, and {folder} cannot be written")
        return False
    for old in sorted(folder.glob("*.ops"))[:-KEPT_SESSIONS]:
        with contextlib.suppress(OSError):
            old.unlink()
    kernels = len({(op, source.file, source.line) for op, key, source in unsaved if key})  # one may serve several keys
    what = count(kernels, "unsaved kernel") if kernels else count(len(unsaved), "unsaved op")
    what = what if unsaved else f"{count(failed, 'statement')} that failed in a replay"
    word = f'"{path}"' if os.name == "nt" else shlex.quote(str(path))
    workspace.notice(f"the session had {what}; this brings it back:")
    print(f"opshell {'--torch ' * workspace.is_on_pytorch}run -i {word}")  # unwrapped, to be copied
    return True
