"""The time of a call: split into dispatch and kernel, beside a reference, or on each recorded shape."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator

from opshell.core.wording import count
from opshell.render import drawing, json_form
from opshell.render.lines import Line, columns, note_lines
from opshell.render.times import BAR_CELLS, duration, time_bar, time_cell
from opshell.tools.bench.report import Against, ComparedBench, SampledBench
from opshell.tools.results import Bench, Timing


@drawing(Bench)
def draw_bench(bench: Bench, width: int | None) -> Iterator[Line]:
    label_width = max(len("  dispatch"), *(len(timing.label) for timing in bench.timings)) + 1
    first_ns = bench.timings[0].median_ns
    for number, timing in enumerate(bench.timings):
        line = [((timing.label or "a call").ljust(label_width), "title"), time_cell(timing.median_ns, "title")]
        if number and first_ns:
            line.append((f" {timing.median_ns / first_ns:.2f}×", "mark"))
        spread = f" ± {duration(timing.spread_ns)}, best {duration(timing.best_ns)}"
        yield [*line, (spread, ""), (f"  ({timing.batches:,} batches of {count(timing.calls, 'call')})", "dim")]
        yield from _split(timing, label_width)


def _split(timing: Timing, label_width: int) -> Iterator[Line]:
    if timing.dispatch_ns is None or timing.kernel_ns is None:
        return
    whole_ns = timing.median_ns or 1
    for name, ns, remark in (
        ("dispatch", timing.dispatch_ns, count(timing.hops, "hop")),
        ("kernel", timing.kernel_ns, ""),
    ):
        share = (f" {ns / whole_ns:4.0%} ", "dim")
        bar = time_bar(ns, whole_ns, BAR_CELLS)
        yield [(f"  {name}".ljust(label_width), ""), time_cell(ns), share, bar, (f" {remark}", "dim")]


@json_form(Bench)
def bench_json(bench: Bench) -> dict[str, object]:
    timings = [timing._asdict() for timing in bench.timings]
    return {"call": bench.call, **timings[bench.subject], "timings": timings}


@drawing(ComparedBench)
def draw_compared(compared: ComparedBench, width: int | None) -> Iterator[Line]:
    [timing], (theirs, error) = compared.bench.timings, compared.against
    yield from draw_bench(compared.bench._replace(timings=(timing, theirs)), width)
    speedup = _speedup(timing.median_ns, theirs.median_ns)
    yield [("speed-up ", ""), (f"{speedup:.2f}×", "mark"), (", largest error ", ""), _error_cell(error)[0]]


@json_form(ComparedBench)
def compared_json(compared: ComparedBench) -> object:
    return bench_json(compared.bench) | _against_json(compared.bench.timings[0], compared.against)


@drawing(SampledBench)
def draw_sampled(bench: SampledBench, width: int | None) -> Iterator[Line]:
    name = next((row.against.timing.label for row in bench.rows if row.against), "")
    has_overloads = len({row.op for row in bench.rows}) > 1

    def cells(calls: int, ns: float, against_ns: float | None, error: float | None, last: Line) -> list[Line]:
        theirs = [[time_cell(against_ns)], [(f"{_speedup(ns, against_ns):.2f}×", "mark")]] if against_ns else [[], []]
        compared = [*theirs, [] if error is None else _error_cell(error)] if name else []
        return [[(f"{calls:,}", "")], [time_cell(ns)], *compared, last]

    headings = ["calls", bench.device, *([name, "speed-up", "error"] if name else []), "arguments"]
    rows: list[list[Line]] = [[[(heading, "dim")] for heading in headings]]
    for op, arguments, calls, timing, against in bench.rows:
        last = [(f"{op}  " * has_overloads, "op"), (", ".join(arguments), "")]
        against_ns, error = (against.timing.median_ns, against.max_error) if against else (None, None)
        rows.append(cells(calls, timing.median_ns, against_ns, error, last))
    total = [("in all, weighted by calls", "title")]
    rows.append(cells(bench.calls, bench.total_ns, bench.against_total_ns, bench.max_error, total))
    yield from columns(rows, right=range(len(headings) - 1), width=width, indent=2)
    for note in bench.notes:
        yield from note_lines(note, width)


@json_form(SampledBench)
def sampled_json(bench: SampledBench) -> object:
    """The times at the top are those of an average call."""
    rows = [
        {"op": row.op, "arguments": list(row.arguments), "calls": row.calls}
        | {field: getattr(row.timing, field) for field in ("median_ns", "best_ns", "spread_ns")}
        | _against_json(row.timing, row.against)
        for row in bench.rows
    ]
    theirs = bench.against_total_ns
    return {
        "call": bench.subject,
        "device": bench.device,
        "calls": bench.calls,
        "median_ns": bench.total_ns / max(bench.calls, 1),
        "total_ns": bench.total_ns,
        "against_ns": theirs and theirs / max(bench.calls, 1),
        "against_total_ns": theirs,
        "speedup": theirs and _speedup(bench.total_ns, theirs),
        "max_error": _error_json(bench.max_error),
        "rows": rows,
        "notes": list(bench.notes),
    }


def _against_json(timing: Timing, against: Against | None) -> dict[str, object]:
    if against is None:
        return {"against_ns": None, "speedup": None, "max_error": None}
    theirs = against.timing.median_ns
    error = _error_json(against.max_error)
    return {"against_ns": theirs, "speedup": _speedup(timing.median_ns, theirs), "max_error": error}


def _speedup(ns: float, against_ns: float) -> float:
    return against_ns / max(ns, 1)


def _error_cell(error: float) -> Line:
    return [(f"{error:.2g}", "")] if math.isfinite(error) else [("NaN or shape", "error")]


def _error_json(error: float | None) -> float | None:
    """JSON has no infinity, and null would pass for no error."""
    return None if error is None else min(error, sys.float_info.max)
