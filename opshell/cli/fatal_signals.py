"""Writing a report while a signal kills the process."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from opshell.engines.signals import FatalSignals
from opshell.render.line_ends import finish_line


@contextmanager
def reporting_fatal_signals(descriptor: int, lines_for: Callable[[str], Iterable[str]]) -> Iterator[FatalSignals]:
    """`lines_for` gets the signal's name. It must import nothing, since the heap may be damaged.

    The lines go to a copy of the descriptor: the signal may strike inside a stream, and pytest captures those.
    """
    try:
        copy = os.dup(descriptor)
    except OSError:  # it is closed
        copy = os.open(os.devnull, os.O_WRONLY)

    def report(signal: str) -> None:
        with suppress(Exception):
            finish_line()
            sys.stdout.flush()
        if os.isatty(copy):
            os.write(copy, b"\n")  # after the progress line
        for line in lines_for(signal):
            os.write(copy, f"{line}\n".encode(errors="replace"))

    try:
        with FatalSignals(report) as signals:
            yield signals
    finally:
        os.close(copy)
