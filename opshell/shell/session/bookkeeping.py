"""What a session notes around each top-level statement: its history, its journal, and the files that it has run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from opshell.core.errors import Place
from opshell.shell.commands.registry import COMMANDS
from opshell.shell.session.statements import names_read
from opshell.shell.workspace.history import HistoryEntry
from opshell.shell.workspace.shared_libraries import RESTART_HINT, rebuilt_message
from opshell.shell.workspace.state import Restart
from opshell.shell.workspace.user_files import shown_path
from opshell.shell.workspace.user_imports import working_directory
from opshell.tools.session_records import PastStatement

if TYPE_CHECKING:
    from opshell.shell.session.recovery import Journal
    from opshell.shell.session.splitter import Statement
    from opshell.shell.workspace.state import Workspace


@contextmanager
def recording(
    workspace: Workspace, journal: Journal | None, statement: Statement, file: str, entries: Sequence[HistoryEntry]
) -> Iterator[None]:
    """Note a statement in the history and the journal. The block adds its entry to `entries` if it succeeds."""
    folder, random_state = working_directory(), _random_state(workspace)
    before = dict(workspace.namespace) if statement.command is None else None
    is_restart, known_folders = False, set(workspace.files.imports.folders)
    if journal is not None:
        journal.begin(statement.text)
    try:
        yield
    except Restart:
        is_restart = True
        raise
    finally:
        if journal is not None:
            journal.end()
        failed = not (entries or is_restart)
        workspace.past_statements.append(PastStatement(Place(file, statement.line), statement.text, failed))
        entry = entries[0] if entries else HistoryEntry(statement.text, replayed=False)
        if entries and _random_state(workspace) != random_state:
            entry = entry._replace(random_state=random_state)
        if workspace.temporary_names and workspace.temporary_names & names_read(entry.text):
            entry = entry._replace(replayed=False)
        if not entry.replayed and before is not None:
            bound = {name for name, value in workspace.namespace.items() if before.get(name, before) is not value}
            entry = entry._replace(bound=frozenset(bound - {"_", "__builtins__"}))
        # A script imports the modules beside it, which a replay of its statements would not find.
        beside = workspace.files.imports.folders.intersection(workspace.files.script_folders) - known_folders - {folder}
        paths = [HistoryEntry(f"__import__('sys').path.append({each!r})") for each in beside]
        for each in [*paths, entry] if entries or entry.bound else paths:
            workspace.history.append(each._replace(folder=folder))
            if journal is not None:
                journal.add(workspace.history[-1])


def _random_state(workspace: Workspace) -> str:
    """At a breakpoint, the stopped kernel may hold the generator's lock."""
    return "" if workspace.is_paused else workspace.engine.random_state()


def mention_edits(workspace: Workspace) -> None:
    if edited := workspace.files.newly_edited():
        them = "it" if len(edited) == 1 else "them"
        workspace.notice(f"{', '.join(map(shown_path, edited))} changed on disk; `reload` runs {them} again")


@contextmanager
def watching_files(workspace: Workspace, statement: Statement) -> Iterator[None]:
    """A changed file is mentioned once, and again by each command that would report on its old kernels."""
    files, command = workspace.files, COMMANDS.get(statement.command or "")
    libraries = files.shared_libraries
    if statement.command not in ("restart", "reload", "load"):
        watches_call = command is not None and command.watches_call
        _warn(workspace, {*libraries.newly_rebuilt(), *(libraries.rebuilt() if watches_call else ())})
        for path in files.edited() if watches_call else ():
            workspace.warn(f"{shown_path(path)} has changed on disk, and its old code still runs", "type `reload`")
    try:
        with files.watching():
            yield
    except BaseException as error:
        files.note_failure(error)
        raise
    finally:
        files.note_imports()
    _warn(workspace, set(libraries.newly_rebuilt()))


def _warn(workspace: Workspace, rebuilt: set[str]) -> None:
    for path in sorted(rebuilt):
        workspace.warn(rebuilt_message(path), RESTART_HINT)
