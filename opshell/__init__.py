"""A live PyTorch-style dispatcher: define ops, attach kernels, trace calls, export a backend."""

from __future__ import annotations

from typing import TYPE_CHECKING

from opshell.core.errors import OpshellError
from opshell.core.version import VERSION

if TYPE_CHECKING:
    from opshell.shell.session import Session

__all__ = ["OpshellError", "Session"]
__version__ = VERSION


def __getattr__(name: str) -> object:
    # `opshell lint` imports this package too, and must not pay for numpy.
    if name == "Session":
        from opshell.shell.session import Session

        return Session
    raise AttributeError(f"module 'opshell' has no attribute {name!r}")
