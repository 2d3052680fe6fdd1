"""`cd [FOLDER]`"""

from __future__ import annotations

import os

from opshell.core.errors import CommandError
from opshell.shell.commands.invocation import Invocation
from opshell.shell.workspace.state import Workspace
from opshell.shell.workspace.user_imports import working_directory


def run(workspace: Workspace, invocation: Invocation) -> None:
    here, folder = working_directory(), invocation.word("FOLDER") or "~"
    if folder == "-":
        folder = workspace.previous_folder or here
    try:
        os.chdir(os.path.expanduser(folder))
    except OSError as error:
        raise CommandError(f"cannot go to {folder}: {error.strerror}") from None
    workspace.previous_folder = here
    workspace.notice(working_directory())
