"""`no_grad`, `enable_grad` and `inference_mode`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from opshell.dispatch.keys import AUTOGRAD, BITS, INFERENCE, NEEDS_GRAD
from opshell.dispatch.threads import KeyGuard
from opshell.tensor.runtime import Runtime


def no_grad(runtime: Runtime, function: Callable[..., Any] | None = None) -> Any:
    """Record no gradients. The key sets stay as they are."""
    return runtime.no_grad()(function) if function else runtime.no_grad()


def enable_grad(runtime: Runtime, function: Callable[..., Any] | None = None) -> Any:
    """Record gradients again, inside `no_grad`."""
    guard = KeyGuard(runtime.local, allow=NEEDS_GRAD)
    return guard(function) if function else guard


def inference_mode(runtime: Runtime, mode: bool | Callable[..., Any] = True) -> Any:
    """Exclude the autograd keys, and make new tensors without them and without ADInplaceOrView."""
    if callable(mode):
        return inference_mode(runtime)(mode)
    if mode:
        return KeyGuard(runtime.local, include=INFERENCE, drop=BITS["ADInplaceOrView"], exclude=AUTOGRAD | NEEDS_GRAD)
    return KeyGuard(runtime.local, include=BITS["ADInplaceOrView"], drop=INFERENCE, allow=AUTOGRAD | NEEDS_GRAD)
