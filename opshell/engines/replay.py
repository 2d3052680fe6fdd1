"""What `record` and `coverage` need of an engine's autograd.

A device gets other ops than the CPU does: attention is one fused op on the CPU, and a dozen on a device. So a program's
own calls are told from those of the CPU's derivative formulas, and are made and differentiated again on the device.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol


class Replay(Protocol):
    def watching(self) -> AbstractContextManager[None]:
        """`is_formatting` works only inside this."""

    def is_grad_enabled(self) -> bool: ...

    def is_in_formula(self) -> bool:
        """Whether this thread is computing the derivative of a call that `run_watched` made."""

    def is_formatting(self) -> bool:
        """Whether this thread is working out how to print a tensor."""

    def run_watched(self, run: Callable[[], Any], on_backward: Callable[[], None]) -> Any:
        """Make a call. If its derivative may depend on the device, each backward pass through it is reported."""

    def differentiate(self, outputs: Sequence[Any], inputs: Sequence[Any], gradients: Sequence[Any]) -> None: ...
