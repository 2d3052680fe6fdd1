"""A trace as a tree of hops, or as totals."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, islice

from opshell.core.errors import Place
from opshell.core.hop_table import HopTable, table_of
from opshell.core.records import Culprit, Hop, Trace
from opshell.core.views import LastHops, TraceView
from opshell.core.wording import count
from opshell.render import drawing
from opshell.render.hops import (
    Row,
    arguments_cell,
    call_line,
    caller_cell,
    failure,
    values_lines,
    walk,
    where_cell,
)
from opshell.render.lines import Line, clip, joined, note_lines, wrap
from opshell.render.sources import source_line
from opshell.render.times import duration
from opshell.render.trace_layout import Layout, empty_layout, heading, lay_out, node_line
from opshell.render.trace_totals import module_totals, op_totals
from opshell.tools.trace.folding import HopNode, Tree
from opshell.tools.trace.showing import shown
from opshell.tools.trace.totals import by_module

_ROWS_MEASURED = 5_000
_RUNNING_AT_EACH_END = 12


@drawing(TraceView)
def draw_view(view: TraceView, width: int | None) -> Iterator[Line]:
    trace = shown(view)
    if trace.hops and not view.summary:
        yield from _tree(table_of(trace.hops), view, width)
    elif trace.totals:
        yield from module_totals(by_module(trace.totals), width) if view.by_module else op_totals(trace.totals, width)
    yield from ending(view, trace, width)


@drawing(Trace)
def draw_trace(trace: Trace, width: int | None) -> Iterator[Line]:
    return draw_view(TraceView(trace), width)


def _tree(table: HopTable, view: TraceView, width: int | None) -> Iterator[Line]:
    roots = Tree(table).roots
    rows = walk(roots, empty_layout(width).deepest)
    measured = list(islice(rows, _ROWS_MEASURED))
    layout = lay_out(roots, measured, width)
    yield clip(heading(layout, layout.arguments_fit), layout.width)
    margin = (" " * layout.margin, "")
    caller, thread = _own_line(table, view.call), ""
    for row in chain(measured, rows):
        if isinstance(row.node, HopNode):
            hop = row.node.hop
            stem = (row.guide.replace("├", "│").replace("└", "│"), "guide")
            if hop.thread != thread:
                thread = hop.thread
                yield clip([margin, stem, (f"thread {thread or 'main'}", "mark")], layout.width)
            if hop.caller is not None and hop.caller != caller:
                caller = hop.caller
                yield clip([margin, stem, ("# ", "dim"), *caller_cell(caller)], layout.width)
        for line in _row_lines(row, layout, view.values):
            yield clip(line, layout.width)


def _row_lines(row: Row, layout: Layout, with_values: bool) -> Iterator[Line]:
    node, below = row.node, [(" " * layout.margin, ""), (row.guide_below, "guide")]
    room = layout.room_for_arguments if layout.arguments_fit else layout.width - layout.margin - len(row.guide_below)
    arguments = arguments_cell(node, room) if isinstance(node, HopNode) else []
    yield node_line(node, [(row.guide, "guide")], layout, arguments if layout.arguments_fit else [])
    if arguments and not layout.arguments_fit:
        yield below + [(text, "dim") for text, _ in arguments]
    if with_values and isinstance(node, HopNode):
        yield from (below + line for line in values_lines(node))
    if error := failure(node):
        yield [*below, ("✗ raised ", "error"), (error, "")]


def _own_line(table: HopTable, call: str) -> Place | None:
    """The line of the `trace` command, if it made all the calls itself. Then naming it would say nothing new."""
    first = table.location_of(0).place
    is_command = first is not None and bool(call) and call.strip() in first.text
    return first if is_command and table.where_location(lambda where: where.place == first)[table.roots].all() else None


def ending(view: TraceView, trace: Trace, width: int | None) -> Iterator[Line]:
    """The count, the notes and the first NaN. `trace` is the part that the view shows."""
    yield [(_count(view, trace), "dim")]
    if any(old and old != new for old, new in zip(view.recorded, view.selection, strict=True)):
        yield from note_lines(f"it was recorded with {view.recorded}, so it has no other hops", width)
    for note in trace.notes:
        yield from note_lines(note, width)
    if trace.first_nan:
        yield from _culprit("first NaN", trace.first_nan.call, width)
        if trace.first_nan.infinity:
            yield from _culprit("the infinity that led to it", trace.first_nan.infinity, width)
    elif trace.sought_nan:
        yield [("no op made a NaN from inputs without one", "good")]


def _count(view: TraceView, trace: Trace) -> str:
    if not trace.count:
        return "no hops: nothing went through the dispatcher"
    if (view.op or view.module) and not trace.totals:
        sought = [f"matches {view.op}"] * bool(view.op) + [f"is in a module {view.module}"] * bool(view.module)
        return f"none of the {count(trace.count, 'hop')} {' and '.join(sought)}"
    part = f" of {view.op}" * bool(view.op) + f" in {view.module}" * bool(view.module)
    matching = f"; {sum(total.calls for total in trace.totals):,}{part}" if part else ""
    whole_ns = sum(total.self_ns for total in trace.totals)
    if view.op and trace.hops:  # the totals leave out the ops that these call
        table = table_of(trace.hops)
        whole_ns = max(whole_ns, table.total_ns[table.roots].sum())
    name = f"trace {view.number}: " if view.number else ""
    return f"{name}{count(trace.count, 'hop')}{matching}, in all {duration(whole_ns)}"


def _culprit(title: str, culprit: Culprit, width: int | None) -> Iterator[Line]:
    module, phase, place = culprit.location
    yield from wrap([(title, "error"), (": ", ""), *call_line(culprit.op, module, phase)], width, 4)
    if place:
        yield clip([("  at ", "dim"), *caller_cell(place)], width)
    if culprit.arguments:
        yield from wrap([("  given ", "dim"), (", ".join(culprit.arguments), "argument")], width, 8)


@drawing(LastHops)
def draw_last_hops(last: LastHops, width: int | None) -> Iterator[Line]:
    when = "in these hops, the innermost last" if last.running else "outside all hops"
    yield [("error", "error"), (f": the program was killed by {last.signal} {when}", "")]
    for root in last.running:
        thread = [(f"thread {root.thread}", "mark")] if root.thread else []
        if where := joined(
            [thread, where_cell(root.module, root.phase), caller_cell(root.caller) if root.caller else []]
        ):
            yield [("  ", ""), *where]
        left_out = sum(1 for _ in _innermost_hops(root)) - 2 * _RUNNING_AT_EACH_END  # of a runaway recursion
        for depth, hop in enumerate(_innermost_hops(root)):
            indent = ("  " * (2 + min(depth, _RUNNING_AT_EACH_END)), "")
            if not 0 <= depth - _RUNNING_AT_EACH_END < left_out:
                name = [indent, (hop.site.op, "op"), (f"({', '.join(hop.arguments)})", "argument")]
                yield joined([name, [(hop.site.key, "key")], source_line(hop.site.source)])
            elif depth == _RUNNING_AT_EACH_END:
                yield [indent, (f"… {left_out:,} more", "dim")]


def _innermost_hops(hop: Hop) -> Iterator[Hop]:
    yield hop
    while hop.children:
        hop = hop.children[-1]
        yield hop
