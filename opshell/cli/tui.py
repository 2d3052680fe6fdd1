"""`opshell tui [FILE]`"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

from opshell.cli.options import Options
from opshell.cli.parser import Parser
from opshell.core.errors import UsageError
from opshell.core.files import read_text
from opshell.render.streams import Streams
from opshell.tools.trace import storage

if TYPE_CHECKING:
    from opshell.core.output import Output
    from opshell.core.views import TraceView
    from opshell.shell.session import Session
    from opshell.tui.terminal import Terminal


def main(argv: list[str], options: Options) -> int:
    parser = Parser("tui", "The full-screen workbench.")
    parser.add_argument("file", metavar="FILE", nargs="?", help="a script to run first, or a saved trace to explore")
    file = parser.parse_args(argv).file
    # A wrong file is reported before the screen is taken.
    if file is not None and storage.is_trace_file(file):
        return explore(storage.load(file), options)
    if file is not None:
        read_text(file)
    return explore(None, options, file)


@cache
def guarded_terminal() -> Terminal:
    """The first call forks, so it must come before PyTorch or a traced program starts a thread."""
    from opshell.tui.terminal import Terminal

    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        hint = "`opshell run FILE` runs a script without one, and `opshell trace` prints a trace"
        raise UsageError("the workbench needs a terminal", hint=hint)
    terminal = Terminal()
    terminal.guard()
    return terminal


def go_on(replayed: Callable[[Output], Session], options: Options) -> int:
    """Where a new process enters after `restart`."""
    return explore(None, options, replayed=replayed)


def explore(
    trace: TraceView | None,
    options: Options,
    script: str | None = None,
    replayed: Callable[[Output], Session] | None = None,
) -> int:
    terminal = guarded_terminal()

    from opshell.tui.app import WorkbenchApp
    from opshell.tui.output import Mailbox
    from opshell.tui.runner import Runner

    @contextmanager
    def whole_terminal() -> Iterator[None]:
        with app.stepping_aside(), terminal.lent():
            yield

    runner, mailbox = Runner(), Mailbox(terminal.read_more)
    mailbox.whole_terminal = whole_terminal
    session = runner.submit(lambda: replayed(mailbox) if replayed else options.session()).result()
    session.workspace.owns_process = True
    with terminal.reserved():
        app = WorkbenchApp(session, runner, mailbox, script, trace)
        app.run()
    if app.restart is not None:
        from opshell.cli.restarting import restart

        app.keep_drafts()
        restart(session, options, app.restart, then_prompt=True, face=__name__)
    if app.close_journal():
        Streams().notice("the session was not saved, so the next start will offer it back")
    return app.return_code or 0
