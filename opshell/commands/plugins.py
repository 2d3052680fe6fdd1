"""`plugins`"""

from __future__ import annotations

import os

from opshell.commands.invocation import Invocation
from opshell.commands.results import PluginList, PluginRow
from opshell.workspace.plugins import installed
from opshell.workspace.state import Workspace


def run(workspace: Workspace, invocation: Invocation) -> PluginList:
    entries = installed()
    rows = [
        PluginRow(
            name,
            entry.value,
            f"{entry.dist.name} {entry.dist.version}" if entry.dist else "",
            name in workspace.plugins,
        )
        for name, entry in entries.items()
    ]
    rows += [PluginRow(os.path.basename(path), path, "", True) for path in workspace.plugins if path not in entries]
    return PluginList(tuple(rows))
