"""Where a samples file may be written. It imports no numpy, which a program may want to configure first."""

from __future__ import annotations

import os

from opshell.core.errors import UsageError
from opshell.core.files import output_path
from opshell.core.overwriting import check_replaceable

MANIFEST = "opshell_samples"  # the archive's first member


def samples_target(name: str | os.PathLike[str], *, force: bool = False) -> str:
    """The path to write to. Ask before a long run, so that a wrong name does not lose its calls."""
    path = output_path(name)
    if not os.path.isdir(os.path.dirname(path)):
        raise UsageError(f"cannot write {os.fspath(name)}: there is no such folder")
    check_replaceable(path, force=force, is_ours=is_samples_file)
    return path


def is_samples_file(path: str) -> bool:
    """Even a file that was cut short is known by its head."""
    with open(path, "rb") as file:
        head = file.read(64)
    return head.startswith(b"PK") and MANIFEST.encode() in head


def shown(path: str) -> str:
    """As short as the working directory allows."""
    return path.removeprefix(os.getcwd() + os.sep)
