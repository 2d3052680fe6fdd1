"""A session's output on standard output and standard error."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import islice
from typing import TYPE_CHECKING, TextIO

from opshell.render import draw, json_text
from opshell.render.lines import Line, text_of

if TYPE_CHECKING:
    from opshell.core.errors import OpshellError
    from opshell.core.output import ErrorReport

_LINES_A_WRITE = 500
_ASCII = str.maketrans("µ×·…│├└┊●✓✗↓↻→█▉▊▋▌▍▎▏░", "ux.~|+`:*+Xv@>########.")


class Streams:
    """Looks the streams up at each write, so that redirecting them works. Colour and wrapping need a terminal."""

    pages = False  # whether a trace that is longer than the screen goes through the pager

    def __init__(self, *, pages: bool | None = None) -> None:
        if pages is not None:
            self.pages = pages

    def record(self, record: object, *, json: bool = False) -> None:
        if json:
            _write(sys.stdout, json_text(record) + "\n")
        elif self.pages and _terminal_width(sys.stdout):
            from opshell.render.pager import page

            width = _terminal_width(sys.stdout)
            _write_lines(sys.stdout, page(record, width, _text_form(width)), width)
        else:
            _show(sys.stdout, record)

    show = record

    def value(self, value: object) -> None:
        _write(sys.stdout, repr(value) + "\n")

    def notice(self, text: str) -> None:
        from opshell.render.messages import Notice

        _report(Notice(text))

    def warning(self, text: str, hint: str = "") -> None:
        from opshell.render.messages import Caution

        _report(Caution(text, hint))

    def error(self, report: ErrorReport | OpshellError) -> None:
        _report(report)

    def read_line(self, prompt: str, *, plain: bool = False) -> str | None:
        if sys.stdin is None or not sys.stdin.isatty():
            return None
        lines = [input(prompt)]
        while not plain and lines[0].rstrip().endswith(":") and lines[-1].strip():
            lines.append(input("... "))
        return "\n".join(lines)

    def whole_terminal(self) -> AbstractContextManager[None]:
        return nullcontext()

    def progress(self, label: str = "hops", total: int | None = None) -> AbstractContextManager[Callable[[int], None]]:
        if _terminal_width(sys.stderr) is None or os.environ.get("TERM") == "dumb":
            return nullcontext(lambda done: None)
        from opshell.render.progress import showing_progress

        return showing_progress(label, total)


def _report(record: object) -> None:
    """Results go first, so that both streams keep their order in one file. A failure to write them comes up later."""
    try:
        if sys.stdout is not None:
            sys.stdout.flush()
    except (OSError, ValueError):
        pass
    _show(sys.stderr, record)


def _show(stream: TextIO | None, record: object) -> None:
    width = _terminal_width(stream)
    _write_lines(stream, draw(record, width), width)


def _write_lines(stream: TextIO | None, lines: Iterator[Line], width: int | None) -> None:
    as_text = _text_form(width)
    while batch := list(islice(lines, _LINES_A_WRITE)):
        _write(stream, as_text(batch))


def _text_form(width: int | None) -> Callable[[Iterable[Line]], str]:
    if width is None or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return _plain
    from opshell.render.styled import as_ansi

    return as_ansi


def _plain(lines: Iterable[Line]) -> str:
    return "".join([text_of(line) + "\n" for line in lines])


def _terminal_width(stream: TextIO | None) -> int | None:
    try:
        if stream is None or not stream.isatty():
            return None
        return max(os.get_terminal_size(stream.fileno()).columns or 80, 20)
    except (AttributeError, OSError, ValueError):
        return None


def _write(stream: TextIO | None, text: str) -> None:
    if stream is None:
        return
    try:
        stream.write(text)
    except UnicodeEncodeError as error:
        encoding = getattr(stream, "encoding", None) or error.encoding
        stream.write(text.translate(_ASCII).encode(encoding, "backslashreplace").decode(encoding))
