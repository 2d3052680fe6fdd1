"""All that is known of one row of a trace: its arguments, its key set, and why its kernel won."""

from __future__ import annotations

from collections.abc import Iterator

from opshell.core.records import Call, Site, Step, Table, TableEntry
from opshell.render.hops import caller_cell, failure, name_cell
from opshell.render.lines import Line, columns, count, wrap
from opshell.render.sources import shadow_line, source_line
from opshell.render.times import duration
from opshell.render.why import key_list
from opshell.tools.trace.folding import HopNode, Node
from opshell.tools.why import explain


def hop_details(node: Node, table: Table | None, width: int) -> Iterator[Line]:
    if not isinstance(node, HopNode):
        time = (f", in all {duration(node.total_ns)}\n", "dim")
        return wrap([*name_cell(node, False), time, (failure(node), "error")], width)
    return columns(([[(title, "dim")], line] for title, line in _facts(node, table)), (), width)


def _facts(node: HopNode, table: Table | None) -> Iterator[tuple[str, Line]]:
    hop, site = node.hop, node.hop.site
    vary = " (the first call's; they vary)" if node.arguments_vary else ""
    yield "call", [(site.op, "op"), (f"({', '.join(hop.arguments)})", "argument"), (vary, "dim")]
    if hop.error:
        yield "raised" if hop.raised else "passed on", [(hop.error, "error")]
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
        yield "kernel", [*source_line(site.source), (" (no longer serves this key)" * is_gone, "mark")]
        yield from (("", shadow_line(shadowed)) for shadowed in (now.shadowed if now and not is_gone else ()))
    if site.inferred:
        yield "", [("the tracer inferred this hop, and did not see it", "mark")]
    calls = f" in {count(len(node.hops), 'call')}" if len(node.hops) > 1 else ""
    yield "time", [(f"{duration(node.total_ns)}{calls}, of which {duration(node.self_ns)} in this kernel", "")]
    if hop.thread:
        yield "thread", [(hop.thread, "")]
    if caller := next((each.hop.caller for each in _way_up(node) if each.hop.caller), None):
        yield "from", caller_cell(caller)


def _way_up(node: Node | None) -> Iterator[HopNode]:
    while node is not None:
        if isinstance(node, HopNode):
            yield node
        node = node.parent


def _steps(site: Site, table: Table | None) -> list[Step]:
    """The keys of a hop's set down to its own. The table may have changed since, so what the hop saw overrules it."""
    entries = {key: TableEntry(key, "fallback", fallthrough=True) for key in (table.entries if table else site.keys)}
    entries[site.key] = TableEntry(site.key, site.served_from, source=site.source)
    steps = explain(Call(site.op, (), (*site.keys, site.key), ()), Table(site.op, "", entries)).steps
    own = next((number for number, step in enumerate(steps) if step.key == site.key), -1)
    return list(steps[: own + 1])
