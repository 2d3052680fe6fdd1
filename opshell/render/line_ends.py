"""A JSON document starts a line of its own, also after the user's `print(end="")`."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

_unfinished: TextIO | None = None  # the stream that was left in the middle of a line


@contextmanager
def watching_line_ends() -> Iterator[None]:
    """Note where the writes to standard output leave off. The stream stays the object that it is."""
    stream = sys.stdout
    attributes = getattr(stream, "__dict__", None)
    if attributes is None:  # it cannot be watched
        yield
        return
    write, was_replaced = stream.write, "write" in attributes  # as it is while a progress line is shown

    def write_and_note(text: str) -> int:
        global _unfinished
        written = write(text)
        if text:
            _unfinished = None if text.endswith("\n") else stream
        return written

    attributes["write"] = write_and_note
    try:
        yield
    finally:
        attributes.pop("write", None)
        if was_replaced:
            attributes["write"] = write


def finish_line() -> None:
    global _unfinished
    stream, _unfinished = _unfinished, None
    if stream is not None and stream is sys.stdout:
        sys.stdout.write("\n")
