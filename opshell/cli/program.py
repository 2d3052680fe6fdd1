"""Running a user's Python program in this process, as `python` would."""

from __future__ import annotations

import atexit
import builtins
import gc
import os
import runpy
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import PathFinder, SourceFileLoader
from importlib.util import find_spec
from types import ModuleType, TracebackType

from opshell.cli import INTERRUPTED, exit_code_of
from opshell.core.errors import UsageError
from opshell.core.frames import PACKAGE_FOLDER
from opshell.render.line_ends import finish_line, watching_line_ends


class Program:
    """A file, a package's folder or `-m MODULE`, with its arguments.

    Making one looks for the code, so that a wrong name is reported before PyTorch is imported.
    """

    def __init__(self, command_line: Sequence[str]) -> None:
        words = list(command_line[1:] if command_line[0] == "--" else command_line)
        if words and words[0].startswith("-m") and words[0] != "-m":
            words[:1] = ["-m", words[0][2:]]
        if not words or words == ["-m"]:
            raise UsageError("-m needs MODULE" if words else "a PROGRAM must follow --")
        self._module = self._path = ""  # only one of them is set
        self._source = b""
        self.argv = words[1:] if words[0] == "-m" else words
        self.name = self.argv[0]
        if words[0] == "-m":
            self._folders = self._find_module()
        else:
            self._folders = self._find_package() if os.path.isdir(self.name) else self._read_file(self.name)

    def _find_module(self) -> list[str]:
        top = self.name.partition(".")[0]
        if not top or not (PathFinder.find_spec(top, [os.getcwd()]) or find_spec(top)):
            hint = "-m takes a module's name, and a file needs no -m" if self.name.endswith(".py") else ""
            raise UsageError(f"there is no module {self.name}", hint=hint)
        self._module = self.name
        return [os.getcwd()]

    def _find_package(self) -> list[str]:
        main = os.path.join(self.name, "__main__.py")
        if not os.path.isfile(main):
            raise UsageError(f"cannot run the folder {self.name}: it has no __main__.py")
        folders = self._read_file(main)
        parent, package = os.path.split(os.path.abspath(self.name))
        if package.isidentifier() and os.path.isfile(os.path.join(self.name, "__init__.py")):
            self._module, self._path = package, ""  # so that its relative imports work
            folders.insert(0, parent)
        return folders

    def _read_file(self, name: str) -> list[str]:
        self._path = os.path.abspath(name)
        if name.endswith(".ops"):
            raise UsageError(f"{name} is no Python program", hint=f"did you mean `opshell run {name}`?")
        try:
            with open(self._path, "rb") as file:
                self._source = file.read()
        except OSError as error:
            raise UsageError(f"cannot read {name}: {error.strerror}") from None
        if b"\0" in self._source:
            raise UsageError(f"cannot read {name}: it is a binary file, or not saved as UTF-8")
        return [os.path.dirname(os.path.realpath(self._path))]

    def run(self) -> int:
        """Gives the exit code. An exception is printed as Python prints it."""
        process = os.getpid()
        # Python does not finalize frozen objects, and so would not flush the files that they hold.
        atexit.register(gc.unfreeze)
        with watching_line_ends(), self._as_main() as namespace:
            status = self._execute(namespace)
            try:
                threading._shutdown()  # type: ignore[attr-defined]  # wait for its threads, as Python does at exit
            except KeyboardInterrupt:
                status = INTERRUPTED
            vars(threading)["_SHUTTING_DOWN"] = False  # or the report could not import `concurrent.futures`
        if os.getpid() != process:
            raise SystemExit(status)  # the program has forked, and the report is its parent's
        if _is_usable(sys.stdout):
            finish_line()
        return status

    def _execute(self, namespace: dict[str, object]) -> int:
        try:
            if self._module:
                runpy._run_module_as_main(self._module)  # type: ignore[attr-defined]  # what `python -m` calls
            else:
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
        vars(main).update(__builtins__=builtins, __annotations__={})
        if self._path:
            vars(main).update(__file__=self._path, __loader__=SourceFileLoader("__main__", self._path), __cached__=None)
        sys.argv = list(self.argv)
        folders = [] if getattr(sys.flags, "safe_path", False) else self._folders
        sys.path[:0] = folders
        streams = sys.stdout, sys.stderr
        try:
            yield vars(main)
        finally:
            _flush_and_restore(*streams)
            for folder in folders:  # a json.py beside the program must not be taken for the one that the report needs
                if folder in sys.path:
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
