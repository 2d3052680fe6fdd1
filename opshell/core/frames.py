"""Telling opshell's own code from its user's, in files and on the stack."""

from __future__ import annotations

import contextlib
import os
import sys
from types import FrameType

PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
STANDARD_FOLDER = os.path.dirname(os.__file__) + os.sep  # the standard library's
_OWN_FILES = (PACKAGE_FOLDER, contextlib.__file__)  # a guard may be used as a decorator


def is_standard(package: str, file: str) -> bool:
    """Whether code is the standard library's, and not that of a user's file with the same name."""
    return package in sys.stdlib_module_names and file.startswith(STANDARD_FOLDER)


def outside_caller(own_frames: int = 1) -> tuple[str, int] | None:
    """The file and line of the nearest frame that is not opshell's. The caller may skip frames known to be its own."""
    frame: FrameType | None = sys._getframe(own_frames)
    while frame is not None:
        file = frame.f_code.co_filename
        if not file.startswith(_OWN_FILES):
            return file, frame.f_lineno
        frame = frame.f_back
    return None
