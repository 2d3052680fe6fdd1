"""All that is known of one row of a trace: its arguments, its key set, and why its kernel won."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import chain

from opshell.core.records import Call, Site, Step, Table, TableEntry
from opshell.core.wording import count
from opshell.render.hops import caller_cell, failure, name_cell, op_label, stats_cell, where_cell
from opshell.render.lines import Line, columns, joined, wrap
from opshell.render.sources import shadow_line, source_line
from opshell.render.times import duration
from opshell.render.why import key_list
from opshell.tools.trace.folding import CallsNode, HopNode, ModuleNode, Node
from opshell.tools.why import explain

_KERNELS_LISTED = 6
_OPS_IN_A_ROW = 3
_LEAST_SHARE = 0.1


def details(node: Node, table: Table | None, width: int, is_foreign: bool = False) -> Iterator[Line]:
    """`table` is the op's table as it is now. A foreign trace is of another engine, whose tables are not known."""
    if not isinstance(node, HopNode):
        error = [(f"\n{failure(node)}", "error")] if failure(node) else []
        return chain(wrap(call_text(node) + error, width), columns(_busiest(node), {0, 1}))
    return columns(([[(title, "dim")], line] for title, line in _facts(node, table, is_foreign)), (), width)


def _busiest(node: Node) -> Iterator[list[Line]]:
    """The kernels with the most self time in a module or a loop."""
    times: Counter[tuple[str, str]] = Counter()
    for site, self_ns in node.self_times:
        times[site.op, site.key] += self_ns
    for (op, key), self_ns in times.most_common(_KERNELS_LISTED):
        share = f"{self_ns / (node.total_ns or 1):.0%}"
        yield [[(duration(self_ns), "time")], [(share, "dim")], [(op, "op")], [(key, "key")]]


def busiest_ops(node: Node) -> Line:
    """In a few words, where the time of a module or a loop went."""
    times: Counter[str] = Counter()
    for site, self_ns in node.self_times:
        times[site.op] += self_ns
    shares = ((op, self_ns / (node.total_ns or 1)) for op, self_ns in times.most_common(_OPS_IN_A_ROW))
    return [(", ".join(f"{share:.0%} {op_label(op, True)}" for op, share in shares if share >= _LEAST_SHARE), "dim")]


def call_text(node: Node) -> Line:
    """A row in full, as it is copied."""
    time = (f"  {duration(node.total_ns)}", "dim")
    if not isinstance(node, HopNode):
        hops = f" in {count(node.length * len(node.starts), 'hop')}"
        phase = f" of the {node.phase}" if isinstance(node, ModuleNode) and node.name else ""
        name = name_cell(node, False)[: 1 if isinstance(node, CallsNode) else None]
        name = [(text.removesuffix(": "), role) for text, role in name]
        return [*name, (phase, "dim"), time, (hops, "dim")]
    return joined([_call(node), [(node.hop.site.key, "key"), time], _origin(node)])


def _call(node: HopNode) -> Line:
    hop = node.hop
    results = [(" → ", "dim"), (", ".join(hop.results), "result")] if hop.results else []
    return [(hop.site.op, "op"), (f"({', '.join(hop.arguments)})", "argument"), *results]


def _origin(node: HopNode) -> Line:
    module, phase, place = node.tree.table.location_of(node.starts[0])
    return joined([where_cell(module, phase), caller_cell(place) if place else []])


def _facts(node: HopNode, table: Table | None, is_foreign: bool) -> Iterator[tuple[str, Line]]:
    hop, site = node.hop, node.hop.site
    several = [(f" (the first of {len(node.starts):,})", "dim")] if len(node.starts) > 1 else []
    yield "call", _call(node) + several
    yield from (("values", stats_cell(stats)) for stats in hop.stats if stats)
    if hop.error:
        yield "raised" if hop.raised else "passed on", [(hop.error, "error")]
    if origin := _origin(node):
        yield "from", origin
    yield "key set", key_list(site.keys)
    steps = _steps(site, table)
    skipped = [step.key for step in steps if step.outcome == "fallthrough"]
    above = node.parent.hop if isinstance(node.parent, HopNode) else None
    why: Line = []
    if above and above.site.op == site.op:
        how = "redispatched" if above.arguments == hop.arguments else "passed on other arguments"
        why.append((f"{above.site.key} {how}; ", "dim"))
    if skipped:
        why.append((f"{', '.join(skipped)} fell through; ", "dim"))
    rule = f": {steps[-1].rule}" if steps else ""
    yield "why", [*why, (site.key, "key"), (" wins" if site.served_from else " has no kernel", "title"), (rule, "")]
    if site.source is not None:
        now = table.entries.get(site.key) if table else None
        is_gone = now is None or now.source is None or now.source[:3] != site.source[:3]
        yield (
            "kernel",
            [*source_line(site.source), (" (no longer serves this key)" * (is_gone and not is_foreign), "mark")],
        )
        yield from (("", shadow_line(shadowed)) for shadowed in (now.shadowed if now and not is_gone else ()))
    if site.inferred:
        yield "", [("the tracer inferred this hop, and did not see it", "mark")]
    calls = f" in {count(len(node.starts), 'call')}" if len(node.starts) > 1 else ""
    yield "time", [(f"{duration(node.total_ns)}{calls}, of which {duration(node.self_ns)} in this kernel", "")]
    if hop.thread:
        yield "thread", [(hop.thread, "")]


def _steps(site: Site, table: Table | None) -> list[Step]:
    """The keys of a hop's set down to its own. The table may have changed since, so what the hop saw overrules it."""
    entries = {key: TableEntry(key, "fallback", fallthrough=True) for key in (table.entries if table else site.keys)}
    entries[site.key] = TableEntry(site.key, site.served_from, source=site.source)
    steps = explain(Call(site.op, (), (*site.keys, site.key), ()), Table(site.op, "", entries)).steps
    own = next((number for number, step in enumerate(steps) if step.key == site.key), -1)
    return list(steps[: own + 1])
