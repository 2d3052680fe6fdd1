"""`save FILE.ops`"""

from __future__ import annotations

import ast
import os
import re
import textwrap
from collections.abc import Iterator

from opshell.core.errors import CommandError
from opshell.core.files import SIGNATURE, TextFile
from opshell.core.overwriting import check_replaceable
from opshell.core.records import Source
from opshell.core.version import VERSION
from opshell.core.wording import bare_name, count
from opshell.shell.commands.invocation import Invocation
from opshell.shell.commands.overwriting import write_file
from opshell.shell.workspace.history import HistoryEntry, first_line, lost_changes, quoted
from opshell.shell.workspace.state import Workspace
from opshell.shell.workspace.user_files import script_text, shown_path
from opshell.shell.workspace.user_imports import working_directory

FORMAT = 1


def run(workspace: Workspace, invocation: Invocation) -> None:
    name = invocation.word("FILE")
    path = os.path.abspath(os.path.expanduser(name))
    if not path.lower().endswith(".ops"):
        raise CommandError(
            f"save writes an .ops script, and {name} is none", hint="`export` writes .yaml and .py files"
        )
    check_replaceable(os.path.expanduser(name), force=invocation.has("--force"))
    is_written_out = any(script.real_path == os.path.realpath(path) for script in workspace.loaded_scripts)
    script = TextFile(script_of(workspace, path, name))
    write_file(workspace, os.path.expanduser(name), script, includes_loaded=is_written_out)
    workspace.files.saved[os.path.realpath(path)] = script.text
    workspace.saved_statements = len(workspace.history)
    workspace.saved_registrations = typed_registrations(workspace)
    workspace.notice(f"saved {count(sum(entry.replayed for entry in workspace.history), 'statement')} to {name}")
    for warning in _obstacles(workspace, path):
        workspace.warn(*warning)


def script_of(workspace: Workspace, path: str, name: str = "") -> str:
    """The script that replays the session from this absolute path."""
    return "\n".join([_header(workspace), *_way_to_folder(workspace, path), *_statements(workspace, path, name)]) + "\n"


def typed_registrations(workspace: Workspace) -> set[tuple[str, str, Source]]:
    """The op, key and source of each definition and kernel that stands in no file. A definition has no key."""
    engine = workspace.engine
    found: set[tuple[str, str, Source]] = {(op, "", engine.describe(op).source) for op in engine.own_ops()}
    found |= {(kernel.op, kernel.key, kernel.source) for kernel in engine.own_kernels()}
    return {each for each in found if each[2].origin == "user" and each[2].file.startswith("<input")}


def _way_to_folder(workspace: Workspace, path: str) -> list[str]:
    """A `cd` to the session's first folder, if it moved, or imported from a folder other than the script's."""
    folders = [entry.folder for entry in workspace.history if entry.folder]
    has_moved = len({*folders, working_directory()}) > 1
    imports_elsewhere = folders[:1] != [os.path.dirname(path)] and set(folders) & workspace.files.imports.folders
    return [f"%cd {quoted(folders[0])}"] if folders and (has_moved or imports_elsewhere) else []


def _obstacles(workspace: Workspace, path: str) -> Iterator[tuple[str, str]]:
    """Each reason why the script may not replay, with a hint."""
    history = workspace.history
    if lost := lost_changes(history):
        yield lost, ""
    if failed := [entry for entry in history if entry.has_failed]:
        yield (
            f"{count(len(failed), 'statement')} failed in the last replay, first `{first_line(failed[0].text)}`",
            "the script has them too, and may stop there; mend the cause, or delete them from it",
        )
    for file in dict.fromkeys(entry.loaded_file for entry in history if _reads_other_text(workspace, entry, path)):
        yield (
            f"{shown_path(file)} has changed since it was loaded, so the script may fail or build another session",
            "take the statements that the file now covers out of the script",
        )
    for number, entry in enumerate(history):
        for op in sorted(entry.redefined):
            mention = re.compile(rf"\b{re.escape(bare_name(op))}\b")
            if earlier := next(
                (each for each in history[:number] if each.replayed and mention.search(each.text)), None
            ):
                yield (
                    f"`{first_line(earlier.text)}` ran before a reload changed the schema of {op}, and may fail now",
                    "mend or delete that statement in the script",
                )
    unbound: dict[str, str] = {}  # each name that only a statement which is not replayed has bound, with that statement
    for entry in history:
        if not entry.replayed:
            unbound |= dict.fromkeys(entry.bound, entry.text)
            continue
        for name in sorted(unbound.keys() & set(re.findall(r"\w+", entry.text))):
            origin = first_line(unbound.pop(name))
            if not _only_binds(entry.text, name):
                yield (
                    f"`{first_line(entry.text)}` uses {name}, from a statement that is not replayed: {origin}",
                    "that statement is in the script as a comment; mend it there",
                )


def _only_binds(text: str, name: str) -> bool:
    try:
        uses = [node for node in ast.walk(ast.parse(text)) if name in (getattr(node, "id", None), _updated(node))]
    except SyntaxError:  # a command
        return False
    return all(isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) for node in uses)


def _updated(node: ast.AST) -> str | None:
    return getattr(node.target, "id", None) if isinstance(node, ast.AugAssign) else None


def _reads_other_text(workspace: Workspace, entry: HistoryEntry, path: str) -> bool:
    """A file that was reloaded since is meant to replay as it is now."""
    real_path = os.path.realpath(entry.loaded_file)
    if not entry.loaded_file or real_path == os.path.realpath(path):
        return False
    text, known = script_text(real_path), workspace.files.by_path.get(real_path)
    return hash(text) != entry.loaded_text and not (known and known.text == text)


def _statements(workspace: Workspace, path: str, name: str) -> list[str]:
    """The script's statements. A `load` of the file that is being written is replaced by the text that it read."""
    real_path = os.path.realpath(path)
    history = workspace.history
    texts = [entry.replay_text(os.path.dirname(path)) for entry in history]
    versions = [script for script in workspace.loaded_scripts if script.real_path == real_path]
    loads = [
        n for n, entry in enumerate(history) if entry.loaded_file and os.path.realpath(entry.loaded_file) == real_path
    ]
    # Written out, a load is many changes, and no longer the one that `undo` took back.
    if len(loads) != len(versions) or any(script.undone for script in versions):
        raise CommandError(f"replaying this session needs {name} as it is now", hint="save under another name")
    for number, script in zip(loads, versions, strict=True):
        texts[number] = _without_header(script.text)
    return texts


def _without_header(text: str) -> str:
    lines = text.replace("\r\n", "\n").rstrip("\n").split("\n")
    return textwrap.dedent("\n".join(lines[1:] if text.startswith(SIGNATURE) else lines))


def _header(workspace: Workspace) -> str:
    option = "--torch " if workspace.is_on_pytorch else ""
    return f"{SIGNATURE} {VERSION} (script format {FORMAT}). Replay it with: opshell {option}run FILE"
