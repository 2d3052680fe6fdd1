"""The state of a session, which commands read and change."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from types import ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any, Protocol, cast

from opshell.core.errors import CommandError, UnsupportedError
from opshell.shell.workspace import lookup, snippets
from opshell.shell.workspace.undo import UndoLog
from opshell.shell.workspace.user_files import UserFiles

if TYPE_CHECKING:
    from opshell.core.output import Output
    from opshell.core.records import Origin, Source
    from opshell.core.views import TraceView
    from opshell.engines.protocol import Backend, Engine, Kernel, Undo
    from opshell.shell.commands.load_yaml import Loaded
    from opshell.shell.workspace.debugger import Debugger
    from opshell.shell.workspace.engine_names import EngineNames
    from opshell.shell.workspace.history import HistoryEntry, LoadedScript
    from opshell.shell.workspace.loads import Load
    from opshell.tools.session_records import PastStatement


class Host(Protocol):
    """The session around a workspace: plugins are handed it, and it knows the language."""

    def run_file(self, path: str) -> None: ...

    def interact(self, text: str) -> bool:
        """Run what somebody typed, also in the middle of a statement. An error is reported rather than raised."""


class Restart(BaseException):
    """Raised by `restart`, for the face that owns the process."""

    def __init__(self, *, torch: bool) -> None:
        self.torch = torch
        self.argv = sys.argv
        self.script: tuple[str | None, str, str] | None = None  # the file, folder and text of what is still to run


class Workspace:
    def __init__(self, engine: Engine, output: Output, host: Host) -> None:
        self.engine = engine
        self.catalogue = engine.catalogue
        self.output = output
        self.host = host
        self.module = ModuleType("__main__")
        self.namespace: dict[str, Any] = vars(self.module)
        self.engine_names = engine.names()  # the user may rebind those in the namespace
        self.namespace.update(self.engine_names)
        self.names = cast("EngineNames", SimpleNamespace(**self.engine_names))
        self.files = UserFiles(self.namespace, self.names.Library)
        self.is_on_pytorch = engine.name == "pytorch"
        self.owns_process = False  # whether the command line runs this session, and so can handle `Restart`
        self.is_paused = False  # a statement waits while somebody types, as at a breakpoint
        self.knows_of_embedded = False  # the user has been told that PyTorch's calls are not seen here
        self.debugger: Debugger | None = None
        self.previous_folder = ""  # for `cd -`
        self.changes = UndoLog()
        self.past_statements: list[PastStatement] = []  # failed ones too
        self.loads: dict[str, list[Load]] = {}  # by what was loaded, oldest first
        self.running_loads: list[Load] = []
        self.saved_registrations: set[tuple[str, str, Source]] = set()  # the typed ones that `save` last wrote
        self.saved_statements = 0  # how many entries of the history it wrote
        self.history: list[HistoryEntry] = []
        self.backend: Backend | None = None
        self.loaded_yaml: dict[str, Loaded] = {}  # by the backend's key
        self.loaded_scripts: list[LoadedScript] = []  # undone ones too, since the history still loads them
        self.origin: Origin = "user"
        self.plugins: tuple[str, ...] = ()  # the names and files of the loaded ones
        self.plugin_texts: dict[str, str] = {}  # by absolute path, each of those files as it was loaded
        self.running_files: list[str] = []  # scripts and plugins, the innermost last
        self.traces: list[TraceView] = []
        self.last_check: object | None = None
        self.last_verify: object | None = None
        self.last_error: BaseException | None = None  # what the last statement that failed raised
        # Each gives a context manager that is entered around every top-level statement. It is told the command.
        self.around_statement: list[Callable[[str | None], AbstractContextManager[object]]] = []
        self.temporary_names: frozenset[str] = frozenset()  # see `binding_temporarily`
        self.inputs: dict[str, dict[int, str]] = {}  # by script or input, and by line, the statements that ran
        self.last_op = ""  # the op that a command named last
        # By op, each key and kernel that a command attached. The engine knows which of them are left.
        self.kernels: dict[str, list[tuple[str, Kernel]]] = {}
        self.before_arrays: dict[str, Callable[[], None]] = {}  # by backend key; see `Session.before_arrays`
        self.bound_names: dict[str, tuple[str, object]] = {}  # a bare name's `ns::name`, and what it was bound to
        self.typed: dict[object, str] = {}  # the expression behind each kernel that was given as one

    def notice(self, text: str) -> None:
        # A plugin's `define` and `impl` steps would only be noise to its user.
        if self.origin != "plugin":
            self.output.notice(text)

    def warn(self, text: str, hint: str = "") -> None:
        self.output.warning(text, hint)

    def on_undo(self, undo: Undo) -> None:
        self.changes.add(undo)

    def count_as_change(self) -> None:
        """For a command with nothing to do, so that `undo` takes back its line, and not the one before it."""
        self.on_undo(lambda: None)

    def assign(self, attribute: str, value: object) -> None:
        """Set an attribute so that `undo` sets it back."""
        previous = getattr(self, attribute)
        self.on_undo(lambda: setattr(self, attribute, previous))
        setattr(self, attribute, value)

    def use_backend(self, name: str) -> Backend:
        backend, undo = self.engine.add_backend(name.lower())  # PyTorch's device names are in lower case
        self.on_undo(undo)
        self.assign("backend", backend)
        return backend

    def require_backend(self) -> Backend:
        if self.backend is None:
            raise CommandError("there is no current backend", hint="choose one with `backend NAME`")
        return self.backend

    def require_engine(self, name: str, what: str) -> None:
        if self.engine.name != name:
            needed = "the embedded engine: start opshell without --torch" if name == "embedded" else "--torch"
            hint = (
                "`restart --torch` replays the session on PyTorch" if self.owns_process and name != "embedded" else ""
            )
            raise UnsupportedError(f"{what} needs {needed}", hint=hint)

    def find_op(self, text: str) -> str:
        self.last_op = lookup.find_op(self, text)
        return self.last_op

    def find_key(self, text: str) -> str:
        return lookup.find_key(self.engine, text)

    def find_backend(self, text: str) -> Backend:
        return lookup.find_backend(self.engine, text)

    def input_path(self, text: str) -> str:
        """A file beside the running script, or failing that, in the working directory."""
        path = os.path.expanduser(text)
        if not self.running_files:
            return path
        folder, as_typed = self.files.script_folders[-1], os.path.dirname(self.running_files[-1])
        beside = os.path.join(as_typed if os.path.abspath(as_typed) == folder else folder, path)  # it may have done cd
        return path if os.path.exists(path) and not os.path.exists(beside) else beside

    @contextmanager
    def running_file(self, path: str, folder: str = "") -> Iterator[None]:
        self.files.script_folders.append(folder or os.path.dirname(os.path.abspath(path)))
        self.running_files.append(path)
        try:
            yield
        finally:
            self.running_files.pop()
            self.files.script_folders.pop()

    @contextmanager
    def binding_temporarily(self, names: Mapping[str, object]) -> Iterator[None]:
        """Bind names for a while, as a breakpoint does. A statement that reads one of them is not saved."""
        hidden = {name: self.namespace[name] for name in names if name in self.namespace}
        outer, self.temporary_names = self.temporary_names, self.temporary_names.union(names)
        self.namespace.update(names)
        try:
            yield
        finally:
            self.temporary_names = outer
            for name in names:
                self.namespace.pop(name, None)
            self.namespace.update(hidden)

    def prepare(self, snippet: snippets.Snippet) -> Callable[[], Any]:
        return snippets.prepare(snippet, self.namespace)

    def evaluate(self, snippet: snippets.Snippet) -> Any:
        return self.prepare(snippet)()

    def keep_result(self, value: object) -> None:
        if value is not None:
            self.namespace["_"] = value
