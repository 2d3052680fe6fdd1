"""Finding the user's line behind an outermost call."""

from __future__ import annotations

import sys
from types import FrameType

from opshell.core.frames import PACKAGE_FOLDER, is_standard

# The call was made by one of PyTorch's own modules as it was being imported, as the compiler's are on first use.
PYTORCH_IMPORT = ("", 0)

_USER, _LIBRARY, _IMPORTER = range(3)
_kinds: dict[str, int] = {}


def find_caller() -> tuple[str, int] | None:
    """The innermost line outside PyTorch, opshell and the standard library. Autograd's own threads have none."""
    try:
        frame: FrameType | None = sys._getframe(2)  # past this function and the hook
    except ValueError:
        return None
    while frame is not None:
        file = frame.f_code.co_filename
        kind = _kinds.get(file)
        if kind is None:
            kind = _kinds[file] = _kind_of(file, frame)
        if kind == _USER:
            return file, frame.f_lineno
        if kind == _IMPORTER:
            return PYTORCH_IMPORT
        frame = frame.f_back
    return None


def _kind_of(file: str, frame: FrameType) -> int:
    if file.startswith("<frozen importlib"):
        return _IMPORTER
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    is_generated = file.startswith("<eval_with_key>") or ":codegen(" in file
    is_library = package == "torch" or is_standard(package, file)
    return _LIBRARY if is_library or is_generated or file.startswith(PACKAGE_FOLDER) else _USER
