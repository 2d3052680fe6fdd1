"""The one thread that runs the session, so that its thread-local key sets last and the screen never waits for it."""

from __future__ import annotations

import ctypes
import queue
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

Result = TypeVar("Result")

_STACK_BYTES = 64 * 1024 * 1024  # a runaway kernel must reach Python's recursion limit before the stack's end
_NAP_SECONDS = 0.05
_TURN_SECONDS = 0.001


class Runner:
    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any], bool] | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._interruptible = False  # whether such a job is running
        self._thread = threading.Thread(target=self._serve, name="opshell session", daemon=True)
        usual_size = threading.stack_size(_STACK_BYTES)
        self._thread.start()
        threading.stack_size(usual_size)

    def submit(self, job: Callable[[], Result], *, interruptible: bool = True) -> Future[Result]:
        future: Future[Result] = Future()
        self._jobs.put((job, future, interruptible))
        return future

    def interrupt(self) -> None:
        """Raise KeyboardInterrupt in the running job, and cancel those that wait."""
        with suppress(queue.Empty):
            while waiting := self._jobs.get_nowait():
                waiting[1].cancel()
        with self._lock:
            if self._interruptible:
                self._raise_in_thread(ctypes.py_object(KeyboardInterrupt))

    def stop(self) -> None:
        self.interrupt()
        self._jobs.put(None)
        self._thread.join(timeout=1)

    def _raise_in_thread(self, exception: object) -> None:
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(self._thread.ident or 0), exception)

    def _serve(self) -> None:
        while waiting := self._jobs.get():
            job, future, interruptible = waiting
            try:
                result = self._run(job, interruptible)
            except BaseException as error:
                future.set_exception(error)
            else:
                future.set_result(result)

    def _run(self, job: Callable[[], Result], interruptible: bool) -> Result:
        try:
            self._interruptible = interruptible
            return job()
        finally:
            self._interruptible = False
            with self._lock:  # an interrupt that is on its way lands here at the latest
                pass

    @contextmanager
    def taking_short_turns(self) -> Iterator[None]:
        """A key's way to the screen gives the interpreter up dozens of times, and waits out a turn each time."""
        usual = sys.getswitchinterval()
        sys.setswitchinterval(_TURN_SECONDS)
        try:
            yield
        finally:
            sys.setswitchinterval(usual)

    @contextmanager
    def waking_from_sleep(self) -> Iterator[None]:
        """Only the main thread wakes from `time.sleep` for an interrupt, so this thread sleeps in short naps."""
        sleep = time.sleep

        def sleep_lightly(seconds: float, /) -> None:
            if threading.current_thread() is not self._thread or seconds <= _NAP_SECONDS:
                sleep(seconds)
                return
            end = time.monotonic() + seconds
            while (left := end - time.monotonic()) > 0:
                sleep(min(left, _NAP_SECONDS))

        time.sleep = sleep_lightly  # type: ignore[assignment]
        try:
            yield
        finally:
            time.sleep = sleep
