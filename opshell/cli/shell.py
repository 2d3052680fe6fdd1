"""`opshell` with no subcommand: the text of -c, a script on standard input, or the REPL."""

from __future__ import annotations

import builtins
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from opshell.core.files import MAX_FILE_BYTES, decode

if TYPE_CHECKING:
    from opshell.cli.options import Options
    from opshell.shell.session import Session


def main(argv: list[str], options: Options) -> int:
    session = options.session()
    if not argv:
        return run_session(session, options, lambda: None, then_prompt=True)
    return run_session(session, options, lambda: session.run(_as_typed("\n".join(argv)), "<command>"))


def run_session(
    session: Session, options: Options, script: Callable[[], object], *, then_prompt: bool = False, greet: bool = True
) -> int:
    """Run the script, and then if asked the REPL, or standard input if that is no terminal."""
    from opshell.shell.workspace.state import Restart

    session.workspace.owns_process = True
    if options.native_functions and os.path.isfile(options.native_functions):  # a restart may come after a `cd`
        options = options._replace(native_functions=os.path.abspath(options.native_functions))
    try:
        with as_main_module(session):
            if not then_prompt:
                script()
                return 0
            vars(builtins).update(exit=sys.exit, quit=sys.exit)  # Python's own close standard input first
            with session.reporting_errors(), suppress(SystemExit):
                script()
            if sys.stdin is not None and sys.stdin.isatty():
                from opshell.repl import run_repl

                run_repl(session, greet=greet)
            elif sys.stdin is not None:
                then_prompt = False
                session.run(decode(sys.stdin.buffer.read(MAX_FILE_BYTES + 1), "standard input").text, "<stdin>")
    except Restart as request:
        from opshell.cli.restarting import restart

        restart(session, options, request, then_prompt=then_prompt)
    return 0


def _as_typed(argument: str) -> str:
    """Bytes that the locale cannot read reach Python as surrogates, which it then refuses to compile."""
    if not any("\ud800" <= letter <= "\udfff" for letter in argument):
        return argument
    return decode(os.fsencode(argument), "the text of -c").text


@contextmanager
def as_main_module(session: Session) -> Iterator[None]:
    """pickle and typing look for the user's classes and functions in `__main__`."""
    launcher, sys.modules["__main__"] = sys.modules["__main__"], session.workspace.module
    try:
        yield
    finally:
        sys.modules["__main__"] = launcher
