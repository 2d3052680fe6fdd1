"""`help [TOPIC]`"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from importlib import import_module
from types import ModuleType

from opshell.core.errors import CommandError
from opshell.core.suggest import did_you_mean, nearest
from opshell.shell.commands.declarations import Command
from opshell.shell.commands.invocation import Invocation
from opshell.shell.commands.registry import COMMANDS, GROUPS
from opshell.shell.workspace.state import Workspace
from opshell.tools.results import Help, HelpSection

_CODE_MODULES = {"lint": "opshell.tools.backend_yaml.codes", "check": "opshell.tools.check.codes"}

_TOPICS = {
    "language": HelpSection(
        "The language is Python plus commands",
        "A statement at the left edge is a command when it starts with a command's name and a space, and assigns "
        "nothing: `table = 3` is Python, and `%table` is always the command. Flags come straight after the name. A "
        "command that ends in a colon takes an indented block, which an empty line ends at the prompt. The value of an "
        "expression is printed, and kept in `_`.",
        (
            ("OP", "`ns::name.overload`, `name.overload` (your ops first, then ATen), or `torch.ops.ns.name.overload`"),
            ("KEY", "a dispatch key or an alias key in any letter case, or a device's name"),
            ("CALL", "any Python expression"),
        ),
    ),
    "kernels": HelpSection(
        "Kernels",
        "A kernel gets every argument of its schema, defaults filled in, keyword-only ones by keyword. A number given "
        "for a Tensor arrives as a Python number. In a block, an argument named like a Python keyword ends in `_`.",
        (
            ("at a backend key", "numpy arrays that share the tensors' memory; `impl --tensors` passes Tensors"),
            ("at any other key", "Tensors; `redispatch(...)` goes on with the call below that key"),
            ("for an ATen op", "a backend's functional kernel also serves the in-place and out= ops of its group"),
        ),
        "impl relu toy lambda self: np.maximum(self, 0)\nimpl relu AutogradToy:\n    return redispatch(self)",
    ),
}


def run(workspace: Workspace, invocation: Invocation) -> Help:
    topic = invocation.word("TOPIC").removeprefix("%")
    if not topic:
        return _index()
    if topic in COMMANDS:
        return _command_page(COMMANDS[topic])
    if topic in _TOPICS:
        return Help((_TOPICS[topic],))
    if topic == "names":
        return Help((HelpSection("The names that a session starts with", ", ".join(sorted(workspace.engine_names))),))
    codes = _codes()
    if topic == "codes":
        return Help(tuple(HelpSection(f"Codes of {tool}", ", ".join(known)) for tool, known in codes.items()))
    found = [HelpSection(f"{topic} ({tool})", known[topic]) for tool, known in codes.items() if topic in known]
    return Help(tuple(found) or (_python_name(workspace, topic),))


def topics() -> list[str]:
    return [*COMMANDS, *_TOPICS, "names", "codes", *(code for known in _codes().values() for code in known)]


def _index() -> Help:
    groups = (
        HelpSection(title, rows=tuple((_brief_usage(command), command.summary) for command in commands))
        for title, commands in GROUPS.items()
    )
    more = (
        "Everything else is Python. More: `help COMMAND`, `help language`, `help kernels`, `help names`, `help codes`."
    )
    return Help((*groups, HelpSection(text=more)))


def _brief_usage(command: Command) -> str:
    return " ".join([command.name, *map(str, command.parameters)]).replace("[,KEY…]", "")


def _command_page(command: Command) -> Help:
    text = f"{command.summary[0].upper()}{command.summary[1:]}. {command.details}".strip()
    page = HelpSection(command.usage, text, tuple((str(flag), flag.about) for flag in command.flags))
    return Help((page, HelpSection("Example", code=command.example)) if command.example else (page,))


def _codes() -> dict[str, dict[str, str]]:
    return {tool: import_module(module).CODES for tool, module in _CODE_MODULES.items()}


def _python_name(workspace: Workspace, topic: str) -> HelpSection:
    if topic not in workspace.namespace:
        hint = (
            did_you_mean(nearest(topic, topics())) or f"`help` lists the commands, and `show {topic}` describes an op"
        )
        raise CommandError(f"there is no help on {topic}", hint=hint)
    value = workspace.namespace[topic]
    try:
        signature = "" if isinstance(value, ModuleType) else _plain_signature(value)
    except (TypeError, ValueError):
        signature = ""
    return HelpSection(topic + signature, code=inspect.getdoc(value) or "")


def _plain_signature(function: Callable[..., object]) -> str:
    """Without annotations, which would be printed in quotes."""
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters]))
