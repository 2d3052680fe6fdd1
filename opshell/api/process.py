"""The PyTorch of the caller's process, for the length of one call of the API."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from opshell.core.catalogue import bundled
from opshell.engines.protocol import Engine


@contextmanager
def process_engine() -> Iterator[Engine]:
    """Afterwards PyTorch is as it was."""
    from opshell.engines.pytorch.engine import PyTorchEngine

    yield PyTorchEngine(bundled())
