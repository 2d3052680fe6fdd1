"""Keeping a hook on every op while a trace runs, whatever the traced code registers, and leaving none behind."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from importlib.machinery import ExtensionFileLoader
from multiprocessing.process import BaseProcess
from typing import Any

from opshell.core.errors import OpRuntimeError
from opshell.engines.pytorch import private, tables
from opshell.engines.pytorch.tracing import notes
from opshell.engines.pytorch.tracing.exemptions import exemptions
from opshell.engines.pytorch.tracing.hooks import HOOK_KEY, Hooks
from opshell.engines.pytorch.tracing.net import CompilerWatch, net, thread_state
from opshell.engines.pytorch.tracing.patches import postponing_ctrl_c, replaced, wrapped_by
from opshell.engines.pytorch.tracing.threads import older_threads, start_traced, submit_traced
from opshell.engines.pytorch.tracing.tracer import Tracer

# C++ registers its kernels as it is loaded.
_EXTENSION_LOADS = (
    (ctypes.CDLL, "__init__"),
    (ExtensionFileLoader, "create_module"),
    (ExtensionFileLoader, "exec_module"),
)


@contextmanager
def intercepting(tracer: Tracer) -> Iterator[None]:
    """Send the hops of this thread, and of those that it starts, through the tracer's hooks."""
    if net.trace is not None:
        raise OpRuntimeError("a trace is already running", hint="PyTorch has one dispatcher, so traces cannot nest")
    if private.is_key_included(HOOK_KEY) and not thread_state.has_key:
        tracer.note(notes.PYTHON_DISPATCHER)
        yield
        return
    if names := older_threads():
        tracer.note(notes.OLDER_THREADS.format(", ".join(names)))
    installed = ExitStack()
    try:
        with postponing_ctrl_c():
            installed.enter_context(net.key_turned_on())
            installed.enter_context(_Interception(tracer).running())
        yield
    finally:
        with postponing_ctrl_c():
            installed.close()


class _Interception:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._hooks = Hooks(tracer.hook)
        self._pauses = 0

    @contextmanager
    def running(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.callback(self._stop)
            tables.fallbacks.cache_clear()
            tables.fallbacks()  # it registers an op for a moment, which is cheaper before the patches
            net.trace = self
            self._hooks.add(private.all_op_names())
            for patch in self._patches():
                stack.enter_context(patch)
            yield

    def note(self, line: str) -> None:
        self._tracer.note(line)

    @contextmanager
    def paused(self) -> Iterator[None]:
        try:
            with net.lock:
                self._pauses += 1
                self._remove_hooks()
            yield
        finally:
            with net.lock:
                self._pauses -= 1
                if not self._pauses and net.trace is self:
                    self._hooks.add(private.all_op_names())

    def adopt(self, op: str) -> bool:
        with net.lock:
            if self._pauses:
                self.note(notes.THREADS_DURING_PAUSE)
            if self._pauses or net.trace is not self:
                return False
            if not self._hooks.has(op):
                self._hooks.add([op])
            return True

    def _patches(self) -> Iterator[AbstractContextManager[None]]:
        for place in private.LIBRARY_ADDITIONS:
            yield wrapped_by(*place, self._change_kernels)
        for owner, name in (private.LIBRARY_FALLBACK, *_EXTENSION_LOADS):
            yield wrapped_by(owner, name, self._change_fallbacks_too)
        yield wrapped_by(*private.LIBRARY_RESET, self._reset_library)
        yield wrapped_by(threading.Thread, "start", start_traced)
        yield wrapped_by(ThreadPoolExecutor, "submit", submit_traced)
        yield wrapped_by(BaseProcess, "start", self._start_process)
        yield replaced(*private.COMPILER_STATE, CompilerWatch(getattr(*private.COMPILER_STATE)))
        yield from exemptions(self.note)

    def _stop(self) -> None:
        with net.lock:
            net.trace = None
            self._remove_hooks()
            self._tracer.close()

    def _remove_hooks(self) -> None:
        if net.threads > 1:
            net.retired_hooks = self._hooks.references() or net.retired_hooks
        self._hooks.remove_all()
        self._tracer.forget_kernels()

    def _start_process(self, start: Callable[[BaseProcess], None], process: BaseProcess) -> None:
        """The net notices a fork, but not a process that is spawned."""
        self.note(notes.CHILD_PROCESSES)
        start(process)

    def _change_kernels(self, change: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        try:
            return change(*args, **kwargs)
        finally:
            self._tracer.forget_kernels()

    def _change_fallbacks_too(self, change: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._change_kernels(change, *args, **kwargs)
        finally:
            tables.fallbacks.cache_clear()

    def _reset_library(self, reset: Callable[[Any], None], library: Any) -> None:
        self._change_fallbacks_too(reset, library)
        with net.lock:
            self._hooks.remove_orphans()
