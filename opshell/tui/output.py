"""Everything that the session says or prints, kept in order until the screen comes for it."""

from __future__ import annotations

import io
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import NamedTuple

from opshell.core.output import Advance, ErrorReport
from opshell.render import json_text
from opshell.render.lines import Line
from opshell.render.messages import Caution, Notice
from opshell.render.progress import progress_line

_MOST_WAITING = 2_000
_LONGEST_WAIT_SECONDS = 1.0
_NAP_SECONDS = 0.01
_LONGEST_PROMPT = 200


class Typed(NamedTuple):
    text: str
    prompt: str = ">>> "


@dataclass(eq=False)
class Question:
    """A running statement's request for input."""

    prompt: str
    plain: bool  # it wants one line, and not a whole statement


@dataclass(eq=False)
class Entry:
    """One input, waiting for the session's thread. It answers a question, or else runs as a statement."""

    text: str
    error: type[BaseException] | None = None  # for Ctrl-C and Ctrl-D at a question


class Mailbox:
    """A session's `Output`. Printed text is kept as `str`, and all else as a record."""

    def __init__(self, low_level: Callable[[], str] = str) -> None:
        """`low_level` gives what was written to the file descriptors since it was last called."""
        self.entries: deque[Entry] = deque()
        self.question: Question | None = None
        self.unended_line = ""  # of what was printed
        self.is_closed = False
        self.whole_terminal: Callable[[], AbstractContextManager[None]] = nullcontext
        self._items: deque[object] = deque()
        self._emptied = threading.Event()
        self._low_level = low_level
        self.status: Line = []

    def take(self) -> list[object]:
        items = [self._items.popleft() for _ in range(len(self._items))]
        self._emptied.set()
        stray = self._low_level()
        return [stray, *items] if stray else items

    def put(self, item: object) -> None:
        """Code that prints without end waits for the screen, as it would for a terminal, and so lets it draw."""
        self._items.append(item)
        self.unended_line = (
            (self.unended_line + item).rpartition("\n")[2][-_LONGEST_PROMPT:] if isinstance(item, str) else ""
        )
        if len(self._items) % _MOST_WAITING == 0 and threading.current_thread() is not threading.main_thread():
            self._emptied.clear()
            if self._items:
                self._emptied.wait(_LONGEST_WAIT_SECONDS)

    def record(self, record: object, *, json: bool = False) -> None:
        self.put(json_text(record) + "\n" if json else record)

    def value(self, value: object) -> None:
        self.put(repr(value) + "\n")

    def notice(self, text: str) -> None:
        self.put(Notice(text))

    def warning(self, text: str, hint: str = "") -> None:
        self.put(Caution(text, hint))

    def error(self, report: ErrorReport) -> None:
        self.put(report)

    def read_line(self, prompt: str, *, plain: bool = False) -> str | None:
        """As on a terminal, what was typed ahead answers first."""
        try:
            while not self.entries:
                if self.is_closed:
                    raise KeyboardInterrupt
                self.question = self.question or Question(prompt, plain)
                time.sleep(_NAP_SECONDS)
        finally:
            self.question = None
        entry = self.entries.popleft()
        self.put(Typed(entry.text, prompt))
        if entry.error:
            raise entry.error
        return entry.text

    @contextmanager
    def progress(self, label: str, total: int | None = None) -> Iterator[Advance]:
        def advance(done: int) -> None:
            self.status = progress_line(label, done, total)

        try:
            yield advance
        finally:
            self.status = []

    @contextmanager
    def as_standard_streams(self) -> Iterator[None]:
        """Catch `print`, and let `input` and pdb ask in the console."""
        ours = {"stdout": _Printed(self), "stderr": _Printed(self), "stdin": _Asked(self)}
        theirs = {name: getattr(sys, name) for name in ours}
        vars(sys).update(ours)
        try:
            yield
        finally:
            # Textual replaces them too, and may have put the real ones back already.
            vars(sys).update({name: theirs[name] for name in ours if getattr(sys, name) is ours[name]})


class _Printed(io.TextIOBase):
    encoding = "utf-8"

    def __init__(self, mailbox: Mailbox) -> None:
        self._mailbox = mailbox

    def write(self, text: str, /) -> int:
        if not isinstance(text, str):
            raise TypeError(f"write() argument must be str, not {type(text).__name__}")
        self._mailbox.put(text)
        return len(text)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 1

    @property
    def buffer(self) -> io.FileIO:
        return io.FileIO(self.fileno(), "w", closefd=False)


class _Asked(io.TextIOBase):
    """Standard input. The line that the code has begun to print is the prompt."""

    encoding = "utf-8"

    def __init__(self, mailbox: Mailbox) -> None:
        self._mailbox = mailbox

    def readable(self) -> bool:
        return True

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        try:
            return f"{self._mailbox.read_line(self._mailbox.unended_line, plain=True)}\n"
        except EOFError:
            return ""

    def read(self, size: int | None = -1, /) -> str:
        return "".join(iter(self.readline, ""))
