"""The command line. A subcommand is `main(argv, options)` in the module of its name, imported when it runs."""

from __future__ import annotations

import codecs
import contextlib
import errno
import io
import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module

from opshell.cli.options import parse_command_line

INTERRUPTED = 130
_OUTPUT_FAULTS = (errno.EPIPE, errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_ASCII_DRAWINGS = str.maketrans("µ█▉▊▋▌▍▎▏░└├│×●↓·✗↻→±…", "u########.`||x*v.!@>~.")


def main(argv: Sequence[str] | None = None) -> int:
    def subcommand() -> int:
        module, arguments, options = parse_command_line(sys.argv[1:] if argv is None else list(argv))
        return int(import_module(f"opshell.cli.{module}").main(arguments, options))

    return reporting_errors(subcommand)


def reporting_errors(program: Callable[[], int]) -> int:
    """The program's exit code. Whatever it raises is shown as opshell shows errors."""
    _prepare_streams()
    try:
        code = _run(program)
        sys.stdout.flush()
    except KeyboardInterrupt:
        _say("interrupted")
        return INTERRUPTED
    except OSError as error:
        _drop_output()
        _say(f"error: cannot write the output: {error.strerror}")
        return 1
    return code


def exit_code_of(stop: SystemExit) -> int:
    """The exit code as Python would give it: anything but a number is printed, and counts as a failure."""
    if stop.code is None or isinstance(stop.code, int):
        return stop.code or 0
    _say(str(stop.code))
    return 1


def _run(program: Callable[[], int]) -> int:
    try:
        return program()
    except SystemExit as stop:
        return exit_code_of(stop)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        if isinstance(error, OSError) and error.errno in _OUTPUT_FAULTS and error.filename is None:
            raise
        from opshell.render.streams import Streams
        from opshell.shell.session.reports import is_interruption, report

        if is_interruption(error):
            raise KeyboardInterrupt from None
        described = report(error)
        Streams().error(described)
        return described.exit_code


def _prepare_streams() -> None:
    codecs.register_error("opshell-ascii", _in_ascii)
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is None:  # closed before opshell started
            setattr(sys, name, io.StringIO())
        elif isinstance(stream, io.TextIOWrapper) and stream.errors in ("strict", "surrogateescape"):
            stream.reconfigure(errors="opshell-ascii")


def _in_ascii(error: UnicodeError) -> tuple[str, int]:
    """What an output that is not UTF-8 gets for the characters that it lacks."""
    assert isinstance(error, UnicodeEncodeError)
    text = error.object[error.start : error.end].translate(_ASCII_DRAWINGS)
    return text.encode("ascii", "backslashreplace").decode(), error.end


def _drop_output() -> None:
    """Python flushes once more as it exits, and would complain again."""
    with contextlib.suppress(OSError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _say(text: str) -> None:
    with contextlib.suppress(OSError):
        print(text, file=sys.stderr)
