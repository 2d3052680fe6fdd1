"""The time of a call, and how it splits into dispatch and kernel."""

from __future__ import annotations

from collections.abc import Iterator

from opshell.render import drawing, json_form
from opshell.render.lines import Line, count
from opshell.render.times import BAR_CELLS, duration, time_bar, time_cell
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
def bench_json(bench: Bench) -> object:
    timings = [timing._asdict() for timing in bench.timings]
    return {"call": bench.call, **timings[bench.subject], "timings": timings}
