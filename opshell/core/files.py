"""Reading text as people save it, and writing it so that a crash leaves the old file whole."""

from __future__ import annotations

import codecs
import contextlib
import os
import stat
from typing import NamedTuple

from opshell.core.errors import OpshellError, Place, UsageError

MAX_FILE_BYTES = 16 * 1024 * 1024
# Starts each file that `save` and `export` write, and lets them replace it.
SIGNATURE = "# Written by opshell"
# Python's codecs write a byte order mark back by themselves, but only in this machine's order.
_KEPT_MARKS = ((codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_BE, "utf-16-be"))


class TextFile(NamedTuple):
    """A file's text, line ends untouched, and what it takes to write it back as it was."""

    text: str
    encoding: str = "utf-8"
    mark: bytes = b""

    def encode(self, text: str) -> bytes:
        return self.mark + text.encode(self.encoding)


def read_text(path: str | os.PathLike[str]) -> TextFile:
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    return decode(data, str(path))


def decode(data: bytes, name: str) -> TextFile:
    import json

    if len(data) > MAX_FILE_BYTES:
        raise UsageError(f"cannot read {name}: it is larger than the limit of {MAX_FILE_BYTES >> 20} MB")
    encoding: str = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        if b"\0" in data:
            raise UsageError(f"cannot read {name}: it is a binary file, not text") from None
        place = Place(name, error.object.count(b"\n", 0, error.start) + 1)
        raise UsageError(f"cannot read {name}: it is not UTF-8 text", hint="save it as UTF-8", place=place) from None
    if "\0" in text:
        raise UsageError(f"cannot read {name}: it is a binary file, not text")
    mark, encoding = next((pair for pair in _KEPT_MARKS if data.startswith(pair[0])), (b"", encoding))
    return TextFile(text, encoding, mark)


def state_folder() -> str:
    """Where opshell keeps the input history, crash journals, and the checksums of the files that it wrote."""
    return _own_folder("XDG_STATE_HOME", "~/.local/state")


def cache_folder() -> str:
    """Where opshell keeps what it can make again."""
    return _own_folder("XDG_CACHE_HOME", "~/.cache")


def _own_folder(variable: str, default: str) -> str:
    """As the XDG specification asks, a relative path is ignored. It would point elsewhere after each `cd`."""
    home = os.environ.get(variable, "")
    return os.path.join(home if os.path.isabs(home) else os.path.expanduser(default), "opshell")


def output_path(name: str | os.PathLike[str]) -> str:
    """Absolute, since a program may change its folder. `{rank}` and `{pid}` are filled in, for `torchrun`."""
    filled = os.fspath(name).replace("{rank}", os.environ.get("RANK", "0")).replace("{pid}", str(os.getpid()))
    return os.path.abspath(os.path.expanduser(filled))


def short_path(path: str) -> str:
    """An absolute path without the working directory, if it lies in that."""
    return path.removeprefix(os.getcwd() + os.sep)


def write_atomically(path: str | os.PathLike[str], content: str | bytes) -> None:
    """Replace the file in one step. It keeps its permissions, and a link keeps pointing at it."""
    data = content.encode() if isinstance(content, str) else content
    target = os.path.realpath(path)
    folder, name = os.path.split(target)
    draft = os.path.join(folder, f".{name[:100]}.{os.urandom(4).hex()}.tmp")
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            with open(path, "wb") as stream:  # a pipe or a device must not be replaced by a file
                stream.write(data)
            return
        if os.path.exists(target) and not os.access(target, os.W_OK):
            raise OpshellError(f"cannot write {path}: it is read-only")
        with open(draft, "xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if os.path.exists(target):
            _copy_permissions(os.stat(target), draft)
        os.replace(draft, target)
    except OSError as error:
        raise OpshellError(f"cannot write {path}: {error.strerror}") from None
    finally:
        with contextlib.suppress(OSError):
            os.unlink(draft)


def _copy_permissions(old: os.stat_result, path: str) -> None:
    if hasattr(os, "chown"):
        with contextlib.suppress(OSError):  # only root may give a file away
            os.chown(path, old.st_uid, old.st_gid)
    os.chmod(path, stat.S_IMODE(old.st_mode))
