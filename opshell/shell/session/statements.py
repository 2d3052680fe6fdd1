"""Runs one statement."""

from __future__ import annotations

import keyword
import os
import re
from importlib import import_module
from typing import TYPE_CHECKING, Any

from opshell.core.errors import CommandError, OpshellError, Place
from opshell.render.line_ends import finish_line
from opshell.shell.commands.registry import COMMANDS, GROUPS
from opshell.shell.session import torch_advice
from opshell.shell.session.lines import without_comments
from opshell.shell.session.splitter import QUESTION, SHELL, Statement, command_name
from opshell.shell.workspace import snippets
from opshell.shell.workspace.code_reading import look_up
from opshell.shell.workspace.history import HistoryEntry, quoted
from opshell.shell.workspace.snippets import Snippet
from opshell.shell.workspace.user_files import script_text
from opshell.tools.session_records import Reloaded

if TYPE_CHECKING:
    from opshell.shell.commands.invocation import Invocation
    from opshell.shell.workspace.state import Workspace

_POST_MORTEM = re.compile(r"(?<![\w.])((?:\w+\.)*(pm|post_mortem))\(")


def execute(workspace: Workspace, statement: Statement, file: str) -> tuple[Any, HistoryEntry]:
    """Gives the statement's value or record, and its entry for the history."""
    place = Place(file, statement.line, text=statement.text.partition("\n")[0])
    try:
        outcome = _execute(workspace, statement, place)
    except (OpshellError, TypeError) as error:
        if isinstance(error, OpshellError) and statement.command is not None:
            _locate(workspace, error, statement, place)
        torch_advice.explain_error(workspace, statement, error)
        raise
    finally:
        workspace.files.note_imports()
    torch_advice.mention_once(workspace, statement.text)
    return outcome


def _execute(workspace: Workspace, statement: Statement, place: Place) -> tuple[Any, HistoryEntry]:
    if statement.command is None:
        value = _run_python(workspace, Snippet(statement.text, place))
        return value, HistoryEntry(statement.text, replayed=not _is_post_mortem(workspace, statement.text))
    if statement.command == SHELL:
        from opshell.shell.commands.system import run_in_shell

        run_in_shell(statement.text[1:])
        return None, HistoryEntry(statement.text, replayed=False)
    if statement.command == QUESTION:
        from opshell.shell.commands.help import answer

        record = answer(workspace, statement.text.strip())
        workspace.output.record(record)
        return record, HistoryEntry(statement.text, replayed=False)
    return _run_command(workspace, statement, place)


def _is_post_mortem(workspace: Workspace, text: str) -> bool:
    """Like `debug`, `pdb.pm()` looks at an error that a replay does not repeat."""
    called = (
        look_up(path, workspace.namespace) for path, name in _POST_MORTEM.findall(text) if name in names_read(text)
    )
    return any("pdb" in str(getattr(function, "__module__", "")) for function in called)


def _locate(workspace: Workspace, error: OpshellError, statement: Statement, place: Place) -> None:
    from opshell.shell.session.reports import user_frames

    if error.place is None and not user_frames(error):
        error.place = place
    if statement.text.strip() == statement.command and statement.command in workspace.namespace:
        error.hint = f"this line is the command; write ({statement.command}) for the variable"


def names_read(text: str) -> set[str]:
    """The session's names that a statement may read as it runs. A function's or a kernel's body runs later."""
    command = COMMANDS.get(command_name(text.partition("\n")[0]) or "")
    if command in GROUPS["Change"]:
        return set()
    try:
        return set(compile(text, "<typed>", "exec", dont_inherit=True).co_names)
    except SyntaxError:  # a command
        return set(re.findall(r"\w+", text))


def _run_python(workspace: Workspace, snippet: Snippet) -> Any:
    try:
        steps = snippets.prepare_each(snippet, workspace.namespace)
    except SyntaxError:
        _refuse_misspelled_command(workspace, snippet.place)
        raise
    value = None
    for step in steps:
        value = step()
        if value is not None:
            workspace.keep_result(value)
            workspace.output.value(value)
    return value


def _refuse_misspelled_command(workspace: Workspace, place: Place) -> None:
    from opshell.core.suggest import did_you_mean, nearest
    from opshell.shell.commands.invocation import instead_of

    word, _, rest = place.text.strip().replace("\t", " ").partition(" ")
    if not word.isidentifier() or keyword.iskeyword(word) or not (rest[:1].isalnum() or rest[:1] in ("-", "_")):
        return
    place = place._replace(column=place.text.index(word) + 1, width=len(word))
    if word in COMMANDS and COMMANDS[word].yields and word in workspace.namespace:
        message = f"{word} is a variable in this session, so this line is Python"
        raise CommandError(message, hint=f"write %{word} for the command", place=place) from None
    if word in COMMANDS:
        raise CommandError("a command must start at the left edge", place=place) from None
    if hint := instead_of(word) or did_you_mean(nearest(word, COMMANDS, 2)):
        raise CommandError(f"there is no command {word}", hint=hint, place=place) from None


def _run_command(workspace: Workspace, statement: Statement, place: Place) -> tuple[Any, HistoryEntry]:
    from opshell.core.views import TraceView
    from opshell.tools.results import Failed

    invocation = parse_command(statement, place)
    command = invocation.command
    module = import_module(f"opshell.shell.commands.{command.name}{'_' * keyword.iskeyword(command.name)}")
    entry = HistoryEntry(statement.text, command.replayed)
    if command.name == "load" and (file := module.file_of(workspace, invocation)):
        entry = entry._replace(loaded_file=os.path.abspath(file), loaded_text=hash(script_text(file)))
    with workspace.changes.transaction(place.text.rstrip(": "), undoable=command.replayed):
        result = module.run(workspace, invocation)
        record = result.record if isinstance(result, Failed) else result
        if isinstance(record, TraceView) and invocation.code is not None and not record.trace.count:
            torch_advice.refuse_if_used(workspace, invocation.code.text)
        elif invocation.code is not None and command.watches_call and not isinstance(result, (Failed, TraceView)):
            torch_advice.warn_if_used(workspace, invocation.code.text)
        if record is not None:
            if invocation.has("--json"):
                finish_line()
            workspace.output.record(record, json=invocation.has("--json"))
        if isinstance(result, Failed):
            raise result.error
    if isinstance(record, Reloaded):
        redefined = (change.op for change in record.changes if not change.key and change.change != "added")
        entry = entry._replace(redefined=frozenset(redefined))
        if record.hiding:  # a replay finds no file edited, and would leave the other kernel on top
            entry = entry._replace(text="\n".join(f"%reload {quoted(file)}" for file in record.hiding), loaded_file="")
    return record, entry


def parse_command(statement: Statement, place: Place) -> Invocation:
    from opshell.shell.commands.invocation import find_command, parse_invocation

    command = find_command(statement.command or "")
    lines = statement.text.split("\n")
    header, body = "\n".join(lines[: statement.header_lines]), lines[statement.header_lines :]
    if not statement.opens_block:
        if body and command.name != "define":
            raise _unexpected_indent(command.takes_block, place, statement.header_lines, body)
        return parse_invocation(command, statement.text, None, place)
    if not command.takes_block:
        raise CommandError(f"{command.name} takes no block", hint=f"usage: {command.usage}")
    if not body:
        raise CommandError("expected an indented block after the colon")
    block = Snippet("\n".join(body), Place(place.file, place.line + statement.header_lines), is_block=True)
    return parse_invocation(command, without_comments(header)[:-1], block, place)


def _unexpected_indent(takes_block: bool, place: Place, header_lines: int, body: list[str]) -> CommandError:
    offset, line = next((offset, line) for offset, line in enumerate(body) if line.strip()[:1] not in ("", "#"))
    return CommandError(
        "this line is indented, but the command above it opens no block",
        hint="end the command with a colon" if takes_block else "",
        place=Place(place.file, place.line + header_lines + offset, text=line),
    )
