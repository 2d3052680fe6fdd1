"""Running the statements of an earlier process again, to restore its state without repeating their outside effects."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple, TextIO, cast

from opshell.core.errors import Place
from opshell.core.frames import STANDARD_FOLDER
from opshell.core.wording import count
from opshell.shell.commands.declarations import changing, sessions
from opshell.shell.commands.registry import COMMANDS
from opshell.shell.session import statements
from opshell.shell.session.splitter import SHELL, Statement
from opshell.shell.workspace.history import HistoryEntry, Replayable, first_line
from opshell.shell.workspace.user_imports import working_directory

if TYPE_CHECKING:
    from opshell.shell.session import Session
    from opshell.shell.workspace.state import Workspace

# Python's audit events for running a program and for waiting for the user, and those that may change a file.
_OUTSIDE_EFFECTS = {
    *("os.system", "subprocess.Popen", "os.posix_spawn", "os.spawn", "os.exec"),
    *("builtins.input", "builtins.breakpoint", "pdb.Pdb"),
}
_FILE_EVENTS = {"open", "os.mkdir", "os.remove", "os.rename", "os.rmdir", "os.truncate", "shutil.rmtree"}
_guarded: list[dict[str, Any]] = []  # the namespace of the session that is replaying, if one is
_created: set[Path] = set()  # the files and folders that the replay has made, and so may change
_hook_is_added = False


class Outcome(NamedTuple):
    total: int
    failed: int

    def __str__(self) -> str:
        return f"{self.total - self.failed} of " * bool(self.failed) + count(self.total, "command")


class _OutsideEffect(BaseException):
    """Not an Exception, so that the statement cannot catch it and go on."""


def replay(session: Session, steps: Sequence[Replayable]) -> Outcome:
    """Errors are shown, and the replay goes on after them. All other output is left out."""
    failed, start, skipped = 0, working_directory(), list[str]()
    journal = session.journal
    for number, step in enumerate(steps):
        if journal is not None:
            journal.replaying(steps, number)
        with contextlib.suppress(OSError):
            os.chdir(step.folder)
        with _quietly(session), _refusing_outside_effects(session), session.executing_with(partial(_execute, skipped)):
            failed += not session.interact("\n" * (step.line - 1) + step.text, step.file or None)
    if journal is not None:
        journal.replaying([], 0)
    _created.clear()
    for text in skipped:
        session.output.warning(
            f"not repeated, since it runs a program, changes a file or waits for input: {first_line(text)}"
        )
    if working_directory() != start:
        session.output.notice(f"the working directory is {working_directory()}")
    return Outcome(len(steps), failed)


def _execute(skipped: list[str], workspace: Workspace, statement: Statement, file: str) -> tuple[Any, HistoryEntry]:
    """Run one statement of the replay. The statements of a script that it loads come here too."""
    command = COMMANDS.get(statement.command or "")
    entry = HistoryEntry(statement.text, command is None or command.replayed)
    try:
        if statement.command == SHELL:
            raise _OutsideEffect
        if command is None or (command.replayed and command in (*changing.COMMANDS, *sessions.COMMANDS)):
            return statements.execute(workspace, statement, file)
        # Of a command that watches a call, only the call runs: its results and files belong to the old process.
        if command.replayed and command.name != "check":
            with contextlib.suppress(Exception):  # `why` takes a call that fails, and `bench` an op's name
                code = statements.parse_command(statement, Place(file, statement.line, text=statement.text)).code
                workspace.keep_result(code and workspace.evaluate(code))
    except (_OutsideEffect, FileExistsError):  # the old process has made that folder or file
        skipped.append(statement.text)
    return None, entry


class _Silence:
    """An output that drops all but errors."""

    def __init__(self, output: Any) -> None:
        self.error = output.error

    def __getattr__(self, name: str) -> Any:
        return lambda *args, **kwargs: contextlib.nullcontext(lambda done: None) if name == "progress" else None


@contextlib.contextmanager
def _quietly(session: Session) -> Iterator[None]:
    output, session.output = session.output, _Silence(session.output)
    try:
        with contextlib.redirect_stdout(cast(TextIO, _Sink(sys.stdout))):
            yield
    finally:
        session.output = output


class _Sink:
    """Drops what is written during the replay. Something that keeps it, such as a log handler, works afterwards."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        return len(text) if _guarded else self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextlib.contextmanager
def _refusing_outside_effects(session: Session) -> Iterator[None]:
    global _hook_is_added
    if not _hook_is_added:
        sys.addaudithook(_audit)  # Python cannot remove one, so only a process that replays has it
        _hook_is_added = True
    _guarded.append(session.namespace)
    try:
        yield
    finally:
        _guarded.pop()


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if not _guarded or not (
        event in _OUTSIDE_EFFECTS or (event in _FILE_EVENTS and _changes_old_file(event, arguments))
    ):
        return
    if _is_asked_by_session(sys._getframe(1)):
        raise _OutsideEffect


def _changes_old_file(event: str, arguments: tuple[Any, ...]) -> bool:
    if isinstance(arguments[0], int) or (event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR)):
        return False
    if event in ("os.remove", "os.rmdir") and arguments[1] not in (None, -1):
        return False  # a step of `shutil.rmtree`, whose own event has been judged
    path = Path(os.fsdecode(arguments[0])).absolute()
    if event in ("open", "os.mkdir") and not os.path.lexists(path):
        _created.add(path)
    if event == "os.mkdir" or (event == "open" and not path.is_file()):
        return False
    replaces = event == "os.rename" and os.path.lexists(arguments[1])
    return replaces or _created.isdisjoint([path, *path.parents])


def _is_asked_by_session(frame: FrameType | None) -> bool:
    """Whether the user's own statement causes the effect. A library may run a compiler or fill a cache."""
    while frame is not None and _is_standard(frame.f_code.co_filename):
        frame = frame.f_back
    return frame is not None and frame.f_globals is _guarded[-1]


def _is_standard(file: str) -> bool:
    return file == "<frozen os>" or (file.startswith(STANDARD_FOLDER) and "-packages" not in file)
