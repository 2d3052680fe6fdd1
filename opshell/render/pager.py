"""Showing a long trace a screen at a time."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice

from opshell.core.views import TraceComparison, TraceView
from opshell.render import draw
from opshell.render.comparison import conclusion
from opshell.render.lines import Line, harmless
from opshell.render.trace import ending
from opshell.tools.trace.showing import shown


def page(record: object, width: int | None, as_text: Callable[[Iterable[Line]], str]) -> Iterator[Line]:
    """Send a drawing to the pager if it is longer than the screen. What comes back is for the caller to print.

    After the pager that is the last lines again, since few people read far enough to see the first NaN.
    """
    lines, command = draw(record, width), shlex.split(os.environ.get("PAGER", "less"))
    is_alone = "RANK" not in os.environ  # the ranks of `torchrun` share one terminal
    is_watched = sys.stdin is not None and sys.stdin.isatty() and os.environ.get("TERM") != "dumb" and is_alone
    if not (isinstance(record, TraceView | TraceComparison) and is_watched and command and shutil.which(command[0])):
        return lines
    height = shutil.get_terminal_size().lines
    first = list(islice(lines, height))
    if len(first) < height:
        return iter(first)
    _run(command, (as_text([line]) for line in chain(first, lines)))
    last = ending(record, shown(record), width) if isinstance(record, TraceView) else conclusion(record, width)
    return map(harmless, last)


def _run(command: list[str], texts: Iterable[str]) -> None:
    sys.stdout.flush()
    pager = subprocess.Popen(command, stdin=subprocess.PIPE, env={"LESS": "R", **os.environ})  # R shows colours
    assert pager.stdin is not None
    with suppress(BrokenPipeError, KeyboardInterrupt), pager.stdin:
        pager.stdin.writelines(text.encode(sys.stdout.encoding, "replace") for text in texts)
    while pager.poll() is None:
        with suppress(KeyboardInterrupt):  # it is meant for the pager
            pager.wait()
