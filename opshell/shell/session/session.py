"""A dispatcher, a namespace, and the language that acts on them."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from opshell.core.catalogue import bundled, load_catalogue
from opshell.core.errors import CommandError, OpTypeError, Place
from opshell.core.files import read_text
from opshell.core.frames import outside_caller
from opshell.core.wording import count
from opshell.render.line_ends import watching_line_ends
from opshell.shell.session import statements, torch_advice
from opshell.shell.session.bookkeeping import recording, watching_files
from opshell.shell.session.splitter import Statement, each_statement, normalize, pasted_output
from opshell.shell.workspace.history import HistoryEntry, quoted
from opshell.shell.workspace.snippets import remember_source
from opshell.shell.workspace.state import Restart, Workspace
from opshell.shell.workspace.user_files import UserFile

if TYPE_CHECKING:
    from opshell.core.output import Output
    from opshell.engines.protocol import Engine
    from opshell.shell.session.recovery import Journal

# Python keeps source text by file name for the whole process, so sessions must not reuse each other's names.
_inputs_so_far = 0

Executor = Callable[[Workspace, Statement, str], tuple[Any, HistoryEntry]]


def next_input_number() -> int:
    return _inputs_so_far + 1


def continue_input_numbers(number: int) -> None:
    """Let the next input have this number, as in the process before a `restart`."""
    global _inputs_so_far
    _inputs_so_far = number - 1


def _take_input_number() -> int:
    global _inputs_so_far
    _inputs_so_far += 1
    return _inputs_so_far


class Session:
    """A live dispatcher: opshell's own, or with `torch=True` the installed PyTorch's."""

    def __init__(
        self,
        *,
        torch: bool = False,
        native_functions: str | os.PathLike[str] | None = None,
        output: Output | None = None,
        engine: Engine | None = None,
    ) -> None:
        if output is None:
            from opshell.render.streams import Streams

            output = Streams()
        self.workspace = Workspace(engine or _start_engine(torch, native_functions), output, self)
        self.torch = self.workspace.is_on_pytorch
        self.names = SimpleNamespace(**self.workspace.engine_names)  # the user may rebind those in the namespace
        self._journal: Journal | None = None
        self._depth = 0  # how many statements are running, one inside the other
        self._execute: Executor = statements.execute
        self._closed = False

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Take back all that the session registered, by command or through `Library`. It runs nothing afterwards."""
        from opshell.shell.workspace.closing import take_everything_back

        if self._closed:
            return
        self._closed = True
        if self._journal is not None:
            self._journal.close()
        take_everything_back(self.workspace)
        self.workspace.engine.close()

    @property
    def namespace(self) -> dict[str, Any]:
        return self.workspace.namespace

    @property
    def output(self) -> Output:
        return self.workspace.output

    @output.setter
    def output(self, output: Output) -> None:
        self.workspace.output = output

    @property
    def journal(self) -> Journal | None:
        """Where statements are noted, so that a crash does not lose them."""
        return self._journal

    @journal.setter
    def journal(self, journal: Journal | None) -> None:
        self._journal = journal
        if journal is not None:
            journal.open(self.workspace.engine.name, self.workspace.history, self.workspace.warn)

    def run(self, text: str, name: str | None = None) -> Any:
        """Run a script up to its first error, which is raised. Gives the last statement's value or record."""
        if not isinstance(text, str):
            raise OpTypeError(f"run takes a script's text, not {type(text).__name__}", hint="run_file takes a path")
        workspace = self.workspace
        file = name or f"<input {_take_input_number()}>"
        script = normalize(text)
        workspace.inputs[file] = statements_by_line = {}
        remember_source(file, script)
        if skipped := pasted_output(text):
            self.output.notice(f"left out {count(skipped, 'pasted line')} of old output")
        result = None
        for statement in each_statement(text, self.namespace):
            statements_by_line[statement.line] = statement.text
            try:
                with self._running(statement, file) as remember:
                    result, entry = self._execute(workspace, statement, file)
                    remember(entry._replace(place=Place(file, statement.line)))
            except Restart as request:
                done = statement.line + statement.text.count("\n")
                rest = "\n" * done + "\n".join(script.split("\n")[done:])  # its lines keep their numbers
                folder = workspace.files.script_folders[-1] if workspace.running_files else ""
                request.script = (name, folder, rest) if rest.strip() else None
                raise
        return result

    def run_file(self, path: str | os.PathLike[str], args: Sequence[str] | None = None) -> None:
        """Run an .ops script, or a .py file as plain Python. With `args` it is the main program, and has sys.argv."""
        path = os.fspath(path)
        text = read_text(path).text
        if not self.workspace.running_loads:
            self.workspace.files.by_path[os.path.realpath(path)] = UserFile("program", path, text)
        with self.workspace.running_file(path), self._as_main_program(path, args):
            if path.lower().endswith(".py"):
                self._run_python(text, path)
            else:
                self.run(text, path)

    @contextmanager
    def executing_with(self, execute: Executor) -> Iterator[None]:
        """Let another function run each statement, as a replay does."""
        usual, self._execute = self._execute, execute
        try:
            yield
        finally:
            self._execute = usual

    def interact(self, text: str, name: str | None = None) -> bool:
        """Run what somebody typed. An error is reported rather than raised; says whether all went well.

        In the middle of a statement, as at a breakpoint, it is a statement of its own: it lasts even if the other one
        fails, `undo` takes it back, and `save` keeps it. Only in a plugin's `setup` is it a part of the load.
        """
        is_pause = self._depth and (self.workspace.origin != "plugin" or self.workspace.temporary_names)
        with self.reporting_errors():
            with self._pausing() if is_pause else nullcontext():
                self.run(text, name)
            return True
        return False

    @contextmanager
    def reporting_errors(self) -> Iterator[None]:
        """Show what the block raises. Only `restart` and an `exit()` that was typed get through."""
        try:
            yield
        except Restart:
            raise
        except BaseException as error:
            from opshell.shell.session.reports import is_interruption, is_typed_exit, report

            if is_typed_exit(error):
                raise
            if is_interruption(error):
                self.output.notice("interrupted")
            else:
                self.output.error(report(error))

    def show(self, record: object, *, json: bool = False) -> None:
        self.output.record(record, json=json)

    def load(self, what: str | os.PathLike[str]) -> None:
        """Load a plugin by name, or a module, or a .py, .so, .ops or .yaml file."""
        self.run(f"load {quoted(os.fspath(what))}")

    def impl(self, op: str, key: str, kernel: Callable[..., Any] | str, *, tensors: bool = False) -> None:
        """Attach a callable, or "fallthrough", as the `impl` command does."""
        from opshell.shell.workspace import registering

        workspace, place = self.workspace, _caller()
        with self._changing(f"impl {op} {key}"):
            source = registering.source_of(workspace, _kernel_function(kernel), place)
            keys = [workspace.find_key(name.strip()) for name in key.split(",")]
            registering.implement(workspace, workspace.find_op(str(op)), keys, source, tensors=tensors)

    def fallback(self, key: str, kernel: Callable[..., Any] | str) -> None:
        """Attach a callable `(op, *args, **kwargs)`, "cpu" or "fallthrough", as the `fallback` command does."""
        from opshell.shell.workspace import registering

        workspace, place = self.workspace, _caller()
        with self._changing(f"fallback {key}"):
            if isinstance(kernel, str) and kernel == "cpu":
                registering.set_cpu_fallback(workspace, workspace.find_key(key), place)
            else:
                source = registering.source_of(workspace, _kernel_function(kernel), place)
                registering.set_fallback(workspace, workspace.find_key(key), source)

    def cpu_fallback(self, op: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Run an op of another device on the CPU, for fallbacks that do more than that."""
        return self.workspace.engine.cpu_fallback(op, *args, **kwargs)

    def before_arrays(self, device: str, function: Callable[[], None]) -> None:
        """Call the function whenever a kernel is about to get this device's memory as arrays."""
        workspace = self.workspace
        with self._changing(f"before_arrays {device}"):
            workspace.assign("before_arrays", workspace.before_arrays | {workspace.find_key(device): function})

    def notice(self, text: str) -> None:
        """Tell the user something that is no result: on standard error, or wherever the session's notices go."""
        self.output.notice(text)

    def on_undo(self, function: Callable[[], None]) -> None:
        """Call the function when the change that is being made, such as a plugin's load, is undone or rolled back."""
        self.workspace.on_undo(function)

    def _run_python(self, text: str, path: str) -> None:
        self.workspace.inputs[path] = {}
        remember_source(path, text.replace("\r\n", "\n"))
        absolute = os.path.abspath(path)
        statement = f"exec(compile(open({absolute!r}, 'rb').read(), {absolute!r}, 'exec'))"
        self.namespace["__file__"] = absolute
        with self._running(Statement(statement, 1), path) as remember:
            try:
                exec(compile(text, path, "exec", dont_inherit=True), self.namespace)
            except SystemExit as stop:
                if not stop.code:  # it succeeded, as in `sys.exit(main())`
                    remember(HistoryEntry(f"with __import__('contextlib').suppress(SystemExit): {statement}"))
                raise
            remember(HistoryEntry(statement))
        torch_advice.mention_once(self.workspace, text)

    @contextmanager
    def _running(self, statement: Statement, file: str) -> Iterator[Callable[[HistoryEntry], None]]:
        """Around each statement. Its entry for the history goes to the function that this gives."""
        self._require_open()
        entries: list[HistoryEntry] = []
        with ExitStack() as stack:
            # What runs inside another statement runs again with it.
            if not self._depth:
                stack.enter_context(recording(self.workspace, self._journal, statement, file, entries))
            if not self._depth and not self.workspace.is_paused:
                stack.enter_context(watching_files(self.workspace, statement))
                for wrapper in self.workspace.around_statement[:]:
                    stack.enter_context(wrapper(statement.command))
            show_warning, warnings.showwarning = warnings.showwarning, self._show_warning
            self._depth += 1
            try:
                with watching_line_ends():
                    yield entries.append
            except Exception as error:
                self._keep_error(error)
                raise
            finally:
                self._depth -= 1
                warnings.showwarning = show_warning

    @contextmanager
    def _pausing(self) -> Iterator[None]:
        workspace = self.workspace
        paused = self._depth, workspace.is_paused, workspace.origin, workspace.running_files, workspace.running_loads
        self._depth, workspace.is_paused, workspace.origin = 0, True, "user"
        workspace.running_files, workspace.running_loads = [], []
        try:
            with workspace.changes.outside_transactions():
                yield
        finally:
            self._depth, workspace.is_paused, workspace.origin = paused[:3]
            workspace.running_files, workspace.running_loads = paused[3:]

    def _require_open(self) -> None:
        if self._closed:
            raise CommandError("this session is closed")

    def _keep_error(self, error: Exception) -> None:
        """For `debug` and `pdb.pm()`. A mistyped statement does not take the place of the error before it."""
        if not isinstance(error, CommandError | SyntaxError) or error.__cause__ is not None:
            self.workspace.last_error = sys.last_value = error
            sys.last_type, sys.last_traceback = type(error), error.__traceback__
            vars(sys)["last_exc"] = error  # what pdb reads from Python 3.12 on

    @contextmanager
    def _changing(self, title: str) -> Iterator[None]:
        self._require_open()
        with self.workspace.changes.transaction(title):
            yield
        if not self._depth:
            self.workspace.history.append(HistoryEntry(f"{title} (made from Python)", replayed=False, lost=True))

    def _show_warning(self, message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
        text = " ".join(str(message).split()).partition(" (Triggered internally at")[0]
        self.workspace.warn(text if issubclass(category, UserWarning) else f"{category.__name__}: {text}")

    @contextmanager
    def _as_main_program(self, path: str, args: Sequence[str] | None) -> Iterator[None]:
        if args is None:
            yield
            return
        saved = sys.argv, sys.modules["__main__"]
        sys.argv, sys.modules["__main__"] = [path, *args], self.workspace.module
        # A script's neighbours can be imported. Only plain Python lets them hide installed modules.
        sys.path.insert(0 if path.lower().endswith(".py") else len(sys.path), os.path.dirname(os.path.abspath(path)))
        try:
            yield
        finally:
            sys.argv, sys.modules["__main__"] = saved


def _start_engine(torch: bool, native_functions: str | os.PathLike[str] | None) -> Engine:
    # The embedded engine's own kernels are written for the bundled catalogue.
    catalogue = load_catalogue(native_functions) if torch or native_functions is not None else bundled()
    if torch:
        from opshell.engines.pytorch import PyTorchEngine

        return PyTorchEngine(catalogue)
    from opshell.engines.embedded.engine import EmbeddedEngine

    return EmbeddedEngine(catalogue)


def _caller() -> Place:
    return Place(*outside_caller() or ("", 0))


def _kernel_function(kernel: Callable[..., Any] | str) -> Callable[..., Any] | None:
    if callable(kernel):
        return kernel
    if kernel != "fallthrough":
        raise CommandError(f'a kernel is a callable or "fallthrough", not {kernel!r}')
    return None
