"""The user's files that the session has run, each as it was then, so that `reload` can tell which were edited."""

from __future__ import annotations

import os
import sys
import tokenize
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

from opshell.core.errors import OpshellError
from opshell.core.files import read_text
from opshell.shell.workspace.libraries import Libraries
from opshell.shell.workspace.shared_libraries import SharedLibraries
from opshell.shell.workspace.user_imports import UserImports, is_reserved, is_users_file


class UserFile(NamedTuple):
    # A script or a plugin was loaded. A program was given to `opshell run`, or to `Session.run_file`.
    kind: Literal["module", "script", "plugin", "program"]
    name: str  # the path as its code objects have it
    text: str | None  # None if it has to run again whatever it holds
    module: str = ""


class UserFiles:
    def __init__(self, namespace: dict[str, Any], library_type: type) -> None:
        self.by_path: dict[str, UserFile] = {}  # by real path, the modules in the order in which their imports began
        self.saved: dict[str, str] = {}  # by real path, what `save` last wrote there, which is no edit
        self._times: dict[str, float] = {}  # by real path, when it had last been changed as `newly_edited` looked
        self.script_folders: list[str] = []  # of the running scripts and plugins, the innermost last
        self.imports = UserImports(namespace, self.script_folders)
        self.libraries = Libraries(library_type)
        self.shared_libraries = SharedLibraries()

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Around a top-level statement."""
        sys.meta_path.insert(0, self.imports)
        try:
            with self.libraries.watching(), self.shared_libraries.watching():
                yield
        finally:
            if self.imports in sys.meta_path:
                sys.meta_path.remove(self.imports)

    def note_imports(self) -> None:
        """Keep the text of each of the user's modules that was imported since the last call."""
        requested, self.imports.requested = self.imports.requested, []
        for name in requested:
            if not is_reserved(name) and (file := python_file_of(name)) and is_users_file(file):
                self.by_path.setdefault(os.path.realpath(file), UserFile("module", file, module_text(file), name))

    def note_failure(self, error: BaseException) -> None:
        """A module that failed half-way is imported afresh next time, so what it has registered must go."""
        traceback = error.__traceback__
        while traceback is not None:
            frame, traceback = traceback.tb_frame, traceback.tb_next
            if frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__", "__main__") not in sys.modules:
                self.libraries.destroy({frame.f_code.co_filename})

    def modules(self) -> dict[str, UserFile]:
        """Those that are still imported, by real path."""
        return {path: file for path, file in self.by_path.items() if file.module in sys.modules}

    def edited(self, among: Collection[str] | None = None) -> list[str]:
        """The real paths of the files that no longer hold what the session ran. A deleted one is not among them."""
        found = []
        for path, file in self.by_path.items():
            if (among is None or path in among) and (not file.module or file.module in sys.modules):
                text = module_text(path) if file.module else script_text(path)
                if text is not None and text not in (file.text, self.saved.get(path)):
                    found.append(path)
        return found

    def newly_edited(self) -> list[str]:
        """Those that were saved since this was last asked. A file is read only if its time has changed."""
        before = self._times
        self._times = {path: os.path.getmtime(path) for path in self.by_path if os.path.isfile(path)}
        return self.edited([path for path, time in self._times.items() if before.get(path) != time])


def python_file_of(module: str) -> str:
    """Empty for a module that is not imported, or is compiled."""
    file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
    return file if isinstance(file, str) and file.endswith(".py") else ""


def module_text(path: str) -> str | None:
    try:
        with tokenize.open(path) as file:
            return file.read()
    except (OSError, SyntaxError, ValueError):
        return None


def script_text(path: str) -> str | None:
    try:
        return read_text(path).text
    except OpshellError:
        return None


def shown_path(path: str) -> str:
    """Relative if it lies in the working directory."""
    folder = os.path.join(os.path.realpath("."), "") if os.path.exists(".") else ""
    return path.removeprefix(folder)
