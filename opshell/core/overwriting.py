"""Writing a file where one may exist already, without losing anybody's work.

A file that opshell did not write is replaced only with `--force`. One that it wrote is replaced, but if somebody may
have edited it since, the old file is kept beside the new one. To tell, opshell keeps a checksum of each file that it
writes in its state folder. A file without a checksum there, such as one from another machine, counts as edited.
"""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import os
from collections.abc import Callable
from pathlib import Path

from opshell.core.errors import CommandError, OpshellError
from opshell.core.files import SIGNATURE, output_path, read_text, short_path, state_folder, write_atomically


def is_signed(path: str) -> bool:
    """Whether the file starts with the line that `save` and `export` write."""
    return read_text(path).text.startswith(SIGNATURE)


def check_replaceable(path: str, *, force: bool = False, is_ours: Callable[[str], bool] = is_signed) -> None:
    """Raise unless the path is free, or holds a file that opshell wrote. Call it before any long work.

    `is_ours` tells from a path whether the file there has the format that is about to be written.
    """
    if os.path.isdir(path):
        raise CommandError(f"cannot write {path}: it is a folder")
    if os.path.isfile(path) and not force and not _holds(is_ours, path):
        hint = "choose another name, or replace it with --force"
        why = "it is a file of another kind" if _holds(is_signed, path) else "opshell did not write it"
        raise CommandError(f"{path} exists, and {why}", hint=hint)


def checked_output_path(name: str | os.PathLike[str], *, force: bool, is_ours: Callable[[str], bool]) -> str:
    """The `output_path` of a file that is written after a run. Call it first, so that a wrong name loses no work."""
    path = output_path(name)
    if not os.path.isdir(os.path.dirname(path)):
        raise CommandError(f"cannot write {os.fspath(name)}: there is no such folder")
    check_replaceable(short_path(path), force=force, is_ours=is_ours)
    return path


def write_keeping_edits(path: str, content: str | bytes, *, is_ours: Callable[[str], bool] = is_signed) -> str:
    """Write the file atomically. If the old one had to be kept, gives a warning that says where it is."""
    data = content.encode() if isinstance(content, str) else content
    kept = _keep(path, data) if os.path.isfile(path) and _holds(is_ours, path) else ""
    try:
        write_atomically(path, data)
    except OpshellError:
        if kept:
            os.unlink(kept)
        raise
    _note_written(path, data)
    return kept and f"{path} may have been edited since opshell wrote it, so the old file is kept as {kept}"


def _note_written(path: str, data: bytes) -> None:
    """Let the next write replace these bytes without keeping them."""
    with contextlib.suppress(OSError):  # without a checksum, the next write keeps the old file
        _checksum_file(path).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        _checksum_file(path).write_bytes(_checksum(data))


def _holds(test: Callable[[str], bool], path: str) -> bool:
    try:
        return test(path)
    except (OSError, OpshellError):  # unreadable, or no text
        return False


def _keep(path: str, new: bytes) -> str:
    old = Path(path).read_bytes()
    if old == new or _holds(lambda path: _checksum_file(path).read_bytes() == _checksum(old), path):
        return ""
    names = (f"{path}.{number}.bak" if number > 1 else f"{path}.bak" for number in itertools.count(1))
    kept = next(name for name in names if not os.path.lexists(name))
    write_atomically(kept, old)
    os.chmod(kept, os.stat(path).st_mode & 0o777)
    return kept


def _checksum(data: bytes) -> bytes:
    return hashlib.sha256(data).hexdigest().encode()


def _checksum_file(path: str) -> Path:
    return Path(state_folder(), "written", _checksum(os.fsencode(os.path.realpath(path)))[:32].decode())
