"""Where a session's results go. Streams, the REPL and the workbench each implement `Output`."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from opshell.core.errors import Place

# Takes how much is done so far.
Advance = Callable[[int], None]


class Frame(NamedTuple):
    """One of the user's own lines in a traceback."""

    place: Place
    function: str = ""  # empty at the top level of a script


class ErrorReport(NamedTuple):
    """An exception, ready to be drawn."""

    message: str
    kind: str = ""  # "TypeError" for an exception of the user's code; empty for opshell's own errors
    hint: str = ""
    place: Place | None = None  # what the message points at; a column asks for a caret
    frames: tuple[Frame, ...] = ()  # outermost first; never repeats `place`
    notes: tuple[str, ...] = ()  # further lines, such as the cycle of a kernel that calls itself for ever
    cause: ErrorReport | None = None  # the exception that this one was raised from
    exit_code: int = 1


class Output(Protocol):
    def record(self, record: object, *, json: bool = False) -> None:
        """A command's result, for standard output."""

    def value(self, value: object) -> None:
        """The value of a top-level expression, never None, for standard output."""

    def notice(self, text: str) -> None: ...

    def warning(self, text: str, hint: str = "") -> None: ...

    def error(self, report: ErrorReport) -> None: ...

    def read_line(self, prompt: str, *, plain: bool = False) -> str | None:
        """Ask the user for input in the middle of a statement, as a breakpoint does. None when nobody is there.

        The answer is a whole statement of the language, or with `plain` one line. Ctrl-D raises EOFError.
        """

    def whole_terminal(self) -> AbstractContextManager[None]:
        """Lend the terminal to another program, such as an editor."""

    def progress(self, label: str, total: int | None = None) -> AbstractContextManager[Advance]:
        """Show how far some long work has come, where somebody is watching."""
