"""What `verify` found: each faulty op with its place in the program, then what was left out."""

from __future__ import annotations

from collections.abc import Iterator

from opshell.core.wording import count, short_name
from opshell.render import drawing, json_form
from opshell.render.lines import Line, note_lines, wrap
from opshell.render.problems import diagnostic
from opshell.tools.verify.report import Divergence, VerifyReport

_PLAIN_WIDTH = 120  # lists of names are broken off a terminal too


@drawing(Divergence)
def draw_divergence(problem: Divergence, width: int | None) -> Iterator[Line]:
    module, phase, place = problem.location
    yield from diagnostic(problem.severity, problem.message, width, place=place, code=problem.code)
    in_all = f"; {count(problem.elements, 'element')} in all" if problem.calls > 1 and problem.elements else ""
    for label, text, role in (
        ("first", problem.op and f"{f'in {module}, ' if module else ''}in the {phase} pass", ""),
        ("call", problem.arguments and f"{short_name(problem.op)}({problem.arguments})", "code"),
        ("worst", (problem.worst or "the first call") + in_all if problem.calls > 1 else "", ""),
        ("kernel", str(problem.kernel or ""), ""),
        ("hint", problem.hint, ""),
    ):
        if text:
            yield from wrap([(f"  {label}", "hint"), (": ", ""), (text, role)], width, 8)


@drawing(VerifyReport)
def draw_verify(report: VerifyReport, width: int | None) -> Iterator[Line]:
    for problem in report.problems:
        yield from draw_divergence(problem, width)
        yield []
    by_reason: dict[str, list[str]] = {}
    for op, why in report.skipped.items():
        by_reason.setdefault(why, []).append(short_name(op) + " (some calls)" * (op in report.ops))
    for why, ops in by_reason.items():
        line = [("skipped", "warning"), (f", as {why}: ", "dim"), (", ".join(sorted(ops)), "op")]
        yield from wrap(line, width or _PLAIN_WIDTH, 2)
    for note in report.notes:
        yield from note_lines(note, width)
    if report.has_verdict:
        yield from wrap([(f"{report.subject}: " if report.subject else "", "title"), *verdict(report)], width, 2)


def verdict(report: VerifyReport) -> Line:
    faulty = [problem.op for problem in report.problems if problem.op]
    if not (report.compared or faulty):
        return [("nothing was compared", "error")]
    work = f"{count(report.compared, 'call')} of {count(len(report.ops), 'op')}"
    left_out = [(f"; {count(len(report.skipped), 'op')} skipped", "")] if report.skipped else []
    left_out += [("; some calls were not seen", "warning")] if report.is_partial else []
    if not faulty:
        return [("no differences", "" if report.is_partial else "good"), (f" in {work}", ""), *left_out]
    first = [(", first ", ""), (faulty[0], "op")]
    return [(count(len(faulty), "faulty op"), "error"), *first, (f"; compared {work}", ""), *left_out]


@json_form(Divergence)
def divergence_json(problem: Divergence) -> object:
    module, phase, place = problem.location
    return {
        "op": problem.op or None,
        "code": problem.code,
        "severity": problem.severity,
        "message": problem.message,
        "module": module,
        "phase": phase,
        "file": place.file if place else None,
        "line": place.line if place else None,
        "calls": problem.calls,
        "compared": problem.compared,
        "elements": problem.elements,
        "arguments": problem.arguments or None,
        "worst": problem.worst or None,
        "kernel": {"key": problem.key, "file": problem.kernel.file, "line": problem.kernel.line}
        if problem.kernel
        else None,
        "hint": problem.hint or None,
    }


@json_form(VerifyReport)
def verify_json(report: VerifyReport) -> object:
    return {
        "subject": report.subject,
        "compared": report.compared,
        "skipped": dict(report.skipped),
        "problems": [divergence_json(problem) for problem in report.problems],
        "ops": dict(report.ops),
        "notes": list(report.notes),
        "partial": report.is_partial,
    }
