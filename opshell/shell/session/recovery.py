"""The crash journal: an interactive session's statements, on disk as soon as they are typed.

Each session appends lines of JSON to a file of its own, and holds a lock on it. The system lets go of that lock however
the process ends, so a file that nobody has locked was left by a crash.
"""

from __future__ import annotations

import contextlib
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from opshell.core.files import state_folder
from opshell.shell.workspace.history import HistoryEntry, Replayable

FORMAT = 1


class Journal:
    """The file is made with the first statement. A journal that cannot be written warns once, and then keeps quiet."""

    def __init__(self) -> None:
        self.path = Path(state_folder(), "journals", f"{os.getpid()}-{os.urandom(4).hex()}.jsonl")
        self._file: BinaryIO | None = None
        self._engine = ""
        self._warn: Callable[[str], None] | None = None  # None while nothing is to be written

    def open(self, engine: str, history: Iterable[HistoryEntry], warn: Callable[[str], None]) -> None:
        self._engine, self._warn = engine, warn
        for entry in history:
            self.add(entry)

    def begin(self, text: str) -> None:
        self._write({"running": text})

    def end(self) -> None:
        self._write({"running": ""})

    def add(self, entry: HistoryEntry) -> None:
        if entry.replayed:
            self._write(_line_of(entry.step))

    def replaying(self, steps: Sequence[Replayable], number: int) -> None:
        """Note which step of a replay comes next, so that a crash in it does not lose those after it."""
        if not number:
            self._write({"replay": [_line_of(step) for step in steps]})
        self._write({"step": number})

    def close(self, keep: bool = False) -> None:
        """Delete the journal, or keep it for the next start to offer."""
        self._warn = None
        if self._file is not None:
            with contextlib.suppress(OSError):
                self._file.close()  # Windows deletes no file that is open
                if not keep:
                    self.path.unlink()
            self._file = None

    def _write(self, line: dict[str, Any]) -> None:
        if self._warn is None:
            return
        try:
            self._file = self._file or self._create()
            self._file.write(json.dumps(line).encode() + b"\n")
        except OSError as error:
            warn, self._warn = self._warn, None
            warn(f"cannot write {self.path}: {error.strerror}; this session cannot be recovered after a crash")

    def _create(self) -> BinaryIO:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        file = os.fdopen(os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "ab", buffering=0)
        _lock(file, wait=True)
        file.write(json.dumps({"format": FORMAT, "engine": self._engine}).encode() + b"\n")
        return file


class Abandoned(NamedTuple):
    """The journal of a session that ended without closing it."""

    path: Path
    time: float
    engine: str
    steps: tuple[Replayable, ...]  # the statements that succeeded
    last: str  # the one that was running at the crash, if any

    @property
    def statements(self) -> tuple[str, ...]:
        return tuple(step.text for step in self.steps)

    def discard(self) -> None:
        with contextlib.suppress(OSError):
            self.path.unlink()


def abandoned() -> list[Abandoned]:
    """The journals of sessions that ended without closing them, the newest first."""
    found = []
    for path in Path(state_folder(), "journals").glob("*.jsonl"):
        with contextlib.suppress(OSError):
            with open(path, "rb") as file:
                _lock(file, wait=False)
                journal = _read(path, file)
            if journal and (journal.statements or journal.last):
                found.append(journal)
            elif journal:
                journal.discard()
    return sorted(found, key=lambda journal: -journal.time)


@contextlib.contextmanager
def setting_aside(path: Path) -> Iterator[None]:
    """Hide a journal while it is replayed. After a crash in the replay, only the new journal is to be offered."""
    hidden = path.with_suffix(".replaying")
    with contextlib.suppress(OSError):
        path.rename(hidden)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            hidden.rename(path)


def _line_of(step: Replayable) -> dict[str, object]:
    return {"done": step.text, "folder": step.folder, "random": step.random_state}


def _read(path: Path, file: BinaryIO) -> Abandoned | None:
    lines = []
    for text in file:
        with contextlib.suppress(ValueError):  # the crash may have cut the last line short
            if isinstance(line := json.loads(text), dict):
                lines.append(line)
    if not lines or lines[0].get("format") != FORMAT:
        return None
    newest = {name: value for line in lines for name, value in line.items()}
    not_reached = newest.get("replay", [])[newest.get("step", 0) + 1 :]
    done = [line for line in lines + not_reached if "done" in line]
    steps = tuple(
        Replayable(str(line["done"]), str(line.get("folder", "")), str(line.get("random", ""))) for line in done
    )
    last = str(lines[-1].get("running", ""))
    return Abandoned(path, path.stat().st_mtime, str(lines[0].get("engine")), steps, last)


def _lock(file: BinaryIO, *, wait: bool) -> None:
    """Raises OSError if another session holds the file."""
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(file.fileno(), msvcrt.LK_LOCK if wait else msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
