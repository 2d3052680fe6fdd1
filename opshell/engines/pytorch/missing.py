"""A few lines in place of the thousands of characters that PyTorch raises when a call finds no kernel."""

from __future__ import annotations

from functools import partial
from typing import NoReturn

from opshell.dispatch.precedence import ALIASES, EXPLICIT
from opshell.engines.explain import fix_line
from opshell.engines.pytorch import memory, private, registry, tables
from opshell.errors import NoKernelError


def shorten(op: str) -> None:
    name, _, overload_name = op.partition(".")
    private.set_missing_kernel_callback(private.find_op(name, overload_name), partial(_raise, op))


def _raise(op: str, key: str) -> NoReturn:
    raise error(op, key)


def error(op: str, key: str) -> NoKernelError:
    if key == "Undefined":
        message = f"{op} has no composite kernel, and no argument of this call brings a key"
        return NoKernelError(message, hint=f"give it one: {fix_line(op, key)}")
    is_device = key == "PrivateUse1" and memory.device is not None
    target = memory.device.type if is_device else key
    backends = dict.fromkeys(each.key for each in tables.registrations(op) if each.key in ALIASES[EXPLICIT])
    others = [backend for backend in backends if backend != key]
    message = f"{op} has no kernel for {key}" + (f" ({target})" if is_device else "")
    if others:
        message += f"; it has {'one' if len(others) == 1 else 'some'} for {', '.join(others)}"
    hint = f"give it one: {fix_line(op, target)}"
    if is_device:
        hint += f"; or let the CPU serve what is missing: fallback {target} cpu"
    return NoKernelError(message, hint=hint)


def _shorten_own(event: registry.Event, op: str) -> None:
    if event == "defined" and registry.definitions[op].source.origin != "pytorch":
        shorten(op)


registry.observers.append(_shorten_own)
