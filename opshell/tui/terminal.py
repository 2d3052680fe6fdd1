"""Keeping the terminal for the screen alone, lending it to an editor, and leaving it usable after a crash."""

from __future__ import annotations

import codecs
import faulthandler
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, NoReturn

_MOST_BYTES_AT_ONCE = 1 << 20
_LAST_LINES = 40
# Mouse reports, focus reports, bracketed paste, the keyboard protocol and the second screen go; the cursor comes back.
_RESET = b"\x1b[?1000l\x1b[?1003l\x1b[?1015l\x1b[?1006l\x1b[?1004l\x1b[?2004l\x1b[<u\x1b[?1049l\x1b[?7h\x1b[0m\x1b[?25h"


class Terminal:
    """What C++ and child processes write goes to a file, and they read nothing.

    It is not a pipe, because a full one would stop a kernel that holds the interpreter's lock, and its reader too.
    """

    def __init__(self) -> None:
        self._spool: IO[bytes] | None = None
        self._saved: list[int] = []  # the terminal's own descriptors 0, 1 and 2
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._position = 0
        if os.name == "posix":
            with suppress(OSError):
                self._spool = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (it lasts as long as the process)

    def read_more(self) -> str:
        data = os.pread(self._spool.fileno(), _MOST_BYTES_AT_ONCE, self._position) if self._spool else b""
        self._position += len(data)
        return self._decoder.decode(data)

    @contextmanager
    def reserved(self) -> Iterator[None]:
        """Textual finds the terminal through `sys.__stdin__` and its kin."""
        with ExitStack() as stack:
            if self._spool is not None:
                self._saved = [os.dup(descriptor) for descriptor in range(3)]
                for number, name in enumerate(("__stdin__", "__stdout__", "__stderr__")):
                    stack.callback(os.close, self._saved[number])
                    stack.callback(setattr, sys, name, getattr(sys, name))
                    stream = open(os.dup(min(number, 1)), "w" if number else "r", encoding="utf-8", errors="replace")  # noqa: SIM115
                    setattr(sys, name, stack.enter_context(stream))
                stack.callback(self._give_back)
                self._take()
                faulthandler.enable(self._spool, all_threads=False)
            yield

    @contextmanager
    def lent(self) -> Iterator[None]:
        self._give_back()
        try:
            yield
        finally:
            self._take()

    def _take(self) -> None:
        if self._spool is not None:
            with open(os.devnull) as nothing:
                for descriptor, file in enumerate((nothing.fileno(), self._spool.fileno(), self._spool.fileno())):
                    os.dup2(file, descriptor)

    def _give_back(self) -> None:
        for descriptor, saved in enumerate(self._saved):
            os.dup2(saved, descriptor)

    def guard(self) -> None:
        """Go on in a child process. This one waits, and puts the terminal in order if a signal kills the child.

        A process that has a segmentation fault can run no Python. Call it before any thread is started.
        """
        if self._spool is None:
            return
        import termios

        # A parent such as nohup may ignore it. Textual would then read the closed terminal for ever, on a whole core.
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
        modes = termios.tcgetattr(0)
        watched, held = os.pipe()
        child = os.fork()
        if not child:
            os.close(held)
            threading.Thread(target=_end_with_parent, args=(watched,), daemon=True).start()
            return
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda number, _: os.kill(child, number))
        for number in (signal.SIGINT, signal.SIGQUIT):  # the terminal sends these to both
            signal.signal(number, signal.SIG_IGN)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        with suppress(OSError, termios.error):  # the terminal may be gone
            if termios.tcgetattr(0) != modes:
                os.write(1, _RESET)
                termios.tcsetattr(0, termios.TCSAFLUSH, modes)
                self._report_death(code)
        _exit(code)

    def _report_death(self, code: int) -> None:
        assert self._spool is not None
        self._position = max(os.fstat(self._spool.fileno()).st_size - _MOST_BYTES_AT_ONCE, 0)
        lines = self.read_more().splitlines()[-_LAST_LINES:]
        lines = [line for line in lines if not line.startswith("Extension modules: ")]  # it would fill the screen
        cause = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"ended at once, with exit code {code}"
        lines += [f"error: the workbench {cause}", "  hint: the next start offers the session back"]
        print("\n".join(lines), file=sys.stderr, flush=True)


def _end_with_parent(pipe: int) -> None:
    os.read(pipe, 1)
    os.kill(os.getpid(), signal.SIGKILL)


def _exit(code: int) -> NoReturn:
    """With the code that a shell gives for a signal."""
    os._exit(code if code >= 0 else 128 - code)
