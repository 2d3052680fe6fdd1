"""One line on a terminal that says how far some long work has come, and gives way to the work's own output."""

from __future__ import annotations

import contextlib
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from typing import TextIO

from opshell.render.lines import Line, clip, harmless, meter, text_of

_QUIET_SECONDS = 0.4  # quick work shows nothing
_SECONDS_A_FRAME = 0.1
_ERASE = "\r\x1b[K"


def progress_line(label: str, done: int, total: int | None) -> Line:
    if not total:
        return [(f"{label}: {done:,}", "dim")]
    return [*meter(min(done / total, 1), 20, "bar"), (f" {label}: {done:,} of {total:,}", "dim")]


@contextlib.contextmanager
def showing_progress(label: str, total: int | None) -> Iterator[Callable[[int], None]]:
    line = _StatusLine(sys.stderr, label, total)
    with contextlib.ExitStack() as stack:
        stack.callback(line.erase)
        for stream in (sys.stdout, sys.stderr):
            # Only `write` is replaced, so that a traced program still finds the real streams.
            if hasattr(stream, "__dict__") and "write" not in vars(stream) and stream.isatty():
                vars(stream)["write"] = line.giving_way(stream.write)
                stack.callback(vars(stream).pop, "write", None)
        yield line.advance


class _StatusLine:
    def __init__(self, stream: TextIO, label: str, total: int | None) -> None:
        self._write, self._flush = stream.write, stream.flush
        self._label, self._total = label, total
        self._due = time.monotonic() + _QUIET_SECONDS
        self._shown = False
        self._line_is_free = True

    def advance(self, done: int) -> None:
        if self._line_is_free and time.monotonic() >= self._due:
            self._due = time.monotonic() + _SECONDS_A_FRAME
            line = clip(progress_line(self._label, done, self._total), shutil.get_terminal_size().columns - 1)
            self._shown = True
            self._put(_ERASE + text_of(harmless(line)))

    def erase(self) -> None:
        if self._shown:
            self._shown = False
            self._put(_ERASE)

    def giving_way(self, write: Callable[[str], int]) -> Callable[[str], int]:
        def write_in_its_place(text: str) -> int:
            self.erase()
            written = write(text)
            if text:
                self._line_is_free = text.endswith("\n")
            return written

        return write_in_its_place

    def _put(self, text: str) -> None:
        with contextlib.suppress(OSError, ValueError):
            self._write(text)
            self._flush()
