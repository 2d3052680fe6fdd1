"""Making sure that what the user's code wrote to a file, and did not close, reaches the disk."""

from __future__ import annotations

import contextlib
import gc
import io
from typing import Any


def flush_open_files() -> None:
    """Before `restart` replaces the process, which finalizes nothing."""
    for file in _open_files():
        with contextlib.suppress(OSError, ValueError):
            file.flush()


def finalize_open_files(variables: dict[str, Any]) -> None:
    """At exit. Python would not free a session's variables, since they are frozen for the garbage collector."""
    if _open_files():
        variables.clear()
        flush_open_files()


def _open_files() -> list[io.IOBase]:
    """Those that were opened for writing since the session started. Text files come first, as they wrap the others."""
    kinds = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
    found = []
    for value in gc.get_objects():
        if type(value) in kinds:
            with contextlib.suppress(ValueError):  # it is closed or detached
                found += [value] if value.writable() and not value.closed else []
    return sorted(found, key=lambda file: type(file) is not io.TextIOWrapper)
