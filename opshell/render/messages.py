"""What a session says besides its records: values, notices, warnings and exceptions."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from opshell.core.output import ErrorReport, Frame
from opshell.render import drawing
from opshell.render.lines import Line, clip, wrap
from opshell.render.problems import diagnostic, place_lines

_LONGEST_SOURCE_LINE = 160


class Notice(NamedTuple):
    text: str


class Caution(NamedTuple):
    text: str
    hint: str = ""


@drawing(Notice)
def draw_notice(notice: Notice, width: int | None) -> Iterator[Line]:
    return wrap([(notice.text, "dim")], width, 2)


@drawing(Caution)
def draw_caution(caution: Caution, width: int | None) -> Iterator[Line]:
    return diagnostic("warning", caution.text, width, hint=caution.hint)


@drawing(ErrorReport)
def draw_report(report: ErrorReport, width: int | None) -> Iterator[Line]:
    heading = "error"
    link: ErrorReport | None = report
    while link is not None:
        yield from _exception(heading, link, width)
        heading, link = "caused by", link.cause


def _exception(heading: str, report: ErrorReport, width: int | None) -> Iterator[Line]:
    kind = (report.kind + (": " if report.kind and report.message else ""), "title")
    yield from wrap([(heading, "error"), (": ", ""), kind, (report.message, "")], width, 2)
    for frame in report.frames:
        yield from _frame_lines(frame, width)
    if report.place is not None:
        yield from place_lines(report.place, "error", width)
    for note in report.notes:
        yield from wrap([("  note", "hint"), (": ", ""), (note, "")], width, 8)
    if report.hint:
        yield from wrap([("  hint", "hint"), (": ", ""), (report.hint, "")], width, 8)


def _frame_lines(frame: Frame, width: int | None) -> Iterator[Line]:
    place_line, *source = [*place_lines(frame.place, "error", width)] or [[]]
    yield place_line + ([(f" in {frame.function}", "dim")] if frame.function else [])
    yield from (clip(line, width or _LONGEST_SOURCE_LINE + 12) for line in source)
