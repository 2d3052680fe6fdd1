"""How each node of a static graph runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from opshell.core.wording import count
from opshell.render import drawing, json_form
from opshell.render.lines import Line, clip, columns, is_narrow
from opshell.render.times import BAR_CELLS, TIME_WIDTH, duration, time_bar, time_cell
from opshell.tools.results import PlanReport, PlanRow

_ROLES = {"native": "good", "out=": "good", "boxed": "warning", "dropped": "dim"}


@drawing(PlanReport)
def draw_plan(report: PlanReport, width: int | None) -> Iterator[Line]:
    times = [row.time_ns for row in report.nodes if row.time_ns is not None]
    yield from columns((_cells(row, max(times, default=0), width) for row in report.nodes), width=width)
    kinds = Counter(row.how for row in report.nodes)
    tally = ", ".join(f"{kinds[how]} {how}" for how in _ROLES if kinds[how]) or "no nodes"
    memory = f"{count(report.buffers, 'buffer')} of {count(report.buffer_bytes, 'byte')} kept between calls"
    yield [(tally, "title"), (f" in {duration(sum(times))}; ", ""), (memory, "dim")]


def _cells(row: PlanRow, longest_ns: float, width: int | None) -> list[Line]:
    time: Line = [(" " * TIME_WIDTH, "")] if row.time_ns is None else [time_cell(row.time_ns)]
    if row.time_ns is not None and not is_narrow(width):
        time += [(" ", ""), time_bar(row.time_ns, longest_ns, BAR_CELLS)]
    node = clip([(row.node, "dim" if row.time_ns is None else "op")], width and width * 2 // 5)
    return [time, [(row.how, _ROLES[row.how])], node, [(row.why, "dim")]]


@json_form(PlanReport)
def plan_json(report: PlanReport) -> object:
    return {**report._asdict(), "nodes": [row._asdict() for row in report.nodes]}
