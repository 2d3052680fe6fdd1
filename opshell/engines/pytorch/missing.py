"""A few lines in place of the thousands of characters that PyTorch raises when a call finds no kernel."""

from __future__ import annotations

from functools import partial
from typing import NoReturn

from opshell.catalogue import bundled
from opshell.dispatch.keys import BACKENDS
from opshell.engines.explain import fix_line
from opshell.engines.pytorch import memory, private, registry
from opshell.errors import NoKernelError


def shorten(op: str) -> None:
    name, _, overload_name = op.partition(".")
    private.set_missing_kernel_callback(private.find_op(name, overload_name), partial(_raise, op))


def _raise(op: str, key: str) -> NoReturn:
    raise error(op, key)


def error(op: str, key: str) -> NoKernelError:
    if key == "Undefined":
        message = f"{op} has no composite kernel, and the call has no key that does not fall through"
        return NoKernelError(message, hint=f"give it one: {fix_line(op, key)}")
    is_device = key == "PrivateUse1" and memory.device is not None
    target = memory.device.type if is_device else key
    message = f"{op} has no kernel for {key}" + (f" ({target})" if is_device else "")
    if others := [backend for backend in BACKENDS if backend != key and private.has_kernel(op, private.KEYS[backend])]:
        message += f", only for {', '.join(others)}"
    hint = f"give it one: {fix_line(_as_called(op), target)}"
    if is_device:
        hint += f"; or let the CPU serve what is missing: fallback {target} cpu"
    return NoKernelError(message, hint=hint)


def _as_called(op: str) -> str:
    """PyTorch computes a structured op through its out= form, but the functional one is the easier to write."""
    facts = bundled().get(op)
    return facts.functional if facts and facts.structured and facts.functional else op


def _shorten_own(event: registry.Event, op: str) -> None:
    if event == "defined" and registry.definitions[op].source.origin != "pytorch":
        shorten(op)


registry.observers.append(_shorten_own)
