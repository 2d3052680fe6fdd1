"""Sharing the PythonDispatcher key with PyTorch's own Python dispatcher.

The compiler and `torch.export` turn that dispatcher on, and then the hooks step aside. The other way round, a call
that carries the key for a trace and finds no hook must never reach that dispatcher, whose kernels differ from the real
ones. The net catches it: an op that is new, or a thread that has outlived its trace.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, Protocol

from opshell.engines.pytorch import private, tables
from opshell.engines.pytorch.tracing import notes
from opshell.engines.pytorch.tracing.hooks import HOOK_KEY
from opshell.engines.pytorch.tracing.patches import replaced, wrapped_by

# Taken before the net wraps it, so that a trace's use of the key does not pass for PyTorch's.
_turn_key_back = private.EnablePythonDispatcher.__exit__
_CACHE_NAME = private.HANDLER_CACHE[1]


class RunningTrace(Protocol):
    def note(self, line: str) -> None: ...

    def paused(self) -> AbstractContextManager[None]:
        """Take all hooks away for a while."""

    def adopt(self, op: str) -> bool:
        """Give an op its hook, if that can be done now."""


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.asides: list[ExitStack] = []  # one for each time that the thread has stepped aside and not yet back
        self.has_key = False


thread_state = _ThreadState()


class _Net:
    """It is spread as long as any thread has the key for a trace, which only the thread itself can give up."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.trace: RunningTrace | None = None
        self.threads = 0
        self.retired_hooks: list[object] = []
        self._patches = ExitStack()

    @contextmanager
    def key_turned_on(self) -> Iterator[None]:
        with ExitStack() as stack:
            self._join()
            stack.callback(self._leave)
            stack.callback(setattr, thread_state, "has_key", thread_state.has_key)
            thread_state.has_key = True
            stack.callback(_turn_key_back, private.EnablePythonDispatcher(), None, None, None)  # on once it is made
            yield

    def step_aside(self, note: str) -> ExitStack:
        """Leave the key to PyTorch until `step_back`, which also closes the stack that this returns."""
        aside = ExitStack()
        trace = self.trace
        if trace is not None and not thread_state.asides:
            trace.note(note)
            aside.enter_context(trace.paused())
        thread_state.asides.append(aside)
        return aside

    def step_back(self) -> None:
        if thread_state.asides:
            thread_state.asides.pop().close()

    def _join(self) -> None:
        with self.lock:
            self.threads += 1
            if self.threads == 1:
                for patch in (
                    wrapped_by(*private.HANDLER_LOOKUP, self._find_handler),
                    replaced(*private.HANDLER_CACHE, property(_get_handler_cache, _set_handler_cache)),
                    wrapped_by(private.EnablePythonDispatcher, "__enter__", self._enter_python_dispatcher),
                    wrapped_by(private.EnablePythonDispatcher, "__exit__", self._exit_python_dispatcher),
                ):
                    self._patches.enter_context(patch)

    def _leave(self) -> None:
        with self.lock:
            self.threads -= 1
            if not self.threads:
                self._patches.close()
                self.retired_hooks = []

    def _find_handler(self, lookup: Callable[[Any, Any], Any], op: Any, key: Any) -> Any:
        """PyTorch runs the kernel that is registered to the key which this returns."""
        if thread_state.asides:
            return lookup(op, key)
        trace = self.trace
        if trace is None:
            private.set_key_included(HOOK_KEY, False)
        elif trace.adopt(op.name()):
            return HOOK_KEY
        served_from, _ = tables.serving(op.name(), private.key_name(key))
        return key if served_from in (None, "fallback", "ambiguous") else private.parse_key(served_from)

    def _enter_python_dispatcher(self, enter: Callable[[Any], Any], guard: Any) -> Any:
        self.step_aside(notes.PYTHON_DISPATCHER)
        return enter(guard)

    def _exit_python_dispatcher(self, leave: Callable[..., Any], guard: Any, *exception: Any) -> Any:
        try:
            return leave(guard, *exception)
        finally:
            self.step_back()


def _get_handler_cache(op: Any) -> dict[Any, Any]:
    cache: dict[Any, Any] = vars(op)[_CACHE_NAME]
    if thread_state.asides:
        return cache
    cache.clear()  # whoever asks may mean to do that, and is about to get a stand-in
    return {}


def _set_handler_cache(op: Any, cache: dict[Any, Any]) -> None:
    vars(op)[_CACHE_NAME] = cache


net = _Net()


class CompilerWatch:
    """Stands in for the thread-local state in which the compiler notes that it is at work."""

    def __init__(self, state: Any) -> None:
        vars(self)["_state"] = state

    def __getattr__(self, name: str) -> Any:
        return getattr(self._state, name)

    def __setattr__(self, name: str, context: Any) -> None:
        was_at_work = self._is_at_work()
        setattr(self._state, name, context)
        if self._is_at_work() and not was_at_work:
            net.step_aside(notes.COMPILER).enter_context(private.DisablePythonDispatcher())
        elif was_at_work and not self._is_at_work():
            net.step_back()

    def _is_at_work(self) -> bool:
        return any(context is not None for context in vars(self._state).values())


def _note_child_process() -> None:
    if net.trace is not None:
        net.trace.note(notes.CHILD_PROCESSES)


def _leave_child_untraced() -> None:
    net.lock = threading.RLock()  # its holder may not have come along
    if net.trace is not None:
        net.step_aside(notes.CHILD_PROCESSES).enter_context(private.DisablePythonDispatcher())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_parent=_note_child_process, after_in_child=_leave_child_untraced)
