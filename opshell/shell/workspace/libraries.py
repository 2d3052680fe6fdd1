"""Which file made or used each `Library`, so that a file's registrations can be removed before a reload."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

from opshell.shell.workspace.patching import calling_first


class _Use:
    def __init__(self, maker: str) -> None:
        self.maker = maker
        self.files = {maker}  # those that registered through it
        self.defines = False  # it owns a namespace or defines an op, so a second of its kind would be refused


class Libraries:
    """The libraries of a session, held by weak references. Files are named by their `co_filename`."""

    def __init__(self, library_type: type) -> None:
        self._type = library_type
        self._uses: WeakKeyDictionary[Any, _Use] = WeakKeyDictionary()

    @contextmanager
    def watching(self) -> Iterator[None]:
        with (
            calling_first(self._type, "__init__", self._made),
            calling_first(self._type, "define", self._defined),
            calling_first(self._type, "impl", self._used),
        ):
            yield

    def adopt(self, file: str, values: Collection[object]) -> None:
        """Count the libraries among a module's values as its own, if they were made before anybody watched."""
        for value in values:
            if isinstance(value, self._type):
                self._uses.setdefault(value, _Use(file))

    def sharing_with(self, file: str) -> set[str]:
        """The files that register through a Library that this one uses too."""
        return {other for use in self._uses.values() if file in use.files for other in use.files}

    def destroy(self, files: Collection[str], *, only_defining: bool = False) -> bool:
        """Destroy the libraries that these files made, the newest first. Says whether there were any."""
        found = [
            library for library, use in self._uses.items() if use.maker in files and (use.defines or not only_defining)
        ]
        self._destroy_all(found)
        return bool(found)

    @contextmanager
    def destroying_on_undo(self, on_undo: Callable[[Callable[[], None]], None]) -> Iterator[None]:
        """Let `undo` destroy the libraries that the block makes. One that lives on would keep its namespace taken."""
        before, made = list(self._uses), list[Any]()
        on_undo(lambda: self._destroy_all(made))
        try:
            yield
        finally:
            made += [library for library in self._uses if library not in before]

    def _destroy_all(self, libraries: list[Any]) -> None:
        for library in reversed(libraries):
            self._uses.pop(library, None)
            # PyTorch's has no `m` once it is destroyed. Both engines set `kind` only after accepting the arguments.
            if getattr(library, "m", True) is not None and hasattr(library, "kind"):
                library._destroy()

    def _made(self, library: object, /, ns: str = "", kind: str = "", *_: object, **__: object) -> None:
        self._uses[library] = _Use(_running_file())
        self._uses[library].defines = kind == "DEF"

    def _defined(self, library: object, /, *_: object, **__: object) -> None:
        self._used(library)
        if library in self._uses:
            self._uses[library].defines = True

    def _used(self, library: object, /, *_: object, **__: object) -> None:
        if library in self._uses:
            self._uses[library].files.add(_running_file())


def _running_file() -> str:
    """The module, script, input or plugin that is being run, however many helpers it has called."""
    frame: FrameType = sys._getframe()
    while frame.f_back is not None and frame.f_code.co_name not in ("<module>", "setup"):
        frame = frame.f_back
    return frame.f_code.co_filename
