"""The tables of `trace --summary` and `trace --by-module`."""

from __future__ import annotations

from collections.abc import Sequence

from opshell.core.records import Total
from opshell.render.hops import op_label
from opshell.render.lines import Line, clip, columns, is_narrow, trimmed
from opshell.render.sources import brief_origin
from opshell.render.times import BAR_CELLS, SUMMARY_HEADING, TIME_WIDTH, time_bar, time_cell
from opshell.tools.trace.totals import ModuleTotal


def op_totals(totals: Sequence[Total], width: int | None, whole_ns: int = 0) -> list[Line]:
    """A heading, and a line for each total. Its share and its bar are those of its self time.

    `whole_ns` is what the shares are of, if these are not all the totals.
    """
    short = is_narrow(width)
    whole_ns = whole_ns or sum(total.self_ns for total in totals)
    times = _times([(total.self_ns, total.total_ns) for total in totals], ("self", "total"), short, whole_ns)
    calls = _counts([total.calls for total in totals], SUMMARY_HEADING)
    names: list[list[Line]] = [[[(name, "dim")] for name in ("op", "key", "from")]]
    for op, key, served_from, *_ in totals:
        origin = brief_origin(key, served_from, None, short=short)
        name = clip([(op_label(op, short), "op")], width and max(width // 3 - 3 * short, 12))
        names.append([name, [(key, "key")], origin])
    rows = ([time, number, *cells] for time, number, cells in zip(times, calls, names, strict=True))
    return [clip(trimmed(line), width) for line in columns(rows)]


def module_totals(totals: Sequence[ModuleTotal], width: int | None, whole_ns: int = 0) -> list[Line]:
    """A module's total has the modules inside it too, and its share is of all self times."""
    whole_ns = whole_ns or sum(total.self_ns for total in totals)
    times = _times([(total.total_ns, total.self_ns) for total in totals], ("total", "self"), is_narrow(width), whole_ns)
    hops = _counts([total.hops for total in totals], "hops")
    unnamed = {None: "outside all modules", "": "the outermost module"}
    names = [[(unnamed[name], "dim") if name in unnamed else (str(name), "module")] for name, *_ in totals]
    return [clip(line, width) for line in columns(zip(times, hops, [[("module", "dim")], *names], strict=True))]


def _times(pairs: list[tuple[int, int]], titles: tuple[str, str], short: bool, whole_ns: int) -> list[Line]:
    cells = 3 if short else BAR_CELLS
    longest_ns = max((first for first, _ in pairs), default=0)
    lines = [[(f"{titles[0]:>{TIME_WIDTH}} {titles[1]:>{TIME_WIDTH}} {'':{cells + 5}}", "dim")]]
    for first, second in pairs:
        share = (f" {first / (whole_ns or 1):4.0%} ", "dim")
        lines.append([time_cell(first), (" ", ""), time_cell(second, "dim"), share, time_bar(first, longest_ns, cells)])
    return lines


def _counts(numbers: list[int], title: str) -> list[Line]:
    width = max(len(title), len(f"{max(numbers, default=0):,}"))
    return [[(title, "dim")], *([(f"{number:{width},}", "")] for number in numbers)]
