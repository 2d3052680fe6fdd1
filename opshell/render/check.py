"""The report of `check`: the findings, what was and was not tested, and a verdict."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from opshell.core.wording import count
from opshell.render import drawing, json_form
from opshell.render.lines import Line, columns, wrap
from opshell.render.opinfo import opinfo_json, opinfo_lines
from opshell.render.problems import draw_problem, problem_json, tally
from opshell.tools.check.report import ASPECTS, CheckReport, OpReport

_MARKS = {"passed": ("✓", "good"), "failed": ("✗", "error"), "skipped": ("-", "dim")}
_MOST_NAMED = 3  # ops, for one reason


@drawing(CheckReport)
def draw_check(report: CheckReport, width: int | None) -> Iterator[Line]:
    for problem in report.problems:
        yield from draw_problem(problem, width)
        yield []
    if len(report.ops) == 1:
        yield from _one_op(report.ops[0], width)
    elif report.ops:
        yield from _many_ops(report.ops, width)
    for note in report.notes:
        yield from _labelled("note", "dim", note, width)
    yield from opinfo_lines(report.ops, width)
    if report.has_verdict:
        yield from wrap([(f"{report.subject}: ", "title"), *_verdict(report)], width, 2)


def _labelled(label: str, role: str, text: str, width: int | None) -> Iterator[Line]:
    return wrap([(label.ljust(8), role), ("  ", ""), (text, "")], width, 10)


def _one_op(op: OpReport, width: int | None) -> Iterator[Line]:
    for kernel, reference in op.compared:
        yield from _labelled("compared", "dim", f"{kernel} with {reference}", width)
    for status in ("passed", "failed"):
        if aspects := [aspect for aspect in ASPECTS if op.aspects[aspect] == status]:
            yield from _labelled(status, _MARKS[status][1], ", ".join(aspects), width)
    for why, aspects_text in _by_reason(op).items():
        yield from _labelled("skipped", "dim", f"{aspects_text}: {why}", width)
    for note in op.notes:
        yield from _labelled("note", "dim", note, width)


def _by_reason(op: OpReport) -> dict[str, str]:
    reasons = dict.fromkeys(op.skipped.values())
    return {why: ", ".join(aspect for aspect, each in op.skipped.items() if each == why) for why in reasons}


def _many_ops(ops: Sequence[OpReport], width: int | None) -> Iterator[Line]:
    shown = [aspect for aspect in ASPECTS if any(op.aspects[aspect] != "skipped" for op in ops)]
    rows = [[[(heading, "dim")] for heading in ("op", "devices", "calls", *shown)]]
    for op in ops:
        cells = [(op.op, "op"), (", ".join(op.devices), ""), (f"{op.calls:,}", "")]
        rows.append([[cell] for cell in (*cells, *(_MARKS[op.aspects[aspect]] for aspect in shown))])
    yield from columns(rows, right={2})
    yield [("✓ passed, ✗ failed, - skipped", "dim")]
    remarks: dict[tuple[str, str], list[str]] = {}
    for op in ops:
        for why, aspects in _by_reason(op).items():
            remarks.setdefault(("skipped", f"{aspects}: {why}"), []).append(op.op)
        for note in op.notes:
            remarks.setdefault(("note", note), []).append(op.op)
    for (label, text), names in sorted(remarks.items(), key=lambda item: (item[0][0] == "note", -len(item[1]))):
        some = ", ".join(names) if len(names) <= _MOST_NAMED else f"{len(names)} ops"
        yield from _labelled(label, "dim", f"{text} ({'every op' if len(names) == len(ops) else some})", width)


def _verdict(report: CheckReport) -> Line:
    calls = sum(op.calls for op in report.ops)
    ignored = [(f" ({report.ignored} ignored)", "dim")] * bool(report.ignored)
    if report.problems:
        return [*tally(report.problems), *ignored]
    if not calls:
        return [("nothing was tested" if report.ops else "no kernels to check", "warning"), *ignored]
    devices = " and ".join(dict.fromkeys(device for op in report.ops for device in op.devices))
    ops = f" of {sum(bool(op.calls) for op in report.ops)} ops" if len(report.ops) > 1 else ""
    return [(f"no problems in {count(calls, 'call')}{ops} on {devices}", "good"), *ignored]


@json_form(CheckReport)
def check_json(report: CheckReport) -> object:
    problems = [problem_json(problem) for problem in report.problems]
    return {"problems": problems, "ops": list(map(_op_json, report.ops)), "notes": list(report.notes)}


def _op_json(op: OpReport) -> object:
    return {
        "op": op.op,
        "devices": list(op.devices),
        "calls": op.calls,
        "aspects": dict(op.aspects),
        "skipped": dict(op.skipped),
        "compared": [{"kernel": kernel, "reference": reference} for kernel, reference in op.compared],
        "notes": list(op.notes),
        **opinfo_json(op),
    }
