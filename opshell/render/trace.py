"""A trace as a tree of hops, as totals, and as JSON."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from opshell.core.errors import Place
from opshell.core.records import Hop, Site, Total, Trace
from opshell.core.views import TraceView
from opshell.render import EncodedJson, drawing, json_form
from opshell.render.hops import (
    LEAST_FOR_ORIGIN,
    WIDEST_NAME,
    Row,
    arguments_cell,
    caller_cell,
    failure,
    name_cell,
    op_name,
    origin_cell,
    times_cell,
    times_heading,
    walk,
)
from opshell.render.lines import GAP, Line, clip, columns, count, is_narrow, joined, pad, text_of, width_of, wrap
from opshell.render.sources import alias_name, source_json
from opshell.render.times import BAR_CELLS, SUMMARY_HEADING, TIME_WIDTH, duration, time_bar, time_cell
from opshell.tools.trace.filters import select
from opshell.tools.trace.folding import HopNode, Node, fold

_LONGEST_LINE = 240  # where there is no terminal to say
_ROOM_FOR_ARGUMENTS = 24  # is enough for their column, even if some are clipped in it
_ROWS_MEASURED = 500


class Layout(NamedTuple):
    """How hops are set in the room that there is."""

    width: int
    short: bool  # leave out `aten::`, and shorten alias keys
    bar_cells: int
    longest_ns: int
    name: int = 0
    key: int = 0
    origin: int = 0
    arguments: int = 0  # what the longest would need

    @property
    def margin(self) -> int:
        return 2 * TIME_WIDTH + self.bar_cells + 3

    @property
    def deepest(self) -> int:
        return max(min((self.width - self.margin - 36) // 2, 24), 3)

    @property
    def room_for_arguments(self) -> int:
        return self.width - self.margin - self.name - self.key - self.origin - 3 * len(GAP)

    @property
    def arguments_fit(self) -> bool:
        return self.room_for_arguments >= min(self.arguments, _ROOM_FOR_ARGUMENTS)


def lay_out(nodes: Sequence[Node], width: int | None, marks: int = 0) -> Layout:
    """Whole names if the arguments still fit beside them, and else short ones. `marks` is room before each name."""
    longest_ns = max([node.total_ns for node in nodes], default=0)
    layout = Layout(width or _LONGEST_LINE, is_narrow(width), 5 if is_narrow(width) else BAR_CELLS, longest_ns)
    layout = _measured(nodes, layout, marks)
    if not layout.arguments_fit and not layout.short:
        layout = _measured(nodes, layout._replace(short=True), marks)
    # A few long names run over their column, so that the others keep their keys and kernels in sight.
    room = layout.width - layout.margin - layout.key - 2 * len(GAP) - min(layout.origin, LEAST_FOR_ORIGIN)
    return layout._replace(name=max(min(layout.name, room), 0))


def _measured(nodes: Sequence[Node], layout: Layout, marks: int) -> Layout:
    name, key, origin, arguments = len("op"), len("key"), len("kernel"), len("arguments")
    for node, guide, _ in islice(walk(nodes, layout.deepest), _ROWS_MEASURED):
        if isinstance(node, HopNode):
            name = max(name, len(guide) + marks + width_of(name_cell(node, layout.short)))
            key = max(key, len(node.hop.site.key))
            origin = max(origin, width_of(origin_cell(node.hop.site, layout.short)))
            arguments = max(arguments, width_of(arguments_cell(node)))
    return layout._replace(name=min(name, WIDEST_NAME), key=key, origin=origin, arguments=arguments)


def heading(layout: Layout, with_arguments: bool) -> Line:
    names = ["op".ljust(layout.name), "key".ljust(layout.key), "kernel".ljust(layout.origin), "arguments"]
    return [*times_heading(layout.bar_cells), (" " + GAP.join(names if with_arguments else names[:-1]).rstrip(), "dim")]


def node_line(node: Node, guide: Line, layout: Layout, last_cell: Line) -> Line:
    times = [*times_cell(node, layout.longest_ns, layout.bar_cells), (" ", "")]
    name = guide + name_cell(node, layout.short)
    if not isinstance(node, HopNode):
        return times + joined([name, last_cell])
    site = node.hop.site
    key, origin = [(site.key.ljust(layout.key), "key")], origin_cell(site, layout.short)
    return times + joined([pad(name, layout.name), key, pad(origin, layout.origin if last_cell else 0), last_cell])


def _row_lines(row: Row, layout: Layout) -> Iterator[Line]:
    below = [(" " * layout.margin, ""), (row.guide_below, "guide")]
    arguments = arguments_cell(row.node) if isinstance(row.node, HopNode) else []
    yield node_line(row.node, [(row.guide, "guide")], layout, arguments if layout.arguments_fit else [])
    if arguments and not layout.arguments_fit:
        yield [*below, (f"({text_of(arguments[:1])})", "dim"), *arguments[1:]]
    if error := failure(row.node):
        yield [*below, ("✗ raised ", "error"), (error, "")]


def _tree(hops: Sequence[Hop], call: str, width: int | None) -> Iterator[Line]:
    nodes = fold(hops)
    layout = lay_out(nodes, width)
    yield clip(heading(layout, layout.arguments_fit), layout.width)
    margin = (" " * layout.margin, "")
    caller, thread = _own_line(hops, call), ""
    for row in walk(nodes, layout.deepest):
        if isinstance(row.node, HopNode):
            hop = row.node.hop
            stem = (row.guide.replace("├", "│").replace("└", "│"), "guide")
            if hop.thread != thread:
                thread = hop.thread
                yield clip([margin, stem, (f"thread {thread or 'main'}", "mark")], layout.width)
            if hop.caller is not None and hop.caller != caller:
                caller = hop.caller
                yield clip([margin, stem, ("# ", "dim"), *caller_cell(caller)], layout.width)
        for line in _row_lines(row, layout):
            yield clip(line, layout.width)


def _own_line(hops: Sequence[Hop], call: str) -> Place | None:
    """The line of the `trace` command, if it made all the calls itself. Then naming it would say nothing new."""
    first = hops[0].caller
    is_command = first is not None and bool(call) and call.strip() in first.text
    return first if is_command and all(hop.caller == first for hop in hops) else None


def _summary(totals: Sequence[Total], width: int | None) -> Iterator[Line]:
    short = is_narrow(width)
    cells = 3 if short else BAR_CELLS
    whole_ns = sum(total.self_ns for total in totals) or 1
    longest_ns = max(total.self_ns for total in totals)
    times = f"{'self':>{TIME_WIDTH}} {'total':>{TIME_WIDTH}} {'':{cells + 5}}"
    calls_width = max(len(SUMMARY_HEADING), *(len(f"{total.calls:,}") for total in totals))
    rows: list[list[Line]] = [[[(name, "dim")] for name in (times, SUMMARY_HEADING, "op", "key", "from")]]
    for total in totals:
        share = (f" {total.self_ns / whole_ns:4.0%} ", "dim")
        bar = time_bar(total.self_ns, longest_ns, cells)
        rows.append(
            [
                [time_cell(total.self_ns), (" ", ""), time_cell(total.total_ns, "dim"), share, bar],
                [(f"{total.calls:{calls_width},}", "")],
                clip([(op_name(total.op, short), "op")], width and max(width // 3, 12)),
                [(total.key, "key")],
                []
                if total.served_from == total.key
                else [(alias_name(total.served_from or "no kernel", short), "dim")],
            ]
        )
    return (clip(line, width) for line in columns(rows))


def _footer(view: TraceView, shown: Trace, width: int | None) -> Iterator[Line]:
    trace = view.trace
    if not trace.count:
        yield [("no hops: nothing went through the dispatcher", "dim")]
    elif view.op and not shown.totals:
        yield [(f"none of the {count(trace.count, 'hop')} matches {view.op}", "dim")]
    else:
        whole_ns = sum(total.self_ns for total in trace.totals)
        matching = f"; {sum(total.calls for total in shown.totals):,} of {view.op}" if view.op else ""
        name = f"trace {view.number}: " if view.number else ""
        yield [(f"{name}{count(trace.count, 'hop')}{matching}, in all {duration(whole_ns)}", "dim")]
    for note in trace.notes:
        yield from wrap([("note", "warning"), (f": {note}", "")], width, 6)


@drawing(TraceView)
def draw_view(view: TraceView, width: int | None) -> Iterator[Line]:
    shown = _selected(view)
    body: Iterator[Line] = iter(())
    if shown.hops:
        body = _tree(shown.hops, view.call, width)
    elif shown.totals and (view.summary or not view.trace.hops):
        body = _summary(shown.totals, width)
    return chain(body, _footer(view, shown, width))


def _selected(view: TraceView) -> Trace:
    return select(view.trace._replace(hops=()) if view.summary else view.trace, view.op, view.depth)


@drawing(Trace)
def draw_trace(trace: Trace, width: int | None) -> Iterator[Line]:
    return draw_view(TraceView(trace), width)


@json_form(TraceView)
def view_json(view: TraceView) -> object:
    trace = _selected(view)
    totals = [
        {"op": op, "key": key, "from": served_from, "calls": calls, "total_ns": total_ns, "self_ns": self_ns}
        for op, key, served_from, calls, total_ns, self_ns, _ in sorted(trace.totals, key=lambda total: str(total[:3]))
    ]
    rest = json.dumps({"totals": totals, "count": trace.count, "notes": trace.notes})
    return EncodedJson(f'{{"hops": [{"".join(_hop_pieces(trace.hops))}], {rest[1:]}')


@json_form(Trace)
def trace_json(trace: Trace) -> object:
    return view_json(TraceView(trace))


def _hop_pieces(roots: Sequence[Hop]) -> Iterator[str]:
    """Hops as JSON, piece by piece: the json module would recurse, and a runaway kernel's trace is deep."""
    sites: dict[int, str] = {}
    pending = [enumerate(roots)]
    while pending:
        for number, hop in pending[-1]:
            site = sites.get(id(hop.site)) or sites.setdefault(id(hop.site), _site_fields(hop.site))
            yield f'{", " if number else ""}{{{site}, {_hop_fields(hop)}, "children": ['
            pending.append(enumerate(hop.children))
            break
        else:
            pending.pop()
            yield "]}" if pending else ""


def _site_fields(site: Site) -> str:
    fields = {"op": site.op, "key": site.key, "keys": site.keys, "from": site.served_from}
    return json.dumps({**fields, "source": source_json(site.source), "inferred": site.inferred})[1:-1]


def _hop_fields(hop: Hop) -> str:
    fields: dict[str, object] = {"arguments": hop.arguments, "total_ns": hop.total_ns, "self_ns": hop.self_ns}
    if hop.error:
        fields |= {"error": hop.error, "raised": hop.raised}
    if hop.caller:
        fields["caller"] = {"file": hop.caller.file, "line": hop.caller.line, "text": hop.caller.text}
    if hop.thread:
        fields["thread"] = hop.thread
    return json.dumps(fields)[1:-1]
