"""Seeing the kernels under `torch.func.grad`, where the Python hook must stay away from the transform's own hops.

A transform puts Python numbers into wrappers without memory, which PyTorch fails to pass to Python. A dispatch mode
gets a call only after every transform has unwrapped its arguments, so from there on the hook can be let back in.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from opshell.engines.pytorch import private
from opshell.engines.pytorch.tracing.key_sharing import turn_key_back


@contextmanager
def hook_only_below_transforms() -> Iterator[None]:
    with private.DisablePythonDispatcher(), _mode_class()():
        yield


@functools.cache
def _mode_class() -> Any:
    """It is made late, so that a PyTorch without the base class loses only this."""

    class HookAgain(private.DispatchMode):  # type: ignore[misc]
        supports_higher_order_operators = True

        def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            guard = private.EnablePythonDispatcher()  # `with` would make the hooks step aside
            try:
                return op(*args, **(kwargs or {}))
            finally:
                turn_key_back(guard, None, None, None)

    return HookAgain
