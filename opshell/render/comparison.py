"""Two traces as one tree: which hops changed, and by how much time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from opshell.core.records import Trace
from opshell.core.views import TraceComparison
from opshell.core.wording import count
from opshell.render import drawing, json_form
from opshell.render.hops import (
    LEAST_FOR_ORIGIN,
    WIDEST_NAME,
    call_line,
    caller_cell,
    op_label,
    origin_cell,
    stats_cell,
)
from opshell.render.lines import GAP, Line, Span, clip, is_narrow, joined, note_lines, pad, text_of, width_of, wrap
from opshell.render.sources import source_json
from opshell.render.times import TIME_WIDTH, duration, time_cell
from opshell.tools.trace.comparison import Change, compare, serving_kernel, site_of
from opshell.tools.trace.difference import compare_values, has_values
from opshell.tools.trace.routes import Route

_MARKS = {"same": (" ", ""), "added": ("+", "good"), "removed": ("-", "error"), "changed": ("~", "mark")}
_DEEPEST = 12
_MARGIN = 3 * TIME_WIDTH + 7


@drawing(TraceComparison)
def draw_comparison(comparison: TraceComparison, width: int | None) -> Iterator[Line]:
    changes = compare(comparison.before, comparison.after)
    short = is_narrow(width)
    key_width = max([len("key"), *(len(change.site.key) for change in changes)])
    room = WIDEST_NAME if width is None else width - _MARGIN - key_width - 2 * len(GAP) - LEAST_FOR_ORIGIN
    name_width = max(min(max((width_of(_name(change, short)) for change in changes), default=0), room), len("op"))
    times = f"{'before':>{TIME_WIDTH}} {'after':>{TIME_WIDTH}} {'change':>{TIME_WIDTH + 1}}"
    yield clip([(f"{times:{_MARGIN}}{'op':{name_width}}{GAP}{'key':{key_width}}{GAP}kernel", "dim")], width)
    for change in changes:
        key = [(change.site.key.ljust(key_width), "key")]
        cells = [pad(_name(change, short), name_width), key, origin_cell(change.site, short)]
        yield clip(_times_and_mark(change) + joined(cells), width)
        for remark in _remarks(change, short):
            yield clip([(" " * _MARGIN + _indent(change) + "  ", ""), remark], width)
    yield from conclusion(comparison, width, changes)


def conclusion(comparison: TraceComparison, width: int | None, changes: list[Change] | None = None) -> Iterator[Line]:
    """How many hops differ, where the values part, and what was not compared."""
    kinds = Counter(change.kind for change in changes or compare(comparison.before, comparison.after))
    found = ", ".join(f"{kinds[kind]} {kind}" for kind in ("changed", "added", "removed") if kinds[kind])
    before, after = _whole_ns(comparison.before), _whole_ns(comparison.after)
    old_name, new_name = comparison.names
    times = f"{old_name} took {duration(before)}, {new_name} took {duration(after)}"
    yield from wrap([(f"hops: {found}" if found else "the same hops", "title"), (f"; {times}", "dim")], width, 2)
    for line in _values(comparison):
        yield from wrap(line, width, 4)
    for note in comparison.notes:
        yield from note_lines(note, width)


def _values(comparison: TraceComparison) -> Iterator[Line]:
    before, after, names, _ = comparison
    if has_values(before) != has_values(after):
        yield [(f"values are not compared: {names[has_values(before)]} was recorded without --values", "dim")]
    if not (has_values(before) and has_values(after)):
        return
    equal, difference, unread = compare_values(before, after)
    if difference is None:
        verdict = ("the same values", "title") if equal else ("no values could be compared", "warning")
        others = f"; {count(unread, 'other call')} returned no values to compare" if unread else ""
        yield [verdict, (f" in {count(equal, 'call')}{others}" if equal else "", "dim")]
        return
    hop = difference.hop
    yield [
        ("first difference: ", "warning"),
        *call_line(hop.site.op, hop.module, hop.phase),
        (f", after {count(equal, 'call')} with the same values", "dim"),
    ]
    if hop.caller:
        yield [("  at ", "dim"), *caller_cell(hop.caller)]
    for name, side in zip(names, difference, strict=True):
        call = f"{side.site.op}({', '.join(side.arguments)}) → {', '.join(side.results)}" if side else "no such call"
        yield [(f"  {name}: ", "dim"), (call, "")]
        yield from ([("    ", ""), *stats_cell(stats)] for stats in (side.stats if side else ()) if stats)


def _whole_ns(trace: Trace) -> int:
    return sum(total.self_ns for total in trace.totals)


def _indent(change: Change) -> str:
    return "  " * min(change.depth, _DEEPEST)


def _name(change: Change, short: bool) -> Line:
    role = _MARKS[change.kind][1] if change.after else "dim"
    name = [(_indent(change), ""), (op_label(change.site.op, short), role)]
    calls = _calls(change.before, change.after)
    return name if calls == "1" else [*name, (f" ×{calls}", "mark")]


def _times_and_mark(change: Change) -> Line:
    old, new = change.before, change.after
    gain = (new.total_ns if new else 0) - (old.total_ns if old else 0)
    difference = (("+" if gain >= 0 else "") + duration(gain)).rjust(TIME_WIDTH + 1)
    cells = [[time_cell(route.total_ns, "dim") if route else ("·".rjust(TIME_WIDTH), "dim")] for route in (old, new)]
    mark, role = _MARKS[change.kind]
    time_role = "dim" if change.kind == "same" else "mark" if gain > 0 else "good"
    return [*joined([*cells, [(difference, time_role)]], (" ", "")), (f"  {mark} ", role)]


def _remarks(change: Change, short: bool) -> Iterator[Span]:
    old, new = change.before, change.after
    if old is None or new is None:
        return
    if serving_kernel(site_of(old)) != serving_kernel(site_of(new)):
        yield f"was {text_of(origin_cell(site_of(old), short))}", "dim"
    if old.error != new.error:
        yield f"now raises {new.error}" if new.error else f"no longer raises {old.error}", "mark"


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
    before, after, _, notes = comparison
    document: dict[str, object] = {"hops": hops, "before_ns": _whole_ns(before), "after_ns": _whole_ns(after)}
    if has_values(before) and has_values(after):
        hop = (difference := compare_values(before, after).first) and difference.hop
        document["first_difference"] = hop and {"op": hop.site.op, "module": hop.module, "phase": hop.phase}
    return document | {"notes": notes} if notes else document


def _route_json(route: Route | None) -> object:
    return route and {
        "from": site_of(route).served_from,
        "source": source_json(site_of(route).source),
        "calls": route.calls,
        "total_ns": route.total_ns,
        "self_ns": route.self_ns,
        "error": route.error or None,
    }
