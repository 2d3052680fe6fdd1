"""Naming the hops that were running when the process dies of a signal.

Python's own signal handlers run only once the interpreter has control again, which it never gets after a crash in a
kernel. So the handler here is a C callback that runs Python at once. That is not safe in general, but the process is
about to die anyway, and an alarm ends it if the report hangs.
"""

from __future__ import annotations

import ctypes
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from opshell.core.records import Hop
from opshell.engines.recorder import Recorder

_CRASHES = ("SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE", "SIGABRT")
_KILLS = ("SIGTERM", "SIGHUP", "SIGQUIT", "SIGXCPU", "SIGALRM", "SIGTRAP", "SIGUSR1", "SIGUSR2")
_REPORT_TIME_LIMIT = 10  # seconds
_Handler = ctypes.CFUNCTYPE(None, ctypes.c_int)
_DEFAULT = 0  # SIG_DFL
_SIGACTION_SIZE = 256  # room for a `struct sigaction`, whose first member is the handler on Linux and macOS


@contextmanager
def reporting_fatal_signals(recorder: Recorder, report: Callable[[str, list[Hop]], None]) -> Iterator[None]:
    """Call `report` with the signal's name and the running hops, and then let the signal end the process.

    It must be entered before the trace begins. A signal that the program handles or ignores is left to it.
    """
    if os.name != "posix" or threading.current_thread() is not threading.main_thread():
        yield
        return
    libc, owner = ctypes.PyDLL(None), os.getpid()
    libc.signal.argtypes, libc.signal.restype = (ctypes.c_int, ctypes.c_void_p), ctypes.c_void_p

    def handler_of(number: int) -> int:
        action = ctypes.create_string_buffer(_SIGACTION_SIZE)
        libc.sigaction(number, None, action)
        return ctypes.c_void_p.from_buffer(action).value or _DEFAULT

    def on_signal(number: int) -> None:
        try:
            for other in (*taken, signal.SIGALRM):
                libc.signal(other, _DEFAULT)
            signal.alarm(_REPORT_TIME_LIMIT)
            if os.getpid() == owner:
                report(signal.Signals(number).name, recorder.running())
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
            signal.raise_signal(number)

    callback = _Handler(on_signal)
    address = ctypes.cast(callback, ctypes.c_void_p).value
    numbers = [getattr(signal, name) for name in (*_CRASHES, *_KILLS)]
    taken = [number for number in numbers if handler_of(number) == _DEFAULT]
    recorder.describes_running = True
    try:
        for number in taken:
            libc.signal(number, address)
        yield
    finally:
        for number in taken:
            if handler_of(number) == address:
                libc.signal(number, _DEFAULT)
