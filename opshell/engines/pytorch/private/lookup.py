"""Finding PyTorch, and its private names."""

from __future__ import annotations

import functools
import os
from typing import Any

from opshell.core.errors import UsageError

try:
    import torch as torch
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise UsageError("this needs PyTorch, which is not installed: run pip install torch==2.13.0") from None

TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep
TESTED_VERSIONS = ("2.10.0", "2.13.0")

# Registrations that give this as their file are opshell's plumbing, and appear in no table.
HIDDEN_FILE = "<opshell plumbing>"


def need(path: str) -> Any:
    try:
        return functools.reduce(getattr, path.split("."), torch)
    except AttributeError:
        raise UsageError(
            f"PyTorch {torch.__version__} has no torch.{path}, which opshell needs",
            hint=f"opshell is tested with PyTorch {' and '.join(TESTED_VERSIONS)}",
        ) from None


def need_place(path: str) -> tuple[Any, str]:
    owner, _, name = path.rpartition(".")
    need(path)
    return need(owner), name
