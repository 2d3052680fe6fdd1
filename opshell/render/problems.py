"""Errors and findings: the cause, the place with a caret under it, and a hint."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from opshell.core.errors import OpshellError, Place
from opshell.core.records import Problem
from opshell.core.views import Problems
from opshell.core.wording import count
from opshell.render import drawing, json_form
from opshell.render.lines import Line, text_width, wrap

_LONGEST_EXCERPT = 160


def diagnostic(
    severity: str, message: str, width: int | None, *, hint: str = "", place: Place | None = None, code: str = ""
) -> Iterator[Line]:
    heading = f"{severity}[{code}]" if code else severity
    yield from wrap([(heading, severity), (": ", ""), (message, "")], width, 2)
    if place is not None:
        yield from place_lines(place, severity, width)
    if hint:
        yield from wrap([("  hint", "hint"), (": ", ""), (hint, "")], width, 8)


def place_lines(place: Place, severity: str, width: int | None) -> Iterator[Line]:
    number = str(place.line) if place.file and place.line else ""
    margin = " " * max(len(number), 1)
    if place.file:
        yield [(f"{margin}--> ", "guide"), (str(place), "")]
    if not place.text.strip():
        return
    room = max((width or _LONGEST_EXCERPT) - len(margin) - 3, 20)
    text, offset = _excerpt(place.text.rstrip(), max(place.column - 1, 0), room)
    yield [(f"{number or margin} | ", "guide"), (text, "")]
    if place.column:
        carets = "^" * max(text_width(text[offset : offset + place.width]), 1)
        yield [(f"{margin} | ", "guide"), (" " * text_width(text[:offset].ljust(offset)), ""), (carets, severity)]


def _excerpt(text: str, offset: int, room: int) -> tuple[str, int]:
    """The part of a long line around an offset, and the offset within that part."""
    offset = min(offset, len(text) + 1)
    start = max(min(offset - room // 2, len(text) + 1 - room), 0)
    if start:
        text, offset = "…" + text[start + 1 :], offset - start
    return (text if len(text) <= room else text[: room - 1] + "…"), offset


@drawing(OpshellError)
def draw_error(error: OpshellError, width: int | None) -> Iterator[Line]:
    return diagnostic("error", error.message, width, hint=error.hint, place=error.place)


@drawing(Problem)
def draw_problem(problem: Problem, width: int | None) -> Iterator[Line]:
    yield from diagnostic(problem.severity, problem.message, width, place=problem.place, code=problem.code)
    if problem.call:
        yield from wrap([("  call", "hint"), (": ", ""), (problem.call, "code")], width, 8)
    if problem.hint:
        yield from wrap([("  hint", "hint"), (": ", ""), (problem.hint, "")], width, 8)


@drawing(Problems)
def draw_problems(report: Problems, width: int | None) -> Iterator[Line]:
    for problem in report.problems:
        yield from draw_problem(problem, width)
        yield []
    subject = (f"{report.subject}: " if report.subject else "", "title")
    if not report.problems:
        yield from wrap([subject, (report.fine or "no problems", "good")], width, 2)
        return
    yield [subject, *tally(report.problems)]


def tally(problems: Sequence[Problem]) -> Line:
    errors = sum(problem.severity == "error" for problem in problems)
    warnings = len(problems) - errors
    return [
        (count(errors, "error"), "error" if errors else ""),
        (", ", ""),
        (count(warnings, "warning"), "warning" if warnings else ""),
    ]


@json_form(Problem)
def problem_json(problem: Problem) -> object:
    place = problem.place
    return {
        "code": problem.code,
        "severity": problem.severity,
        "message": problem.message,
        "file": place.file if place else None,
        "line": place.line if place else None,
        "column": place.column if place else None,
        "op": problem.op,
        "hint": problem.hint or None,
        "call": problem.call or None,
    }


@json_form(Problems)
def problems_json(report: Problems) -> object:
    return {"problems": [problem_json(problem) for problem in report.problems]}
