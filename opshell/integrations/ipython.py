"""`%load_ext opshell`: the commands as magics, on the notebook's own PyTorch and with its own variables."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from IPython.core.magic import no_var_expand
from IPython.display import display

from opshell.api.process import process_engine
from opshell.api.results import Result
from opshell.core.errors import OpshellError
from opshell.core.views import TraceView
from opshell.render import plain
from opshell.render.streams import Streams
from opshell.shell.commands.registry import COMMANDS
from opshell.shell.session import Session
from opshell.shell.session.reports import report

_LINE_MAGICS = ("trace", "why", "table", "check", "verify")
_CELL = "__opshell_cell__"


class _NotebookOutput(Streams):
    def record(self, record: object, *, json: bool = False) -> None:
        if isinstance(record, TraceView) and not json:
            display(Result(record))
        else:
            super().record(record, json=json)


class Magics:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._session: Session | None = None  # made by the first `%%opshell`, whose ops and kernels last
        self._traces: list[TraceView] = []

    def command(self, name: str, line: str, cell: str | None = None) -> None:
        with self._errors_in_brief(), self._current_session() as session:
            if cell is None:
                session.run(f"%{name} {line}")
                return
            with session.workspace.binding_temporarily({_CELL: self._compiled(cell)}):
                session.run(f"%{name} {line} {_CELL}()")

    def script(self, line: str, cell: str) -> None:
        """Run the cell as an opshell script, on PyTorch if that is installed. Its ops and variables last."""
        with self._errors_in_brief():
            if self._session is None:
                self._session = self._attached(Session(torch=find_spec("torch") is not None, output=_NotebookOutput()))
                for name, value in vars(self._session.names).items():
                    self._shell.user_ns.setdefault(name, value)
                    self._shell.user_ns_hidden.setdefault(name, value)  # so that `%who` lists only the user's
            self._session.run(cell)

    def close(self) -> None:
        if self._session is not None:
            self._session.close()

    @contextmanager
    def _current_session(self) -> Iterator[Session]:
        if self._session is not None:
            yield self._session
            return
        with process_engine() as engine:
            yield self._attached(Session(torch=True, engine=engine, output=_NotebookOutput()))

    def _attached(self, session: Session) -> Session:
        session.workspace.namespace, session.workspace.traces = self._shell.user_ns, self._traces
        return session

    def _compiled(self, cell: str) -> Callable[[], object]:
        """The cell as a function that gives its last expression. Indenting it as a block would change its strings."""
        source = self._shell.transform_cell(cell)
        file = self._shell.compile.cache(source)
        tree = ast.parse(source, file)
        last = tree.body[-1] if tree.body else None
        value = last.value if isinstance(last, ast.Expr) and tree.body.pop() else ast.parse("None", mode="eval").body
        statements, expression = compile(tree, file, "exec"), compile(ast.Expression(value), file, "eval")
        namespace = self._shell.user_ns
        return lambda: exec(statements, namespace) or eval(expression, namespace)  # type: ignore[func-returns-value]

    @contextmanager
    def _errors_in_brief(self) -> Iterator[None]:
        """opshell's own errors fail the cell with their message. The user's keep their traceback, for `%debug`."""
        try:
            yield
        except OpshellError as error:
            lines = plain(report(error)).splitlines()
            vars(error)["_render_traceback_"] = lambda: lines
            raise


def load(shell: Any) -> None:
    magics = shell.meta.opshell = Magics(shell)
    for name in _LINE_MAGICS:
        command = COMMANDS[name]

        def magic(line: str, cell: str | None = None, name: str = name) -> None:
            magics.command(name, line, cell)

        magic.__doc__ = f"%{command.usage}\n\n{command.summary}. {command.details}"
        no_var_expand(magic)  # braces and dollars are the user's Python
        shell.register_magic_function(magic, "line_cell" if command.takes_block else "line", name)
    shell.register_magic_function(magics.script, "cell", "opshell")


def unload(shell: Any) -> None:
    shell.meta.pop("opshell").close()
    for kind, registered in shell.magics_manager.magics.items():
        for name in (*_LINE_MAGICS, "opshell") if kind == "cell" else _LINE_MAGICS:
            registered.pop(name, None)
