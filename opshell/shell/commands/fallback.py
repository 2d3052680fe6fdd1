"""`fallback KEY CALLABLE`"""

from __future__ import annotations

from opshell.shell.commands.invocation import Invocation
from opshell.shell.commands.kernel_code import bare_word, kernel_source
from opshell.shell.workspace import registering
from opshell.shell.workspace.state import Workspace


def run(workspace: Workspace, invocation: Invocation) -> None:
    keys = dict.fromkeys(invocation.look_up("KEY", workspace.find_key))
    if bare_word(invocation).lower() == "cpu":
        for key in keys:
            registering.set_cpu_fallback(workspace, key, invocation.place)
        workspace.notice(f"ops with no kernel at {', '.join(keys)} now run on the CPU")
        return
    source = kernel_source(workspace, invocation, "fallback", "op, *args, **kwargs")
    for key in keys:
        registering.set_fallback(workspace, key, source)
    outcome = "fall through" if source.function is None else "go to this fallback"
    workspace.notice(f"ops with no kernel at {', '.join(keys)} now {outcome}")
