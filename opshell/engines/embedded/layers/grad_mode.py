"""`no_grad`, `enable_grad` and `inference_mode`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from opshell.core.keys import AUTOGRAD, BITS, INFERENCE, NEEDS_GRAD
from opshell.engines.embedded.dispatch.threads import KeyGuard
from opshell.engines.embedded.tensor.runtime import Runtime


class Mode(KeyGuard):
    """A guard that, as a generator function's decorator, holds whenever the generator runs."""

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
    guard = Mode(runtime.local, exclude=NEEDS_GRAD)
    return guard(function) if function else guard


def enable_grad(runtime: Runtime, function: Callable[..., Any] | None = None) -> Any:
    """Record gradients again, inside `no_grad`."""
    guard = Mode(runtime.local, allow=NEEDS_GRAD)
    return guard(function) if function else guard


def inference_mode(runtime: Runtime, mode: bool | Callable[..., Any] = True) -> Any:
    """Exclude the autograd keys, and make new tensors without them and without ADInplaceOrView."""
    if callable(mode):
        return inference_mode(runtime)(mode)
    if mode:
        return Mode(runtime.local, include=INFERENCE, drop=BITS["ADInplaceOrView"], exclude=AUTOGRAD | NEEDS_GRAD)
    return Mode(runtime.local, include=BITS["ADInplaceOrView"], drop=INFERENCE, allow=AUTOGRAD | NEEDS_GRAD)
