"""`no_grad`, `enable_grad` and `inference_mode`, and the guard that they and the users' key guards are made of."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from opshell.core.keys import AUTOGRAD, BITS, INFERENCE, NEEDS_GRAD
from opshell.engines.embedded.dispatch.threads import KeyGuard
from opshell.engines.embedded.tensor.runtime import Runtime


class Guard(KeyGuard):
    """A guard for users' code. As a generator function's decorator, it holds whenever the generator runs."""

    def __init__(self, runtime: Runtime, **changes: int) -> None:
        super().__init__(runtime.local, **changes)
        self._runtime = runtime

    def __enter__(self) -> None:
        local, graphs = self._runtime.local, self._runtime.graphs
        before = local.included, local.allowed
        super().__enter__()
        if graphs is not None and before == (local.included, local.allowed):
            graphs.note_idle_guard()

    def __call__(self, function: Any) -> Any:
        if not inspect.isgeneratorfunction(function):
            return super().__call__(function)

        @functools.wraps(function)
        def guarded(*args: Any, **named: Any) -> Any:
            generator = function(*args, **named)
            resume, given = generator.send, None
            while True:
                try:
                    with self._recreate_cm():
                        item = resume(given)
                except StopIteration as end:
                    return end.value
                try:
                    resume, given = generator.send, (yield item)
                except BaseException as error:
                    resume, given = generator.throw, error

        return guarded


def no_grad(runtime: Runtime, function: Callable[..., Any] | None = None) -> Any:
    """Record no gradients. The key sets stay as they are."""
    guard = Guard(runtime, exclude=NEEDS_GRAD)
    return guard(function) if function else guard


def enable_grad(runtime: Runtime, function: Callable[..., Any] | None = None) -> Any:
    """Record gradients again, inside `no_grad`."""
    guard = Guard(runtime, allow=NEEDS_GRAD)
    return guard(function) if function else guard


def inference_mode(runtime: Runtime, mode: bool | Callable[..., Any] = True) -> Any:
    """Exclude the autograd keys, and make new tensors without them and without ADInplaceOrView."""
    if callable(mode):
        return inference_mode(runtime)(mode)
    if mode:
        return Guard(runtime, include=INFERENCE, drop=BITS["ADInplaceOrView"], exclude=AUTOGRAD | NEEDS_GRAD)
    return Guard(runtime, include=BITS["ADInplaceOrView"], drop=INFERENCE, allow=AUTOGRAD | NEEDS_GRAD)
