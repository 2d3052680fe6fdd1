"""The engine that acts on the installed PyTorch's own dispatcher. Nothing outside this package imports torch."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opshell.engines.pytorch.engine import PyTorchEngine

__all__ = ["PyTorchEngine"]


def __getattr__(name: str) -> Any:
    if name != "PyTorchEngine":
        raise AttributeError(name)
    from opshell.engines.pytorch.engine import PyTorchEngine

    return PyTorchEngine
