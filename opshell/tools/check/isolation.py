"""Work in child processes, with limits on time and memory.

Note [surviving a crash]
Before each piece of work that may crash, a child writes that work's key into memory that it shares with its parent,
and sets timers that kill it. After each step it sends the parent its state. When it dies, the parent starts another
from the last state, and in that one the same key raises `Crash` in place of running. So to all the code above this
module, a crash or a hang is an ordinary exception.
"""

from __future__ import annotations

import contextlib
import faulthandler
import gc
import mmap
import os
import pickle
import signal
import struct
import subprocess
import sys
import tempfile
import traceback
import warnings
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection, Pipe
from typing import Any, NoReturn

import numpy as np

from opshell.engines.protocol import Engine

CAN_FORK = hasattr(os, "fork")
_SLOT = struct.Struct("qd")  # the key of the running work, and its limit in seconds
_WAITING = 3  # a kernel that sleeps may take this many times its limit, so that a busy machine makes no false hang
_MOST_MEMORY = 8 << 30

# Makes the engine in a process that was not forked. It is sent there by pickle.
Recipe = Callable[[], Engine]


class Crash(Exception):
    """Its text ends a sentence that begins with the kernel: "crashes with SIGSEGV"."""

    @property
    def is_hang(self) -> bool:
        return str(self).startswith("does not return")


class Watch:
    """The child's side of Note [surviving a crash]. Without a parent, work runs unprotected."""

    def __init__(self, engine: Engine, parent: Connection | None = None, slot: mmap.mmap | None = None) -> None:
        self.engine, self.parent, self._slot = engine, parent, slot
        self.crashes: dict[int, str] = {}
        self.met: set[int] = set()  # those of them that have come up again
        self._running = (0, 0.0)

    @contextlib.contextmanager
    def guard(self, key: int, seconds: float) -> Iterator[None]:
        if key in self.crashes:
            self.met.add(key)
            raise Crash(self.crashes[key])
        outer = self._running
        self._mark(key, seconds)
        try:
            yield
        except SystemExit as ending:
            raise Crash(f"ends the process with exit code {ending.code}") from None
        finally:
            self._mark(*outer)

    def _mark(self, key: int, seconds: float) -> None:
        self._running = key, seconds
        if self._slot is not None:
            _SLOT.pack_into(self._slot, 0, key, seconds)
            signal.setitimer(signal.ITIMER_PROF, seconds)
            signal.setitimer(signal.ITIMER_REAL, seconds * _WAITING)

    def save(self, state: object) -> None:
        if self.parent is not None:
            self.parent.send(("state", state))

    def afresh(self, work: Callable[..., Any], *args: Any) -> Any:
        """`work(watch, *args)` in a new child of the parent, or None without a parent."""
        if self.parent is None:
            return None
        with self.guard(0, 0):
            self.parent.send(("afresh", (work, args)))
            answer = self.parent.recv()
        if isinstance(answer, Crash):
            raise answer
        return answer


class Child:
    """The parent's side. The child runs `work(watch, *args)`, and its last message is ("done", the result)."""

    def __init__(self, start: Engine | Recipe, work: Callable[..., Any], *args: Any, room: int = 0) -> None:
        """An engine is forked, and a recipe starts a new Python. `room` is the memory that the samples need."""
        self._files = contextlib.ExitStack()
        shared, self._log = (self._files.enter_context(tempfile.TemporaryFile()) for _ in range(2))  # noqa: SIM115
        shared.truncate(_SLOT.size)
        self._slot = self._files.enter_context(mmap.mmap(shared.fileno(), _SLOT.size))
        self.connection, theirs = Pipe()
        self._process: subprocess.Popen[bytes] | None = None
        self._status: int | None = None
        with theirs:
            if callable(start):
                numbers = theirs.fileno(), shared.fileno()
                command = [sys.executable, "-c", f"from {__name__} import _spawned; _spawned{numbers}"]
                environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
                self._process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=self._log,
                    stderr=self._log,
                    pass_fds=numbers,
                    env=environment,
                )
                self.pid = self._process.pid
                self.connection.send_bytes(pickle.dumps(start))
                self.connection.send_bytes(pickle.dumps((work, args, room)))
                return
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", DeprecationWarning)  # that a process with threads forks
                self.pid = os.fork()
            if not self.pid:
                self.connection.close()
                _serve(lambda: (Watch(start, theirs, self._slot), work, args, room), self._log.fileno())

    def receive(self) -> tuple[str, Any]:
        """The next message. When the child has died, it is ("died", (the key of its work, the Crash))."""
        try:
            return self.connection.recv()  # type: ignore[no-any-return]
        except (EOFError, OSError):
            key, limit = _SLOT.unpack(self._slot)
            return "died", (key, Crash(_cause(self._wait(), limit) + self._last_words()))

    def send(self, message: object) -> None:
        with contextlib.suppress(OSError):  # `receive` will say how it died
            self.connection.send(message)

    def _wait(self) -> int:
        if self._status is None:
            process = self._process
            self._status = process.wait() if process else os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        return self._status

    def _last_words(self) -> str:
        """What the C library says as it aborts: `free(): invalid pointer`."""
        if self._status not in (-signal.SIGABRT, 1):
            return ""
        self._log.seek(max(self._log.seek(0, os.SEEK_END) - (1 << 16), 0))
        lines = [line.strip() for line in self._log.read().decode(errors="replace").splitlines()]
        telling = [
            line for line in lines if line and not line.startswith(("frame #", "Exception raised from", "<omitting"))
        ]
        return f" ({telling[-1][:160]})" if telling else ""

    def close(self) -> None:
        if self._status is None:
            os.kill(self.pid, signal.SIGKILL)
            self._wait()
        self.connection.close()
        self._files.close()


def call_in_child(start: Engine | Recipe, work: Callable[..., Any], *args: Any, room: int = 0) -> Any:
    """The result of the work, or the Crash that ended it."""
    with contextlib.closing(Child(start, work, *args, room=room)) as child:
        kind, content = child.receive()
    return content[1] if kind == "died" else content


class Server:
    """A new Python that stays, and runs one piece of work after another."""

    def __init__(self, recipe: Recipe) -> None:
        self._child = Child(recipe, _serve_calls)

    def call(self, work: Callable[..., Any], *args: Any) -> Any:
        self._child.send((work, args))
        kind, content = self._child.receive()
        if kind == "died":
            self._child.close()
            raise content[1]
        return content

    def close(self) -> None:
        self._child.close()


def _serve_calls(watch: Watch) -> None:
    while watch.parent is not None:
        work, args = watch.parent.recv()
        watch.parent.send(("done", work(watch, *args)))


def _cause(status: int, limit: float) -> str:
    if status >= 0:
        return f"ends the process with exit code {status}"
    if -status in (signal.SIGPROF, signal.SIGALRM):
        return f"does not return within {limit:.0f} s"
    if -status == signal.SIGKILL:
        return "is killed by the system, most likely for using too much memory"
    return f"crashes with {signal.Signals(-status).name}"


def _spawned(connection: int, shared: int) -> None:
    def set_up() -> tuple[Watch, Callable[..., Any], tuple[Any, ...], int]:
        parent = Connection(connection)
        recipe, task = parent.recv_bytes(), parent.recv_bytes()
        watch = Watch(pickle.loads(recipe)(), parent, mmap.mmap(shared, _SLOT.size))
        work, args, room = pickle.loads(task)
        return watch, work, args, room

    _serve(set_up, 2)


def _serve(set_up: Callable[[], tuple[Watch, Callable[..., Any], tuple[Any, ...], int]], log: int) -> NoReturn:
    """The whole life of a child. It never returns into the code that forked it, nor runs that code's exit handlers."""
    try:
        gc.freeze()  # a collection would touch, and so copy, all of the parent's objects
        _detach(log)
        watch, work, args, room = set_up()
        _limit_memory(room)
        access = watch.engine.tensor_access()
        access.enter_child()
        with quietly():
            result = access.with_python_warnings(lambda: work(watch, *args))
        if watch.parent is not None:
            watch.parent.send(("done", result))
    except BaseException:
        os.write(2, traceback.format_exc().encode(errors="replace"))
    finally:
        os._exit(1)


def _detach(log: int) -> None:
    import resource

    nothing = os.open(os.devnull, os.O_RDWR)
    for number, stream in enumerate((nothing, nothing, log)):
        os.dup2(stream, number)
    sys.stdin, sys.stdout, sys.stderr = (open(os.devnull, mode, encoding="utf-8") for mode in "rww")  # noqa: SIM115
    sys.settrace(None)
    sys.breakpointhook = lambda *args, **kwargs: None
    faulthandler.disable()
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends its children
    for number in (signal.SIGALRM, signal.SIGPROF, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def _limit_memory(room: int) -> None:
    """An allocation beyond the limit fails with an exception, before the system kills some process for it."""
    import resource

    with contextlib.suppress(OSError, ValueError), open("/proc/self/statm", encoding="ascii") as file:
        page = os.sysconf("SC_PAGE_SIZE")
        allowance = min(os.sysconf("SC_PHYS_PAGES") * page // 4, _MOST_MEMORY) + room
        limit = int(file.read().split()[5]) * page + allowance
        resource.setrlimit(resource.RLIMIT_DATA, (limit, resource.getrlimit(resource.RLIMIT_DATA)[1]))


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Kernels run hundreds of times, so what they print and warn of is dropped."""
    with open(os.devnull, "w", encoding="utf-8") as nowhere, warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        with contextlib.redirect_stdout(nowhere), contextlib.redirect_stderr(nowhere):
            yield
