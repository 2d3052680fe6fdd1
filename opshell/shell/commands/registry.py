"""Every command, by name. Running, help and completion all read this."""

from __future__ import annotations

from opshell.shell.commands.declarations import (
    Command,
    changing,
    checking,
    debugging,
    looking,
    running,
    sessions,
    tracing,
    writing,
)

GROUPS: dict[str, tuple[Command, ...]] = {
    "Change": changing.COMMANDS,
    "Files and history": sessions.COMMANDS,
    "Look up": looking.COMMANDS,
    "Trace and debug": (*tracing.COMMANDS, *debugging.COMMANDS),
    "Test and measure": (*checking.COMMANDS, *running.COMMANDS),
    "Write": writing.COMMANDS,
}
COMMANDS = {command.name: command for group in GROUPS.values() for command in group}

OWN_LINE = "a command stands on a line of its own: `;` neither starts nor ends one"
