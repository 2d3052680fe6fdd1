"""The embedded engine's `Replay`. Its derivative formulas are the same on every device, so they need no watching."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from opshell.core.keys import NEEDS_GRAD
from opshell.engines.embedded.tensor.backward import run_backward_together
from opshell.engines.embedded.tensor.runtime import Runtime


class EmbeddedReplay:
    def __init__(self, runtime: Runtime) -> None:
        self._local = runtime.local

    def watching(self) -> AbstractContextManager[None]:
        return nullcontext()

    def is_grad_enabled(self) -> bool:
        return bool(self._local.allowed & NEEDS_GRAD)

    def is_in_formula(self) -> bool:
        return False

    def is_formatting(self) -> bool:
        return False

    def run_watched(self, run: Callable[[], Any], on_backward: Callable[[], None]) -> Any:
        return run()

    def differentiate(self, outputs: Sequence[Any], inputs: Sequence[Any], gradients: Sequence[Any]) -> None:
        for leaf in inputs:
            leaf.requires_grad_(False)  # storing its gradient would make calls that the formula does not
        run_backward_together(outputs, gradients)
