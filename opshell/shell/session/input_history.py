"""What was typed in earlier sessions: a file with one JSON string a line, shared by the REPL and the workbench."""

from __future__ import annotations

import contextlib
import json
import os

from opshell.core.files import state_folder

_MOST_BYTES_READ = 2 * 1024 * 1024


def load_inputs() -> list[str]:
    """Oldest first. A damaged line is left out, and a file that cannot be read counts as empty."""
    try:
        with open(_path(), "rb") as file:
            file.seek(max(os.fstat(file.fileno()).st_size - _MOST_BYTES_READ, 0))
            lines = file.read(_MOST_BYTES_READ).splitlines()
    except OSError:
        return []
    inputs = []
    for line in lines:
        if line.startswith(b'"'):
            with contextlib.suppress(ValueError):
                inputs.append(json.loads(line))
    return inputs


def store_input(text: str) -> None:
    """Append in one write, so that concurrent sessions do not mix their lines. A failure is ignored."""
    with contextlib.suppress(OSError):
        os.makedirs(state_folder(), mode=0o700, exist_ok=True)
        with open(_path(), "ab", buffering=0, opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(json.dumps(text).encode() + b"\n")


def _path() -> str:
    return os.path.join(state_folder(), "history.jsonl")
