"""`opshell` with no subcommand: the text of -c, a script on standard input, or the REPL."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from opshell.core.files import MAX_FILE_BYTES, decode

if TYPE_CHECKING:
    from opshell.cli.options import Options
    from opshell.shell.session import Session


def main(argv: list[str], options: Options) -> int:
    session = options.session()
    if not argv:
        return read_input(session)
    with _as_main_module(session):
        session.run(_as_typed("\n".join(argv)), "<command>")
    return 0


def read_input(session: Session) -> int:
    if sys.stdin is None:
        return 0
    with _as_main_module(session):
        if sys.stdin.isatty():
            from opshell.repl import run_repl

            run_repl(session)
        else:
            session.run(decode(sys.stdin.buffer.read(MAX_FILE_BYTES + 1), "standard input").text, "<stdin>")
    return 0


def _as_typed(argument: str) -> str:
    """Bytes that the locale cannot read reach Python as surrogates, which it then refuses to compile."""
    if not any("\ud800" <= letter <= "\udfff" for letter in argument):
        return argument
    return decode(os.fsencode(argument), "the text of -c").text


@contextmanager
def _as_main_module(session: Session) -> Iterator[None]:
    """pickle and typing look for the user's classes and functions in `__main__`."""
    launcher, sys.modules["__main__"] = sys.modules["__main__"], session.workspace.module
    try:
        yield
    finally:
        sys.modules["__main__"] = launcher
