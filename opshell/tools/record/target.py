"""Where a samples file may be written. It imports no numpy, which a program may want to configure first."""

from __future__ import annotations

import os

from opshell.core.overwriting import checked_output_path

MANIFEST = "opshell_samples"  # the archive's first member


def samples_target(name: str | os.PathLike[str], *, force: bool = False) -> str:
    return checked_output_path(name, force=force, is_ours=is_samples_file)


def is_samples_file(path: str) -> bool:
    """Even a file that was cut short is known by its head."""
    with open(path, "rb") as file:
        head = file.read(64)
    return head.startswith(b"PK") and MANIFEST.encode() in head
