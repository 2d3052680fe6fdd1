"""The PyTorch engine's `Replay`."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from opshell.core.trees import leaves
from opshell.engines.pytorch import private
from opshell.engines.pytorch.private import torch
from opshell.engines.pytorch.tracing.patches import wrapped_by

_NO_PASS = -1


class _Thread(threading.local):
    is_formatting = False
    running_in = _NO_PASS  # the backward pass in which a watched call's derivative is being computed


class PyTorchReplay:
    def __init__(self) -> None:
        self._thread = _Thread()

    def watching(self) -> AbstractContextManager[None]:
        return wrapped_by(*private.FORMAT_VALUES, self._format)

    def _format(self, format_tensor: Callable[..., str], /, *args: Any, **kwargs: Any) -> str:
        was_formatting, self._thread.is_formatting = self._thread.is_formatting, True
        try:
            return format_tensor(*args, **kwargs)
        finally:
            self._thread.is_formatting = was_formatting

    def is_grad_enabled(self) -> bool:
        return bool(torch.is_grad_enabled())

    def is_in_formula(self) -> bool:
        running_in = self._thread.running_in
        return running_in != _NO_PASS and running_in == private.backward_pass_id()

    def is_formatting(self) -> bool:
        return self._thread.is_formatting

    def run_watched(self, run: Callable[[], Any], on_backward: Callable[[], None]) -> Any:
        first_node = private.next_node_number()
        result = run()
        new_nodes = range(first_node, private.next_node_number())
        if not new_nodes:
            return result
        last_pass, thread = _NO_PASS, self._thread

        def enter(_: object) -> None:
            nonlocal last_pass
            thread.running_in = this_pass = private.backward_pass_id()
            if this_pass != last_pass:
                on_backward()
            last_pass = this_pass

        with private.DisableTorchFunction():
            pending = [tensor.grad_fn for tensor in leaves(result, torch.Tensor)]
        seen: set[int] = set()
        while pending and len(seen) < len(new_nodes):
            node = pending.pop()
            number = None if node is None else private.node_number(node)
            if number is not None and number in new_nodes and number not in seen:
                seen.add(number)
                node.register_prehook(enter)
                node.register_hook(self._leave)
                if len(seen) < len(new_nodes):
                    pending.extend(parent for parent, _ in node.next_functions)
        return result

    def _leave(self, *_: object) -> None:
        self._thread.running_in = _NO_PASS

    def differentiate(self, outputs: Sequence[Any], inputs: Sequence[Any], gradients: Sequence[Any]) -> None:
        with torch.autograd.set_multithreading_enabled(False):
            torch.autograd.grad(outputs, inputs, gradients, allow_unused=True)
