"""Showing a long trace a screen at a time."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

from opshell.core.views import TraceComparison, TraceView


def page(record: object, texts: Iterator[str]) -> Iterator[str]:
    """Send a drawing to the pager if it needs one. What comes back is for the caller to print."""
    command = shlex.split(os.environ.get("PAGER", "less"))
    is_alone = "RANK" not in os.environ  # the ranks of `torchrun` share one terminal
    is_watched = sys.stdin is not None and sys.stdin.isatty() and os.environ.get("TERM") != "dumb" and is_alone
    if not (isinstance(record, TraceView | TraceComparison) and is_watched and command and shutil.which(command[0])):
        return texts
    first = next(texts, "")
    if first.count("\n") < shutil.get_terminal_size().lines:
        return chain([first], texts)
    sys.stdout.flush()
    # `less` is to show colours, and to leave the last page on the screen.
    pager = subprocess.Popen(command, stdin=subprocess.PIPE, env={"LESS": "FRX", **os.environ})
    assert pager.stdin is not None
    with suppress(BrokenPipeError, KeyboardInterrupt), pager.stdin:
        for text in chain([first], texts):
            pager.stdin.write(text.encode(sys.stdout.encoding, "replace"))
    while pager.poll() is None:
        with suppress(KeyboardInterrupt):  # it is the pager's
            pager.wait()
    return iter(())
