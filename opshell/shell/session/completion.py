"""Tab completion for the prompt and the workbench, from the session and the text before the cursor."""

from __future__ import annotations

import builtins
import keyword
import os
import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from opshell.core.keys import ALIAS_KEYS, RUNTIME_KEYS
from opshell.core.op_names import op_name
from opshell.shell.commands.invocation import Expected, expected_at
from opshell.shell.commands.registry import COMMANDS
from opshell.shell.session.splitter import command_name
from opshell.shell.session.unfinished import DOTTED_NAME, scan
from opshell.shell.workspace.code_reading import MISSING, look_up
from opshell.shell.workspace.user_files import shown_path

if TYPE_CHECKING:
    from opshell.shell.session import Session

_SCHEMA_TYPES = (
    *("Tensor", "Scalar", "int", "SymInt", "float", "bool", "str"),
    *("ScalarType", "Device", "Layout", "MemoryFormat", "Generator"),
)
_WORDS_FOR_KERNELS = {"impl": ("fallthrough",), "fallback": ("cpu", "fallthrough")}
_OPS_PATH = re.compile(r"(?:torch\.)?ops(?:\.|$)")


class Completion(NamedTuple):
    text: str  # replaces the prefix
    about: str = ""
    op: str = ""  # the op that it names, whose schema is looked up only if it is shown


class Completions(NamedTuple):
    prefix: str
    choices: list[Completion]


def complete(text: str, session: Session) -> Completions:
    line = text.rpartition("\n")[2]
    if line.startswith("!"):
        return _shell_word(line[1:])
    expected = expected_at(line) if command_name(line, session.namespace) else None
    if expected is None or (expected.kind is None and " " not in line):
        return _python(text, session)
    if expected.kind == "python":
        words = _WORDS_FOR_KERNELS.get(expected.command.name if expected.command else "", ())
        found = _python(expected.prefix or " ", session, first_word=False)
        return Completions(found.prefix, _starting(expected.prefix, map(Completion, words)) + found.choices)
    if expected.kind == "schema":
        prefix = re.split(r"\W", expected.prefix)[-1]
        return Completions(prefix, _starting(prefix, map(Completion, _SCHEMA_TYPES)) if "(" in line else [])
    if expected.kind in ("path", "loadable"):
        return _file_or_plugin(expected)
    return Completions(expected.prefix, _starting(expected.prefix, _words(expected, session)))


def describe(choice: Completion, session: Session) -> str:
    if not choice.op:
        return choice.about
    return "(" + str(session.workspace.engine.schema(choice.op)).partition("(")[2]


def _starting(prefix: str, choices: Iterable[Completion]) -> list[Completion]:
    """The choices that start with the prefix, once each. Letter case counts only if something matches it exactly."""
    lowered = prefix.lower()
    found: dict[str, Completion] = {}
    for choice in choices:
        if choice.text.lower().startswith(lowered):
            found.setdefault(choice.text, choice)
    return [choice for text, choice in found.items() if text.startswith(prefix)] or list(found.values())


def _words(expected: Expected, session: Session) -> Iterable[Completion]:
    if expected.kind == "flag" and expected.command:
        return (Completion(flag.name, flag.about) for flag in expected.command.flags)
    if expected.kind in ("op", "pattern"):
        return _ops(expected.prefix, session)
    if expected.kind in ("key", "keys", "backend"):
        return _keys(session, backends_only=expected.kind == "backend")
    if expected.kind == "loaded":
        files = session.workspace.files.by_path
        return (Completion(file.module or shown_path(path), file.kind) for path, file in files.items())
    if expected.kind == "topic":
        from opshell.shell.commands.help import topics

        return (Completion(topic, COMMANDS[topic].summary if topic in COMMANDS else "") for topic in topics())
    return ()


def _ops(prefix: str, session: Session) -> Iterator[Completion]:
    """Ops as the user began to spell them: bare, with a namespace, or as a path from `torch.ops`."""
    engine = session.workspace.engine
    own, others = list(engine.own_ops()), sorted(engine.op_names(), key=_private_last)
    if prefix.startswith("torch.ops."):
        yield from (Completion("torch.ops." + op.replace("::", "."), op=op) for op in own + others)
    elif ":" in prefix:
        yield from (Completion(op, op=op) for op in own + others)
    else:
        bare = own + [op for op in others if op.startswith("aten::")]
        yield from (Completion(op_name(op).unqualified, op=op) for op in bare)
        yield from (Completion(op_name(op).namespace + "::", "namespace") for op in own + others)


def _private_last(name: str) -> tuple[bool, str]:
    return op_name(name).name.startswith("_"), name


def _keys(session: Session, backends_only: bool) -> Iterator[Completion]:
    from opshell.core.keys import BACKENDS

    if backend := session.workspace.backend:
        yield Completion(backend.name, f"the current backend, {backend.key}")
    if backends_only:
        yield from map(Completion, BACKENDS)
        return
    yield Completion("CPU")
    yield from (Completion(key, "alias key") for key in ALIAS_KEYS)
    yield from map(Completion, sorted(RUNTIME_KEYS))


def _file_or_plugin(expected: Expected) -> Completions:
    typed = expected.prefix.strip("'\"")
    plugins: list[Completion] = []
    if expected.kind == "loadable":
        from opshell.shell.workspace.plugins import installed

        plugins = _starting(typed, (Completion(name, "plugin") for name in installed()))
    # Only the folder is quoted, so that typing can go on after it.
    paths = [re.sub(r".* [^/]*", r'"\g<0>"', path) for path in _paths(typed.replace('"', ""))]
    return Completions(expected.prefix, plugins + [Completion(path) for path in paths])


def _shell_word(command: str) -> Completions:
    """A program on the PATH for the first word, and otherwise a file."""
    word = command.rpartition(" ")[2]
    if " " in command.lstrip() or os.path.dirname(word) or not word:
        return Completions(word, [Completion(path) for path in _paths(word)])
    programs = {os.path.basename(path) for folder in os.get_exec_path() for path in _paths(os.path.join(folder, word))}
    return Completions(word, [Completion(name) for name in sorted(programs) if name])


def _paths(prefix: str) -> list[str]:
    folder, start = os.path.split(prefix)
    try:
        with os.scandir(os.path.expanduser(folder) or ".") as entries:
            names = [entry.name + "/" * entry.is_dir() for entry in entries if entry.name.startswith(start)]
    except (OSError, ValueError):
        return []
    return [os.path.join(folder, name) for name in sorted(names) if start or not name.startswith(".")]


def _python(text: str, session: Session, first_word: bool = True) -> Completions:
    state = scan(text)
    if state.string is not None:
        return Completions(state.string, [Completion(path) for path in _paths(state.string)])
    name = DOTTED_NAME.search(state.code.rpartition("\n")[2])
    owner, dot, prefix = (name[0] if name else "").rpartition(".")
    if state.in_comment or (dot and not owner) or prefix[:1].isdigit():
        return Completions("", [])
    if dot:
        return Completions(prefix, _starting(prefix, _attributes(owner, prefix, session)))
    line = text.rpartition("\n")[2]
    choices: list[Completion] = []
    if first_word and line.removeprefix("%") == prefix and not state.brackets:
        choices += [Completion(command.name, command.summary) for command in COMMANDS.values()]
    if not line.startswith("%"):
        names = [*sorted(map(str, list(session.namespace))), *keyword.kwlist, *dir(builtins)]
        choices += map(Completion, _public(names, prefix))
    return Completions(prefix, _starting(prefix, choices))


def _attributes(owner: str, prefix: str, session: Session) -> Iterable[Completion]:
    if path := _OPS_PATH.match(owner):
        return _below_ops([part for part in owner[path.end() :].split(".") if part], session)
    value = look_up(owner, session.namespace)
    try:
        return [] if value is MISSING else [Completion(name) for name in _public(dir(value), prefix)]
    except Exception:  # the user's own __dir__
        return []


def _below_ops(path: list[str], session: Session) -> Iterator[Completion]:
    """`ops` makes its attributes on demand, so they come from the engine."""
    for op in sorted(session.workspace.engine.op_names(), key=_private_last):
        namespace, name, overload = op_name(op)
        parts = [namespace, name, overload or "default"]
        if len(path) < len(parts) and parts[: len(path)] == path:
            yield Completion(parts[len(path)], op=op if path else "")


def _public(names: Iterable[str], prefix: str) -> list[str]:
    return [name for name in names if prefix.startswith("_") or not name.startswith("_")]
