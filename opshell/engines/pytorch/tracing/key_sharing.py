"""Sharing the PythonDispatcher key with PyTorch's own Python dispatcher.

The compiler and `torch.export` turn that dispatcher on, and then the hooks step aside. The other way round, a call
that carries the key for the Python hook and finds none must never reach that dispatcher, whose kernels differ from the
real ones. So its look-up is replaced, which catches an op that is new and a thread that has outlived its trace.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, Protocol

from opshell.engines.pytorch import compat, private, tables
from opshell.engines.pytorch.tracing import notes
from opshell.engines.pytorch.tracing.hooks import HOOK_KEY
from opshell.engines.pytorch.tracing.layers import current_layers, note, thread_state
from opshell.engines.pytorch.tracing.patches import SharedPatches, replaced, wrapped_by

# Taken before it is wrapped, so that a trace's use of the key does not pass for PyTorch's.
turn_key_back = private.EnablePythonDispatcher.__exit__
_CACHE_NAME = private.HANDLER_CACHE[1]


class InstalledHooks(Protocol):
    def paused(self) -> AbstractContextManager[None]:
        """Take all hooks away for a while."""

    def adopt(self, op: str) -> bool:
        """Give an op its hook, if that can be done now."""


class _SharedKey:
    """Its patches stay as long as any thread has the key for the Python hook, which only that thread can give up."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.hooks: InstalledHooks | None = None
        self.retired_hooks: list[object] = []
        self.threads: set[int] = set()
        self._patches = SharedPatches(self._lookup_patches)

    @contextmanager
    def turned_on(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(self._patches.applied())
            if not thread_state.has_key:
                self.threads.add(threading.get_ident())
                stack.callback(self.threads.discard, threading.get_ident())
            stack.enter_context(owning_key())
            stack.callback(turn_key_back, private.EnablePythonDispatcher(), None, None, None)  # on once it is made
            yield

    def _lookup_patches(self) -> Iterator[AbstractContextManager[object]]:
        yield stepping_aside.applied()
        yield wrapped_by(*private.HANDLER_LOOKUP, self._find_handler)
        yield replaced(*private.HANDLER_CACHE, property(_get_handler_cache, _set_handler_cache))
        release = ExitStack()
        release.callback(setattr, self, "retired_hooks", [])
        yield release

    def _find_handler(self, lookup: Callable[[Any, Any], Any], op: Any, key: Any) -> Any:
        """PyTorch runs the kernel that is registered to the key which this returns."""
        if thread_state.asides:
            return lookup(op, key)
        hooks = self.hooks
        if hooks is None:
            private.set_key_included(HOOK_KEY, False)
        elif hooks.adopt(op.name()):
            return HOOK_KEY
        served_from, _ = tables.serving(op.name(), private.key_name(key))
        return key if served_from in (None, "fallback", "ambiguous") else private.parse_key(served_from)


@contextmanager
def owning_key() -> Iterator[None]:
    """Mark the key as a hook's on this thread, and give its bit back as it was: a running handler has it off."""
    had_key, was_included = thread_state.has_key, private.is_key_included(HOOK_KEY)
    try:
        thread_state.has_key = True
        yield
    finally:
        thread_state.has_key = had_key
        private.set_key_included(HOOK_KEY, was_included)


def _step_aside(line: str) -> ExitStack:
    """Leave the key to PyTorch until `_step_back`, which also closes the stack that this returns."""
    aside = ExitStack()
    if not thread_state.asides:
        note(line)
        if (hooks := shared_key.hooks) is not None:
            aside.enter_context(hooks.paused())
    thread_state.asides.append(aside)
    return aside


def _step_back() -> None:
    if thread_state.asides:
        thread_state.asides.pop().close()


def _enter_python_dispatcher(enter: Callable[[Any], Any], guard: Any) -> Any:
    _step_aside(notes.PYTHON_DISPATCHER)
    return enter(guard)


def _exit_python_dispatcher(leave: Callable[..., Any], guard: Any, *exception: Any) -> Any:
    try:
        return leave(guard, *exception)
    finally:
        _step_back()


def _get_handler_cache(op: Any) -> dict[Any, Any]:
    cache: dict[Any, Any] = vars(op)[_CACHE_NAME]
    if thread_state.asides:
        return cache
    cache.clear()  # whoever asks may mean to do that, and is about to get an empty one in its place
    return {}


def _set_handler_cache(op: Any, cache: dict[Any, Any]) -> None:
    vars(op)[_CACHE_NAME] = cache


def _highest_key(highest: Callable[[Any], Any], keys: Any) -> Any:
    """A kernel must hand the hook's key on with its key set, and must not take it for the key that it serves."""
    return highest(keys if thread_state.asides else keys.remove(HOOK_KEY))


class _CompilerWatch:
    """Takes the place of the thread-local state in which the compiler notes that it is at work."""

    def __init__(self, state: Any) -> None:
        vars(self)["_state"] = state

    def __getattr__(self, name: str) -> Any:
        return getattr(self._state, name)

    def __setattr__(self, name: str, context: Any) -> None:
        was_at_work = self._is_at_work()
        setattr(self._state, name, context)
        if self._is_at_work() and not was_at_work:
            has_key, aside = private.is_key_included(HOOK_KEY), _step_aside(notes.COMPILER)
            aside.enter_context(private.DisablePythonDispatcher())
            if has_key and compat.GUARDS_HOLD_EVERY_KEY and (place := private.guard_builder()):
                aside.enter_context(wrapped_by(*place, _build_guards))
        elif was_at_work and not self._is_at_work():
            _step_back()

    def _is_at_work(self) -> bool:
        return any(context is not None for context in vars(self._state).values())


def _build_guards(build: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
    """The compiled function is called with the key, and guards without it would have it compiled anew each time."""
    with private.EnablePythonDispatcher():
        build(*args, **kwargs)


def _aside_patches() -> Iterator[AbstractContextManager[object]]:
    yield wrapped_by(private.EnablePythonDispatcher, "__enter__", _enter_python_dispatcher)
    yield wrapped_by(private.EnablePythonDispatcher, "__exit__", _exit_python_dispatcher)
    yield wrapped_by(private.DispatchKeySet, "highestPriorityTypeId", _highest_key)
    yield replaced(*private.COMPILER_STATE, _CompilerWatch(getattr(*private.COMPILER_STATE)))


def _leave_child_untraced() -> None:
    shared_key.lock = threading.RLock()  # its holder may not have come along
    if current_layers():
        _step_aside(notes.CHILD_PROCESSES).enter_context(private.DisablePythonDispatcher())
        thread_state.layers = ()


stepping_aside = SharedPatches(_aside_patches)
shared_key = _SharedKey()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_parent=lambda: note(notes.CHILD_PROCESSES), after_in_child=_leave_child_untraced)
