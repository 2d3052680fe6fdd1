"""Running a user's Python program in this process, as `python PROGRAM.py` would."""

from __future__ import annotations

import builtins
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import SourceFileLoader
from types import ModuleType, TracebackType

from opshell.cli import INTERRUPTED, exit_code_of
from opshell.core.errors import UsageError
from opshell.core.frames import PACKAGE_FOLDER
from opshell.render.line_ends import finish_line, watching_line_ends


class Program:
    """Making one reads the file, so that a wrong name is reported before PyTorch is imported."""

    def __init__(self, command_line: Sequence[str]) -> None:
        self.argv = list(command_line[1:] if command_line[0] == "--" else command_line)
        if not self.argv:
            raise UsageError("a PROGRAM.py must follow --")
        self.name = self.argv[0]
        self._path = os.path.abspath(self.name)
        if self.name.endswith(".ops"):
            raise UsageError(f"{self.name} is no Python program", hint=f"did you mean `opshell run {self.name}`?")
        try:
            with open(self._path, "rb") as file:
                self._source = file.read()
        except OSError as error:
            raise UsageError(f"cannot read {self.name}: {error.strerror}") from None
        if b"\0" in self._source:
            raise UsageError(f"cannot read {self.name}: it is a binary file, or not saved as UTF-8")

    def run(self) -> int:
        """Gives the exit code. An exception is printed as Python prints it."""
        process = os.getpid()
        with watching_line_ends(), self._as_main() as namespace:
            status = self._execute(namespace)
            try:
                threading._shutdown()  # type: ignore[attr-defined]  # wait for its threads, as Python does at exit
            except KeyboardInterrupt:
                status = INTERRUPTED
        if os.getpid() != process:
            raise SystemExit(status)  # the program has forked, and the report is its parent's
        if _is_usable(sys.stdout):
            finish_line()
        return status

    def _execute(self, namespace: dict[str, object]) -> int:
        try:
            exec(compile(self._source, self._path, "exec", dont_inherit=True), namespace)
        except SystemExit as stop:
            return exit_code_of(stop)
        except BaseException as error:
            _drop_own_frames(error)
            sys.excepthook(type(error), error, error.__traceback__)
            return INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1
        return 0

    @contextmanager
    def _as_main(self) -> Iterator[dict[str, object]]:
        """The module stays `__main__` afterwards, for the program's `atexit` handlers and daemon threads."""
        main = sys.modules["__main__"] = ModuleType("__main__")
        loader = SourceFileLoader("__main__", self._path)
        vars(main).update(__file__=self._path, __loader__=loader, __cached__=None, __builtins__=builtins)
        vars(main)["__annotations__"] = {}
        sys.argv = self.argv
        folder = os.path.dirname(os.path.realpath(self._path))
        if not sys.flags.safe_path:
            sys.path[0] = folder
        streams = sys.stdout, sys.stderr
        try:
            yield vars(main)
        finally:
            _flush_and_restore(*streams)
            if folder in sys.path:  # a json.py beside the program must not be taken for the one that the report needs
                sys.path.remove(folder)
                sys.path.append(folder)


# What the program put in the place of a stream. Dropping a wrapper would close the real stream under it.
_replaced_streams: list[object] = []


def _flush_and_restore(stdout: object, stderr: object) -> None:
    for name, original in (("stdout", stdout), ("stderr", stderr)):
        stream = getattr(sys, name)
        if stream is not original:
            _replaced_streams.append(stream)
            if hasattr(stream, "flush") and not getattr(stream, "closed", False):
                stream.flush()
            if _is_usable(original):
                setattr(sys, name, original)


def _is_usable(stream: object) -> bool:
    try:
        return not getattr(stream, "closed", False)
    except ValueError:  # the program has detached its buffer
        return False


def _drop_own_frames(error: BaseException) -> None:
    seen: set[int] = set()
    pending: list[BaseException | None] = [error]
    while pending:
        current = pending.pop()
        if current is not None and id(current) not in seen:
            seen.add(id(current))
            current.__traceback__ = _without_own_frames(current.__traceback__)
            pending += (current.__cause__, current.__context__)


def _without_own_frames(traceback: TracebackType | None) -> TracebackType | None:
    entries = []
    while traceback is not None:
        if not traceback.tb_frame.f_code.co_filename.startswith(PACKAGE_FOLDER):
            entries.append(traceback)
        traceback = traceback.tb_next
    for entry in reversed(entries):
        traceback = TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return traceback
