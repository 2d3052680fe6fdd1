"""The kernel that each thread is running, and how to go on from there."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any

from opshell.core.errors import OpRuntimeError
from opshell.core.precedence import ALIASES, EXPLICIT
from opshell.engines.pytorch import private, registry

# Python's own limit comes first unless the user has raised it, and knows nothing of the C++ frames in between.
MAX_DEPTH = 400

_NUMBERS = (int, float, complex)
_slots: dict[str, list[tuple[int, str]]] = {}


class _Running(threading.local):
    def __init__(self) -> None:
        self.calls: list[tuple[str, str, Any]] = []  # each op with its kernel's key and its key set, the innermost last


_running = _Running()


def enter(op: str, key: str, keys: Any) -> list[tuple[str, str, Any]]:
    """Note that a kernel starts. The caller pops the list when it ends."""
    calls = _running.calls
    if len(calls) >= MAX_DEPTH:
        raise RecursionError(f"kernels are nested {MAX_DEPTH} deep, and the last is one of {op}")
    calls.append((op, key, keys))
    return calls


def redispatchable(op: str, key: str, function: Callable[..., Any], with_keys: bool) -> Callable[..., Any]:
    """A Library's kernel, or with an empty `op` its fallback, called as before but free to use `redispatch`."""

    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        calls = enter(op or args[0].name(), key, keys)
        try:
            return function(keys, *args, **kwargs) if with_keys else function(*args, **kwargs)
        finally:
            calls.pop()

    return kernel


def redispatch(*args: Any, **kwargs: Any) -> Any:
    """Go on with the current call below the key whose kernel is running."""
    if not _running.calls:
        raise OpRuntimeError("redispatch works only inside a kernel")
    op, registered_to, keys = _running.calls[-1]
    # The tracer's key, or that of PyTorch's Python dispatcher, may stand above the kernel's own.
    served = ALIASES.get(registered_to, (registered_to,))
    key = next((name for name in private.key_names(keys) if name in served), "Undefined")
    if key in ALIASES[EXPLICIT]:
        raise OpRuntimeError(
            f"{op} cannot redispatch from {key}: there is no key below it",
            hint="a backend's kernel computes the result; redispatch from a layer such as Autograd",
        )
    below = keys & private.keys_below(private.KEYS[key])
    return call_boxed(op, private.dispatcher_handle(private.overload(op)).redispatch_boxed, below, args, kwargs)


def call_boxed(op: str, kernel: Callable[..., Any], keys: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call a `redispatch_boxed` or a `call_boxed` with a kernel's arguments, among which numbers stand for Tensors."""
    if _has_numbers(op, args, kwargs):
        return private.allowing_numbers(lambda: kernel(keys, *args, **kwargs))
    return kernel(keys, *args, **kwargs)


def handle(op: str) -> Any:
    """The op's overload. One of ATen takes the numbers back that its kernels get for Tensors."""
    overload = private.overload(op)
    if op.startswith("aten::") and op not in registry.definitions:
        private.take_numbers(overload, functools.partial(_has_numbers, op))
    return overload


def _has_numbers(op: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    for index, name in _tensor_slots(op):
        value = args[index] if index < len(args) else kwargs.get(name)
        if isinstance(value, _NUMBERS) or (isinstance(value, list) and any(isinstance(v, _NUMBERS) for v in value)):
            return True
    return False


def _tensor_slots(op: str) -> list[tuple[int, str]]:
    """The position and name of each argument that takes Tensors."""
    if op not in _slots:
        arguments = enumerate(private.schema_of(op).arguments)
        _slots[op] = [(index, argument.name) for index, argument in arguments if "Tensor" in str(argument.type)]
    return _slots[op]


def _forget_slots(event: registry.Event, op: str) -> None:
    if event == "undefining":
        _slots.pop(op, None)


registry.observers.append(_forget_slots)
