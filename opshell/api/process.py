"""The PyTorch of the caller's process, for the length of one call of the API."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from opshell.core.catalogue import bundled

if TYPE_CHECKING:
    from opshell.engines.pytorch.engine import PyTorchEngine


@contextmanager
def process_engine() -> Iterator[PyTorchEngine]:
    """Afterwards PyTorch is as it was."""
    from opshell.engines.pytorch.engine import PyTorchEngine

    with closing(PyTorchEngine(bundled(), for_session=False)) as engine:
        yield engine
