"""`restart [--torch]`"""

from __future__ import annotations

import importlib.util
from typing import NoReturn

from opshell.core.errors import CommandError
from opshell.shell.commands.invocation import Invocation
from opshell.shell.workspace.state import Restart, Workspace


def run(workspace: Workspace, invocation: Invocation) -> NoReturn:
    if not workspace.owns_process:
        hint = "`save FILE.ops` writes the session, and `opshell [--torch] run -i FILE.ops` replays it"
        raise CommandError("restart works only at opshell's own prompt and in its scripts", hint=hint)
    if workspace.running_loads or workspace.is_paused:
        raise CommandError("restart cannot run inside a load or at a breakpoint")
    if invocation.has("--torch") and importlib.util.find_spec("torch") is None:
        raise CommandError("PyTorch is not installed", hint="pip install torch")
    raise Restart(torch=invocation.has("--torch") or workspace.is_on_pytorch)
