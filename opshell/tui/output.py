"""Everything that the session says or prints, kept in order until the screen comes for it."""

from __future__ import annotations

import codecs
import io
import os
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from opshell.core.output import Advance, ErrorReport
from opshell.render import json_text
from opshell.render.lines import Line
from opshell.render.messages import Caution, Notice
from opshell.render.progress import progress_line

_MOST_WAITING = 2_000
_LONGEST_WAIT_SECONDS = 1.0
_MOST_BYTES_AT_ONCE = 1 << 20


class Mailbox:
    """A session's `Output`. Printed text is kept as `str`, and all else as a record."""

    def __init__(self) -> None:
        self._items: deque[object] = deque()
        self._emptied = threading.Event()
        self._low_level: Callable[[], str] = str
        self.status: Line = []

    def take(self) -> list[object]:
        items = [self._items.popleft() for _ in range(len(self._items))]
        self._emptied.set()
        stray = self._low_level()
        return [stray, *items] if stray else items

    def put(self, item: object) -> None:
        """Code that prints without end waits for the screen, as it would for a terminal, and so lets it draw."""
        self._items.append(item)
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
        return None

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
        """Catch `print`. The keyboard belongs to the screen, so `input` finds the end of a file."""
        ours = {"stdout": _Printed(self), "stderr": _Printed(self), "stdin": io.StringIO()}
        theirs = {name: getattr(sys, name) for name in ours}
        vars(sys).update(ours)
        try:
            yield
        finally:
            # Textual replaces them too, and may have put the real ones back already.
            vars(sys).update({name: theirs[name] for name in ours if getattr(sys, name) is ours[name]})

    @contextmanager
    def as_file_descriptors(self) -> Iterator[None]:
        """Catch what C++ and child processes write, and leave the screen a way of its own to the terminal.

        They write to a file: a full pipe would stop a kernel that holds the interpreter's lock, and its reader too.
        """
        with ExitStack() as stack:
            try:
                spool = stack.enter_context(tempfile.TemporaryFile(buffering=0)) if os.name == "posix" else None
            except OSError:
                spool = None
            if spool is not None:
                terminal = stack.enter_context(open(os.dup(1), "w", encoding="utf-8", errors="replace"))
                for descriptor, name in ((1, "__stdout__"), (2, "__stderr__")):
                    saved = os.dup(descriptor)
                    stack.callback(os.close, saved)
                    stack.callback(os.dup2, saved, descriptor)
                    os.dup2(spool.fileno(), descriptor)
                    stack.callback(setattr, sys, name, getattr(sys, name))
                    setattr(sys, name, terminal)
                self._low_level = _follow(spool.fileno())
                stack.callback(setattr, self, "_low_level", str)
            yield


def _follow(descriptor: int) -> Callable[[], str]:
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    position = 0

    def read_more() -> str:
        nonlocal position
        data = os.pread(descriptor, _MOST_BYTES_AT_ONCE, position)
        position += len(data)
        return decoder.decode(data)

    return read_more


class _Printed(io.TextIOBase):
    encoding = "utf-8"

    def __init__(self, mailbox: Mailbox) -> None:
        self._mailbox = mailbox

    def write(self, text: str, /) -> int:
        if not isinstance(text, str):
            raise TypeError(f"write() argument must be str, not {type(text).__name__}")
        self._mailbox.put(text)
        return len(text)

    def fileno(self) -> int:
        return 1

    @property
    def buffer(self) -> io.FileIO:
        return io.FileIO(self.fileno(), "w", closefd=False)
