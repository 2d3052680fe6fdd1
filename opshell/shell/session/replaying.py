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
from opshell.core.trees import leaves
from opshell.core.wording import count
from opshell.shell.commands.declarations import changing, sessions
from opshell.shell.commands.registry import COMMANDS
from opshell.shell.session import statements
from opshell.shell.session.splitter import SHELL, Statement
from opshell.shell.workspace.history import HistoryEntry, Replayable, first_line
from opshell.shell.workspace.patching import calling_first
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
        if step.random_state:  # so that a rebuilt kernel meets the tensors on which the old one failed
            with contextlib.suppress(ValueError, RuntimeError):  # a journal may be older than the installed PyTorch
                session.workspace.engine.set_random_state(step.random_state)
        with _quietly(session), _refusing_outside_effects(session), session.executing_with(partial(_execute, skipped)):
            went_well = session.interact("\n" * (step.line - 1) + step.text, step.file or None)
        if not went_well:
            failed += 1
            _keep_for_next_replay(session, step)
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


def _keep_for_next_replay(session: Session, step: Replayable) -> None:
    """The cause is most often a broken file or build, and the statement works again once that is mended."""
    place = Place(step.file, step.line)
    entry = HistoryEntry(step.text, folder=step.folder, place=place, random_state=step.random_state, has_failed=True)
    session.workspace.history.append(entry)
    if session.journal is not None:
        session.journal.add(entry)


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
    torch = sys.modules.get("torch")
    try:
        with calling_first(torch, "save", _audit_torch_save) if torch else contextlib.nullcontext():
            yield
    finally:
        _guarded.pop()


def _audit_torch_save(obj: object = None, f: object = None, *_: object, **__: object) -> None:
    """It opens its file in C++, which Python does not audit."""
    if isinstance(f, str | os.PathLike):
        _audit("open", (f, "wb", os.O_WRONLY))


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if not _guarded:
        return
    changes_file = event in _FILE_EVENTS and _changes_old_file(event, arguments)
    path = os.path.abspath(os.fsdecode(arguments[0])) if changes_file else ""
    if (changes_file or event in _OUTSIDE_EFFECTS) and _is_asked_by_session(sys._getframe(1), path):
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


def _is_asked_by_session(frame: FrameType | None, path: str) -> bool:
    """Whether the user's own statement causes the effect, or has given this path to the function that does.

    Otherwise it is a library's own affair, such as running a compiler or filling a cache.
    """
    called = []
    while frame is not None and frame.f_globals is not _guarded[-1]:
        called.append(frame)
        frame = frame.f_back
    if frame is None or all(_is_standard(each.f_code.co_filename) for each in called):
        return frame is not None
    given = leaves(list(called[-1].f_locals.values())) if path else ()
    return any(isinstance(each, str | os.PathLike) and os.path.abspath(each) == path for each in given)


def _is_standard(file: str) -> bool:
    return file == "<frozen os>" or (file.startswith(STANDARD_FOLDER) and "-packages" not in file)
