"""A short error for a call that finds no kernel. PyTorch's own lists every kernel, in thousands of characters."""

from __future__ import annotations

from functools import partial
from typing import NoReturn

from opshell.core.catalogue import bundled
from opshell.core.errors import NoKernelError
from opshell.core.keys import BACKENDS
from opshell.core.precedence import EXPLICIT, fix_line
from opshell.engines.pytorch import memory, private, registry


def shorten(op: str) -> None:
    try:
        handle = private.handle_of(op)
    except RuntimeError:
        return  # it has kernels but no schema, so nothing can call it; this runs again if it is defined
    private.set_missing_kernel_callback(handle, partial(_raise, op))


def _raise(op: str, key: str) -> NoReturn:
    raise error(op, key)


def error(op: str, key: str) -> NoKernelError:
    if key == "Undefined":
        message = f"{op} has no composite kernel, and the call has no tensor, or all of its keys fall through"
        return NoKernelError(message, hint=f"give it one: {fix_line(op, key)}")
    is_device = key == "PrivateUse1" and memory.device is not None
    target = memory.device.type if is_device else key
    called = _as_called(op, key)
    message = f"{called} has no kernel for {key}" + (f" ({target})" if is_device else "")
    others = ", ".join(backend for backend in BACKENDS if backend != key and _has_kernel(op, backend))
    if called != op:
        message += f": PyTorch computes it through {op}, which has " + (f"one only for {others}" if others else "none")
    elif others:
        message += f", only for {others}"
    hint = f"give it one: {fix_line(called, target)}"
    if is_device:
        hint += f"; or let the CPU serve what is missing: fallback {target} cpu"
    return NoKernelError(message, hint=hint)


def _as_called(op: str, key: str) -> str:
    """PyTorch computes many ops through their out= form. Users call the functional one, and its kernel serves both."""
    facts = bundled().get(op)
    if facts is None or facts.group is None or facts.kind != "out":
        return op
    functional = facts.group.functional
    is_composite = any(name.startswith(EXPLICIT) for name in bundled()[functional].keys)
    return functional if is_composite and not _has_kernel(functional, key) else op


def _has_kernel(op: str, key: str) -> bool:
    return key in private.KEYS and bool(private.has_kernel(op, private.KEYS[key]))


def _shorten_own(event: registry.Event, op: str) -> None:
    if event == "defined" and not registry.definitions[op].source.record.is_installed:
        shorten(op)


registry.observers.append(_shorten_own)
