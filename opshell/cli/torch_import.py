"""Waiting for a program to import PyTorch itself, since it may first set variables that PyTorch reads at import."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from importlib.machinery import ModuleSpec
from types import ModuleType

from opshell.core.errors import OpshellError


@contextmanager
def once_torch_is_imported(make_context: Callable[[], AbstractContextManager[object]]) -> Iterator[None]:
    """Enter a context on this thread as soon as PyTorch is there, which may be never."""
    with ExitStack() as stack:
        if "torch" in sys.modules or importlib.util.find_spec("torch") is None:
            stack.enter_context(make_context())  # without PyTorch, this says how to install it
            yield
            return
        watch = _Watch(lambda: stack.enter_context(make_context()))
        stack.callback(watch.stop)
        yield
        if watch.failure is not None:
            raise watch.failure


class _Watch:
    """An import finder that finds what the others would, and acts once that module has run."""

    def __init__(self, act: Callable[[], object]) -> None:
        self.failure: OpshellError | None = None
        self._act = act
        self._waiting = True
        self._importing = False
        self._start_thread = start_thread = threading.Thread.start

        def import_and_start(thread: threading.Thread) -> None:
            if self._import_now():
                threading.Thread.start(thread)  # which is the tracer's by now
            else:
                start_thread(thread)

        self._import_and_start = threading.Thread.start = import_and_start  # type: ignore[method-assign,assignment]
        sys.meta_path.insert(0, self)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=self._import_now)

    def stop(self) -> None:
        self._waiting = False
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        if threading.Thread.start is self._import_and_start:
            threading.Thread.start = self._start_thread  # type: ignore[method-assign]

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != "torch":
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, None) for finder in others)), None)
        if spec is None or spec.loader is None:
            return spec
        loader, execute = spec.loader, spec.loader.exec_module

        def execute_and_act(module: ModuleType) -> None:
            del vars(loader)["exec_module"]
            self._importing = True
            try:
                execute(module)
            finally:
                self._importing = False
            if self._waiting:
                self._go()

        vars(loader)["exec_module"] = execute_and_act
        return spec

    def _import_now(self) -> bool:
        """A trace must be running when a thread or a child process starts, to follow the one and to note the other."""
        if not self._waiting or self._importing:
            return False
        importlib.import_module("torch")
        return True

    def _go(self) -> None:
        self.stop()
        try:
            self._act()
        except OpshellError as error:
            self.failure = error
            raise SystemExit(error.exit_code) from None  # it is not the program's error, to catch or to print
