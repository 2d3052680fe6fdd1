"""Reporting what was running when the process dies of a signal.

Python's own signal handlers run only once the interpreter has control again, which it never gets after a crash in a
kernel. So the handler here is a C callback that runs Python at once. That is not safe in general, but the process is
about to die anyway, and an alarm ends it if the report hangs.

A kernel that crashes has often damaged the heap of `malloc`, so the report should not call that. Python keeps objects
of up to 512 bytes in memory of its own: the report imports nothing, and makes nothing larger.
"""

from __future__ import annotations

import ctypes
import faulthandler
import gc
import mmap
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from ctypes import c_int, c_size_t, c_void_p

CRASHES = ("SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE", "SIGABRT")
_KILLS = ("SIGTERM", "SIGHUP", "SIGQUIT", "SIGXCPU", "SIGALRM", "SIGTRAP", "SIGUSR1", "SIGUSR2")
_REPORT_TIME_LIMIT = 5  # seconds
_STACK_SIZE = 4 << 20
_Handler = ctypes.CFUNCTYPE(None, c_int)
# These two are `sigaction` without its struct. They give and take a handler's address, which is None for the default.
_handler_of = ctypes.PYFUNCTYPE(c_void_p, c_int)(("PyOS_getsig", ctypes.pythonapi))
_set_handler = ctypes.PYFUNCTYPE(c_void_p, c_int, c_void_p)(("PyOS_setsig", ctypes.pythonapi))


class _SignalStack(ctypes.Structure):
    _fields_ = (
        (("start", c_void_p), ("flags", c_int), ("size", c_size_t))
        if sys.platform == "linux"
        else (("start", c_void_p), ("size", c_size_t), ("flags", c_int))
    )


class FatalSignals:
    """Inside its `with` block, `report` gets a fatal signal's name, and then the process dies.

    A signal that the program handles or ignores is left to it.
    """

    def __init__(self, report: Callable[[str], None]) -> None:
        self._report = report
        self._owner = os.getpid()
        self._reporter: int | None = None  # the thread that got the first signal
        self._fatal = 0
        self._callback = _Handler(self._on_signal)
        self._address = ctypes.cast(self._callback, c_void_p).value
        self._has_deadline = False
        self._taken: list[int] = []
        self._undo = ExitStack()

    def __enter__(self) -> FatalSignals:
        if os.name == "posix" and threading.current_thread() is threading.main_thread():
            # faulthandler passes a crash on to the handler that was there before it. It sets up a small stack for
            # signals when it is first enabled, and must not do so later, in the place of ours.
            had_faulthandler = faulthandler.is_enabled()
            faulthandler.enable(2)
            faulthandler.disable()
            self._use_own_stack()
            numbers = [getattr(signal, name) for name in (*CRASHES, *_KILLS)]
            self._taken = [number for number in numbers if _handler_of(number) is None]
            for number in self._taken:
                _set_handler(number, self._address)
            self._undo.callback(self._replace_handler, None)
            os.register_at_fork(after_in_child=lambda: self._replace_handler(None))
            if had_faulthandler:
                faulthandler.enable(2)
        return self

    def __exit__(self, *exception: object) -> None:
        self._undo.close()
        self._owner = 0  # faulthandler may still pass a crash on to us

    def add_deadline(self, with_deadline: Callable[[int, int], int]) -> None:
        """Let a trace's hook start the alarm before Python runs, if it can. See `Recording.with_deadline`."""
        if self._taken and self._address is not None:
            address = with_deadline(self._address, _REPORT_TIME_LIMIT)
            self._has_deadline = address != self._address
            self._replace_handler(address)

    def _replace_handler(self, address: int | None) -> None:
        for number in self._taken:
            if _handler_of(number) == self._address:
                _set_handler(number, address)
        self._address = address

    def _use_own_stack(self) -> None:
        """A kernel that has recursed without end leaves no room on the main thread's."""
        memory = self._undo.enter_context(mmap.mmap(-1, _STACK_SIZE, mmap.MAP_PRIVATE))
        start, previous = ctypes.addressof(ctypes.c_char.from_buffer(memory)), _SignalStack()
        use = ctypes.CDLL(None).sigaltstack
        use(ctypes.byref(_SignalStack(start=start, size=_STACK_SIZE)), ctypes.byref(previous))
        self._undo.callback(use, ctypes.byref(previous), None)

    def _on_signal(self, number: int) -> None:
        if self._reporter is None:
            self._reporter, self._fatal = threading.get_ident(), number
            try:
                sys.setswitchinterval(_REPORT_TIME_LIMIT)  # so that the other threads stay in their hops
                gc.disable()
                if not self._has_deadline:
                    _set_handler(signal.SIGALRM, None)
                    signal.alarm(_REPORT_TIME_LIMIT)
                if os.getpid() == self._owner:
                    self._report(signal.Signals(number).name)
            finally:
                self._die()
        while self._reporter != threading.get_ident():  # the threads of a parallel kernel all crash at once
            signal.pause()
        self._die()

    def _die(self) -> None:
        _set_handler(self._fatal, None)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [self._fatal])
        signal.raise_signal(self._fatal)
