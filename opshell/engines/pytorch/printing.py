"""Printing a tensor does not depend on the session's kernels.

PyTorch formats a tensor with a dozen ops. A new device lacks them, and on the CPU a replaced `abs` or `sum` would
garble the text, or make PyTorch write past the end of a buffer.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from opshell.engines.pytorch import calls, memory, private, registry


class _State(threading.local):
    formatting = False


state = _State()
_stock_kernels: dict[str, Callable[..., Any]] = {}


def format_values(tensor: Any, indent: int) -> str:
    if memory.device is not None and memory.is_on_device(tensor):
        tensor = tensor.cpu()
    was_formatting, state.formatting = state.formatting, True
    try:
        return str(private.format_values(tensor, indent))
    finally:
        state.formatting = was_formatting


def passed_over(op: str, key: str, kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a kernel before it is attached, so that PyTorch's own runs in its place while a tensor is formatted."""
    if key != "CPU" or not op.startswith("aten::") or op in registry.definitions:
        return kernel
    if not registry.attachments(op) and private.has_computed_kernel(op, key):
        _stock_kernels[op] = private.computed_kernel(op, private.KEYS[key]).call_boxed
    stock = _stock_kernels.get(op)
    if stock is None:
        return kernel

    def run(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        # A trace names the kernel that the table holds, so under one that kernel runs.
        if state.formatting and not keys.has(private.DispatchKey.PythonDispatcher):
            return calls.call_boxed(op, stock, keys, args, kwargs)
        return kernel(keys, *args, **kwargs)

    return run
