"""A backend's coverage: the shares first, then what to write next."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

from opshell.core.wording import count
from opshell.render import drawing, json_form
from opshell.render.lines import Line, columns, meter, note_lines, wrap
from opshell.render.times import time_cell
from opshell.tools.backend_yaml.torchgen_rules import short
from opshell.tools.coverage.report import CoverageReport, Usage
from opshell.tools.stubs.project import RUNTIME_OPS

_METER_CELLS = 20
_PLAIN_WIDTH = 100  # lists of names are broken off a terminal too


@drawing(CoverageReport)
def draw_coverage(report: CoverageReport, width: int | None) -> Iterator[Line]:
    yield from wrap([(report.backend, "title"), (" against ", "dim"), (report.subject or "ATen", "title")], width)
    yield from _against_calls(report, width) if report.subject else _against_aten(report, width)
    yield from _programs(report, width)
    yield from _shapes(report, width)
    for note in report.notes:
        yield from note_lines(note, width)


def _against_aten(report: CoverageReport, width: int | None) -> Iterator[Line]:
    everything = {*report.native, *report.composite, *report.missing}
    rows = [[[], [("all of ATen", "dim")], [], [], [("core ATen", "dim")], [], []]]
    for name, role, ops in _classes(report):
        rows.append([[(name, role)], *_share(ops, everything, role), *_share(ops, everything & report.core, role)])
    rows.append(
        [
            [("in all", "dim")],
            [(f"{len(everything):,}", "")],
            [],
            [],
            [(f"{len(everything & report.core):,}", "")],
            [],
            [],
        ]
    )
    yield from columns(rows, right={1, 2, 4, 5}, indent=2)

    core = [op for op in report.to_write if op in report.core]
    others = len(report.to_write) - len(core)
    if core:
        yield []
        yield [(f"missing from core ATen, under the names to put in the yaml ({len(core)}):", "title")]
        yield from _names(core, width)
    if others:
        yield []
        hint = (
            f"{count(others, 'more kernel')} would serve the rest; --json lists them. Give a call or a program to see"
        )
        yield from wrap([(f"{hint} which ones matter.", "dim")], width)


def _share(ops: Collection[str], whole: Collection[str], role: str) -> list[Line]:
    part = sum(op in whole for op in ops)
    fraction = part / len(whole) if whole else 0
    return [[(f"{part:,}", "")], [(f"{fraction:.0%}", "dim")], meter(fraction, _METER_CELLS // 2, role)]


def _against_calls(report: CoverageReport, width: int | None) -> Iterator[Line]:
    classes = _classes(report)
    all_calls = sum(_calls(ops) for _, _, ops in classes)
    if not all_calls and not report.builtin:
        yield [("  no op was called", "dim")]
        return
    rows = [
        [
            [(name, role)],
            [(count(len(ops), "op"), "")],
            [(count(_calls(ops), "call"), "")],
            meter(_calls(ops) / max(all_calls, 1), _METER_CELLS, role),
        ]
        for name, role, ops in classes
    ]
    yield from columns(rows, right={1, 2}, indent=2)
    yield []
    if report.missing:
        yield [("missing, under the names to put in the yaml:", "title")]
        yield from _ranking(report)
    else:
        yield [("nothing is missing" + (" on opshell's device" if report.builtin else ""), "good")]
    runtime = {op: usage for op, usage in report.builtin.items() if short(op) in RUNTIME_OPS}
    others = {op: usage for op, usage in report.builtin.items() if op not in runtime}
    for title, ops in (
        ("built into opshell's device, but not in the yaml; on a real device they would fall back", others),
        (
            "not in the yaml, and no fallback can serve them; `opshell stubs --project` writes them",
            runtime,
        ),
        ("native", report.native),
        ("decompose", report.composite),
    ):
        if ops:
            yield []
            yield from wrap([(f"{title}:", "title")], width)
            yield from _names(_in_steady_order(ops), width)


def _ranking(report: CoverageReport) -> Iterator[Line]:
    rows: list[list[Line]] = [[[("calls", "dim")], [("time", "dim")], [("op", "dim")]]]
    for op, (calls, total_ns) in report.missing.items():
        name = [(short(op), "op"), ("  core" if op in report.core else "", "dim")]
        rows.append([[(f"{calls:,}", "")], [time_cell(total_ns)], name])
    return columns(rows, right={0, 1}, indent=2)


def _programs(report: CoverageReport, width: int | None) -> Iterator[Line]:
    if report.programs is None or len(report.programs) < 2:
        return
    for name, needed in report.programs.items():
        missing = [op for op in needed if op in report.missing]
        yield []
        yield [(name, "title"), (f" needs {count(len(needed), 'kernel')}, and lacks {len(missing) or 'none'}", "")]
        if missing:
            yield from _names(missing, width)


def _shapes(report: CoverageReport, width: int | None) -> Iterator[Line]:
    if not report.shapes:
        return
    yield []
    yield [("the tensors that each kernel gets:", "title")]
    for op, kinds in report.shapes.items():
        yield [("  ", ""), (short(op), "op"), ("  missing" if op in report.missing else "", "warning")]
        rows = [[[(f"{calls:,}×", "dim")], [(", ".join(arguments), "")]] for arguments, calls in kinds.items()]
        yield from columns(rows, right={0}, width=width, indent=4)


def _in_steady_order(ops: Mapping[str, Usage]) -> list[str]:
    return sorted(ops, key=lambda op: (-ops[op].calls, op))


def _names(ops: Collection[str], width: int | None) -> Iterator[Line]:
    return wrap([("  ", ""), (" ".join(map(short, ops)), "op")], width or _PLAIN_WIDTH, 2)


def _classes(report: CoverageReport) -> list[tuple[str, str, Mapping[str, Usage]]]:
    return [
        ("native", "good", report.native),
        ("decompose", "key", report.composite),
        ("missing", "warning", report.missing),
    ]


def _calls(ops: Mapping[str, Usage]) -> int:
    return sum(usage.calls for usage in ops.values())


@json_form(CoverageReport)
def coverage_json(report: CoverageReport) -> object:
    classes = {"native": report.native, "composite": report.composite, "missing": report.missing}
    form: dict[str, object] = {"backend": report.backend}
    for name, ops in (classes | {"builtin": report.builtin}).items():
        form[name] = {op: usage.calls for op, usage in ops.items()}
    form["core"] = {name: sum(op in report.core for op in ops) for name, ops in classes.items()}
    form["to_write"] = list(report.to_write)
    if report.subject:
        form["times"] = [{"op": op, "total_ns": usage.total_ns} for op, usage in report.missing.items()]
    if report.shapes is not None:
        form["shapes"] = {
            op: [{"arguments": list(arguments), "calls": calls} for arguments, calls in kinds.items()]
            for op, kinds in report.shapes.items()
        }
    if report.programs is not None:
        form["programs"] = {
            name: {"needs": dict(needed), "missing": [op for op in needed if op in report.missing]}
            for name, needed in report.programs.items()
        }
    return form | {"notes": list(report.notes)}
