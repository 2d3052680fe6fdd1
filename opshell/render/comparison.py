"""Two traces as one tree: which hops changed, and by how much time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from opshell.records import Trace
from opshell.render import drawing, json_form
from opshell.render.hops import op_name, origin_cell
from opshell.render.lines import Line, clip, is_narrow, joined, text_of, wrap
from opshell.render.sources import source_json
from opshell.render.times import TIME_WIDTH, duration, time_cell
from opshell.tracing.comparison import Change, Route, compare
from opshell.views import TraceComparison

_MARKS = {"same": (" ", ""), "added": ("+", "good"), "removed": ("-", "error"), "changed": ("~", "mark")}
_DEEPEST = 12
_MARGIN = 3 * TIME_WIDTH + 7


@drawing(TraceComparison)
def draw_comparison(comparison: TraceComparison, width: int | None) -> Iterator[Line]:
    changes = compare(comparison.before, comparison.after)
    yield [(f"{'before':>{TIME_WIDTH}} {'after':>{TIME_WIDTH}} {'change':>{TIME_WIDTH + 1}}    hop", "dim")]
    for change in changes:
        for line in _change_lines(change, is_narrow(width)):
            yield clip(line, width)
    kinds = Counter(change.kind for change in changes)
    found = ", ".join(f"{kinds[kind]} {kind}" for kind in ("changed", "added", "removed") if kinds[kind])
    before, after = _whole_ns(comparison.before), _whole_ns(comparison.after)
    old_name, new_name = comparison.names
    times = f"{old_name} {duration(before)}, {new_name} {duration(after)}"
    yield from wrap([(f"hops: {found}" if found else "the same hops", "title"), (f"; {times}", "dim")], width, 2)


def _whole_ns(trace: Trace) -> int:
    return sum(total.self_ns for total in trace.totals)


def _change_lines(change: Change, short: bool) -> Iterator[Line]:
    old, new, site = change.before, change.after, change.site
    gain = (new.total_ns if new else 0) - (old.total_ns if old else 0)
    difference = (("+" if gain >= 0 else "") + duration(gain)).rjust(TIME_WIDTH + 1)
    cells = [time_cell(route.total_ns, "dim") if route else ("·".rjust(TIME_WIDTH), "dim") for route in (old, new)]
    mark, role = _MARKS[change.kind]
    indent = "  " * min(change.depth, _DEEPEST)
    calls = _calls(old, new)
    name = [
        (indent, ""),
        (op_name(site.op, short), role if new else "dim"),
        *([(f" ×{calls}", "mark")] if calls != "1" else []),
    ]
    time_role = "dim" if change.kind == "same" else "mark" if gain > 0 else "good"
    times = joined([[cells[0]], [cells[1]], [(difference, time_role)]], (" ", ""))
    yield [*times, (f"  {mark} ", role), *joined([name, [(site.key, "key")], origin_cell(site, short)])]
    if old and new:
        below = (" " * _MARGIN + indent + "  ", "")
        if (old.site.served_from, old.site.source) != (site.served_from, site.source):
            yield [below, (f"was {text_of(origin_cell(old.site, short))}", "dim")]
        if old.error != new.error:
            yield [below, (f"now raises {new.error}" if new.error else f"no longer raises {old.error}", "mark")]


def _calls(old: Route | None, new: Route | None) -> str:
    return "→".join(dict.fromkeys(f"{route.calls:,}" for route in (old, new) if route))


@json_form(TraceComparison)
def comparison_json(comparison: TraceComparison) -> object:
    hops = [
        {
            "op": change.site.op,
            "key": change.site.key,
            "depth": change.depth,
            "change": change.kind,
            "before": _route_json(change.before),
            "after": _route_json(change.after),
        }
        for change in compare(comparison.before, comparison.after)
    ]
    return {"hops": hops, "before_ns": _whole_ns(comparison.before), "after_ns": _whole_ns(comparison.after)}


def _route_json(route: Route | None) -> object:
    return route and {
        "from": route.site.served_from,
        "source": source_json(route.site.source),
        "calls": route.calls,
        "total_ns": route.total_ns,
        "self_ns": route.self_ns,
        "error": route.error or None,
    }
