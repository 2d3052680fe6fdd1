"""`help [TOPIC]`"""

from __future__ import annotations

import contextlib
import inspect
from importlib import import_module
from keyword import iskeyword
from pathlib import Path
from types import ModuleType

from opshell import tools
from opshell.core.errors import CommandError, UnknownOpError
from opshell.core.keys import ALIAS_KEYS, FUNCTIONALITIES, RUNTIME_KEYS
from opshell.core.suggest import did_you_mean, nearest, nearest_ops
from opshell.shell.commands.declarations import Command
from opshell.shell.commands.glossary import WORDS, key_explanation
from opshell.shell.commands.invocation import Invocation
from opshell.shell.commands.registry import COMMANDS, GROUPS
from opshell.shell.commands.show import sheet
from opshell.shell.workspace.code_reading import MISSING, look_up
from opshell.shell.workspace.lookup import find_overloads, op_behind
from opshell.shell.workspace.signatures import plain_signature
from opshell.shell.workspace.state import Workspace
from opshell.tools.results import Help, HelpSection, Shown

_TOOL_NAMES = {"backend_yaml": "lint"}
_SHORT_KEYS = {"CompositeExplicitNF": "CompositeExplicitAutogradNonFunctional"}  # as a narrow table writes it
_YIELDING = ", ".join(f"`{name}`" for name, command in COMMANDS.items() if command.yields and not iskeyword(name))

_TOPICS = {
    "language": HelpSection(
        "The language is Python plus commands",
        "A statement at the left edge is a command when it starts with a command's name and a space, and assigns "
        "nothing: `table = 3` is Python, and `%table` is always the command. If you have a variable with one of the "
        f"names {_YIELDING}, a statement that starts with it is Python. Flags come straight after the name. A "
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
            ("redispatch there", "calls the kernel that this one shadows, with arrays if this one got arrays"),
            ("at any other key", "Tensors; `redispatch(...)` goes on with the call below that key"),
            ("for an ATen op", "a backend's functional kernel also serves the in-place and out= ops of its group"),
        ),
        "impl relu toy lambda self: np.maximum(self, 0)\nimpl relu AutogradToy:\n    return redispatch(self)",
    ),
}


def run(workspace: Workspace, invocation: Invocation) -> Help | Shown:
    words = [word.removeprefix("%") for word in invocation.words("TOPIC")]
    if len(words) < 2:
        return _explain(workspace, words[0]) if any(words) else _index()
    # A term on the screen, such as `fake kernel`.
    if known := [word for word in words if word in WORDS]:
        return Help(tuple(HelpSection(word, WORDS[word]) for word in known))
    raise CommandError(f"there is no help on {' '.join(words)}", hint="ask for one word at a time")


def answer(workspace: Workspace, question: str) -> Help | Shown:
    """For `NAME?`, which asks about a variable or an op before it asks about a word. `NAME??` adds the source."""
    name = question.strip("? ")
    if not name:
        return _index()
    value = look_up(name, workspace.namespace)
    if name not in COMMANDS and (value is MISSING or _is_op(value)) and (shown := _op_page(workspace, name)):
        return shown
    if value is MISSING or (name in COMMANDS and name not in workspace.namespace):
        return _explain(workspace, name.removeprefix("%"))
    return Help((_python_name(name, value, with_source="??" in question),))


def _explain(workspace: Workspace, topic: str) -> Help | Shown:
    if topic in COMMANDS:
        return _command_page(COMMANDS[topic])
    if topic in _TOPICS:
        return Help((_TOPICS[topic],))
    if topic == "names":
        return Help((HelpSection("The names that a session starts with", ", ".join(sorted(workspace.engine_names))),))
    if topic == "words":
        return Help((HelpSection("The words in opshell's output", rows=tuple(sorted(WORDS.items()))),))
    codes = _codes()
    if topic == "codes":
        return Help(tuple(HelpSection(f"Codes of {tool}", ", ".join(known)) for tool, known in codes.items()))
    found = [HelpSection(f"{topic} ({tool})", known[topic]) for tool, known in codes.items() if topic in known]
    word = topic if topic in WORDS else topic.removesuffix("s")
    found += [HelpSection(word, WORDS[word])] if word in WORDS else []
    found += _key_sections(workspace, topic)
    value = look_up(topic, workspace.namespace)
    if not found and (value is MISSING or _is_op(value)) and (shown := _op_page(workspace, topic)):
        return shown
    if value is not MISSING and (not found or topic in workspace.namespace):
        found.append(_python_name(topic, value))
    if not found:
        matches = nearest(topic, topics()) or nearest_ops(topic, workspace.engine.op_names())
        raise CommandError(f"there is no help on {topic}", hint=did_you_mean(matches) or "`help` lists what there is")
    return Help(tuple(found))


def topics() -> list[str]:
    codes = [code for known in _codes().values() for code in known]
    return [*COMMANDS, *_TOPICS, "names", "words", "codes", *WORDS, *codes, *ALIAS_KEYS, *RUNTIME_KEYS]


def _key_sections(workspace: Workspace, topic: str) -> list[HelpSection]:
    try:
        key = topic if topic in FUNCTIONALITIES else workspace.find_key(_SHORT_KEYS.get(topic, topic))
    except CommandError:
        return []
    if key in ALIAS_KEYS:
        return [HelpSection(f"{key}, an alias key", f"{key_explanation(key)} `keys {key}` lists the keys it serves.")]
    return [HelpSection(f"{key}, a dispatch key", f"{key_explanation(key)} `keys` shows its priority.")]


def _is_op(value: object) -> bool:
    return op_behind(value) is not None or inspect.isbuiltin(value)


def _op_page(workspace: Workspace, name: str) -> Shown | None:
    try:
        return Shown(tuple(sheet(workspace, op) for op in find_overloads(workspace, name)))
    except UnknownOpError:
        return None


def _index() -> Help:
    groups = (
        HelpSection(title, rows=tuple((_brief_usage(command), command.summary) for command in commands))
        for title, commands in GROUPS.items()
    )
    more = (
        "`!COMMAND` runs a shell command, and `NAME?` explains a name. Everything else is Python. More: "
        "`help COMMAND`, `help KEY`, `help language`, `help kernels`, `help names`, `help words`, `help codes`."
    )
    return Help((*groups, HelpSection(text=more)))


def _brief_usage(command: Command) -> str:
    return " ".join([command.name, *map(str, command.parameters)]).replace("[,KEY…]", "")


def _command_page(command: Command) -> Help:
    text = f"{command.summary[0].upper()}{command.summary[1:]}. {command.details}".strip()
    page = HelpSection(command.usage, text, tuple((str(flag), flag.about) for flag in command.flags))
    return Help((page, HelpSection("Example", code=command.example)) if command.example else (page,))


def _codes() -> dict[str, dict[str, str]]:
    """A tool that reports problems explains them in the table CODES of its module `codes`."""
    files = sorted(Path(tools.__file__).parent.glob("*/codes.py"))
    names = [file.parent.name for file in files]
    return {_TOOL_NAMES.get(name, name): import_module(f"opshell.tools.{name}.codes").CODES for name in names}


def _python_name(name: str, value: object, with_source: bool = False) -> HelpSection:
    signature = plain_signature(value)
    text = inspect.getdoc(value) or ""
    if with_source:
        with contextlib.suppress(OSError, TypeError):
            text = inspect.getsource(value)  # type: ignore[arg-type]
    kind = "" if signature or isinstance(value, ModuleType) else f"Its type is {type(value).__name__}."
    return HelpSection(name + signature, kind, code=text)
