"""The kernel that each thread is running, and how to go on from there."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from opshell.core.errors import OpRuntimeError, nothing_below
from opshell.core.kernel_source import KernelSource
from opshell.core.op_names import FALLBACK
from opshell.core.precedence import ALIASES, EXPLICIT, candidates
from opshell.engines.pytorch import private, registry

# Python's own limit comes first unless the user has raised it, and knows nothing of the C++ frames in between.
MAX_DEPTH = 400

_NUMBERS = (int, float, complex)
_slots: dict[str, list[tuple[int, str]]] = {}


class RunningKernel(NamedTuple):
    op: str
    key: str  # the one that it was registered to
    keys: Any
    source: KernelSource
    with_arrays: Callable[[Callable[..., Any]], Callable[..., Any]] | None = None  # for a kernel on arrays


class _Running(threading.local):
    def __init__(self) -> None:
        self.calls: list[RunningKernel] = []  # the innermost last


_running = _Running()


def enter(kernel: RunningKernel) -> list[RunningKernel]:
    """Note that a kernel starts. The caller pops the list when it ends."""
    calls = _running.calls
    if len(calls) >= MAX_DEPTH:
        raise RecursionError(f"kernels are nested {MAX_DEPTH} deep, and the last is one of {kernel.op}")
    calls.append(kernel)
    return calls


def redispatchable(op: str, key: str, source: KernelSource, with_keys: bool) -> Callable[..., Any]:
    """A Library's kernel or fallback, called as before but free to use `redispatch`."""
    function = source.function
    assert function is not None

    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        calls = enter(RunningKernel(op or args[0].name(), key, keys, source))
        try:
            return function(keys, *args, **kwargs) if with_keys else function(*args, **kwargs)
        finally:
            calls.pop()

    return kernel


def redispatch(*args: Any, **kwargs: Any) -> Any:
    """Go on with the running kernel's call below its key, or at a backend key with the kernel that it shadows."""
    if not _running.calls:
        raise OpRuntimeError("redispatch works only inside a kernel")
    running = _running.calls[-1]
    op, keys = running.op, running.keys
    # The tracer's key, or that of PyTorch's Python dispatcher, may stand above the kernel's own.
    served = ALIASES.get(running.key, (running.key,))
    key = next((name for name in private.key_names(keys) if name in served), "Undefined")
    if key not in ALIASES[EXPLICIT]:
        below = keys & private.keys_below(private.KEYS[key])
        return call_boxed(op, private.dispatcher_handle(private.overload(op)).redispatch_boxed, below, args, kwargs)
    shadowed = _shadowed(running, key)
    return (running.with_arrays(shadowed) if running.with_arrays else shadowed)(*args, **kwargs)


def _shadowed(running: RunningKernel, key: str) -> Callable[..., Any]:
    newest_first = _kernels_for(running.op, key, running.keys)
    next((source for source, _ in newest_first if source is running.source), None)
    _, kernel = next(newest_first, (None, None))
    if kernel is None:
        raise nothing_below(running.op, key)
    return kernel


def _kernels_for(op: str, key: str, keys: Any) -> Iterator[tuple[KernelSource | None, Callable[..., Any] | None]]:
    """All that could serve a backend key, the winner first. None stands for a kernel that cannot be called."""

    def attached(stack: list[registry.Attachment], *leading: Any) -> Iterator[Any]:
        for each in reversed(stack):
            call = functools.partial(each.function, *[keys] * each.with_keys, *leading)
            yield each.source, None if each.function is private.torch.library.fallthrough_kernel else call

    registered = [name for name in (key, *ALIASES) if private.has_kernel(op, private.KEYS[name])]
    for name in candidates(key, registered, has_fallback=False):
        stack = registry.attachments(op).get(name, [])
        yield from attached(stack)
        if not stack:
            yield None, functools.partial(_with_numbers, op, private.kernel_at(op, name))
        elif (older := registry.covered.get((op, name))) is not None:
            yield None, functools.partial(_with_numbers, op, functools.partial(older.call_boxed, keys))
    yield from attached(registry.attachments(FALLBACK).get(key, []), private.overload(op))


def call_boxed(op: str, kernel: Callable[..., Any], keys: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call a `redispatch_boxed` or a `call_boxed` with a kernel's arguments, among which numbers stand for Tensors."""
    return _with_numbers(op, functools.partial(kernel, keys), *args, **kwargs)


def _with_numbers(op: str, kernel: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if _has_numbers(op, args, kwargs):
        return private.allowing_numbers(lambda: kernel(*args, **kwargs))
    return kernel(*args, **kwargs)


def handle(op: str) -> Any:
    """The op's overload. Kernels get Python numbers for some Tensors, and an ATen overload from here accepts those."""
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
