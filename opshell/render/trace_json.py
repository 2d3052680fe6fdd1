"""A trace as JSON."""

from __future__ import annotations

import json
from collections.abc import Iterator
from functools import cache

from opshell.core.hop_table import COLUMNS, HopTable, table_of
from opshell.core.records import Culprit, Site, Trace
from opshell.core.views import TraceView
from opshell.render import EncodedJson, json_form
from opshell.render.sources import source_json
from opshell.tools.trace.showing import shown
from opshell.tools.trace.totals import by_module, by_op


@json_form(TraceView)
def view_json(view: TraceView) -> object:
    trace = shown(view)
    totals = [
        {"op": op, "key": key, "from": served_from, "calls": calls, "total_ns": total_ns, "self_ns": self_ns}
        for op, key, served_from, calls, total_ns, self_ns, _ in sorted(by_op(trace.totals), key=lambda t: str(t[:3]))
    ]
    rest: dict[str, object] = {"totals": totals, "count": trace.count, "notes": trace.notes, "hook": trace.hook}
    if view.by_module:
        rest["modules"] = [total._asdict() for total in sorted(by_module(trace.totals), key=lambda t: repr(t.module))]
    if trace.sought_nan:
        first = trace.first_nan
        rest["first_nan"] = first and _culprit_json(first.call)
        rest["first_infinity"] = first and first.infinity and _culprit_json(first.infinity)
    hops = "" if view.summary else "".join(_hop_pieces(table_of(trace.hops)))
    return EncodedJson(f'{{"hops": [{hops}], {json.dumps(rest)[1:]}')


@json_form(Trace)
def trace_json(trace: Trace) -> object:
    return view_json(TraceView(trace))


def _culprit_json(culprit: Culprit) -> dict[str, object]:
    module, phase, place = culprit.location
    where = {"file": place and place.file, "line": place and place.line}
    return {"op": culprit.op, "module": module, "phase": phase, **where, "arguments": culprit.arguments}


def _hop_pieces(table: HopTable) -> Iterator[str]:
    """Hops as JSON, piece by piece: the json module would recurse, and a runaway kernel's trace is deep."""

    @cache
    def where(location: int, thread: int, is_outermost: bool) -> str:
        module, phase, place = table.locations[location]
        fields: dict[str, object] = {"module": module, "phase": phase}
        if place and is_outermost:
            fields["caller"] = {"file": place.file, "line": place.line, "text": place.text}
        if table.threads[thread]:
            fields["thread"] = table.threads[thread]
        return _members(fields)

    site_text = cache(lambda number: _site_fields(table.sites[number]))
    texts = cache(lambda number: json.dumps(table.summaries[number]))
    stats, above = table.stats, -1
    for row, numbers in enumerate(zip(*(getattr(table, name).tolist() for name in COLUMNS), strict=True)):
        depth, site, arguments, results, location, thread, _, total_ns, self_ns = numbers
        yield "]}" * (above - depth + 1) + ", " if depth <= above else ""
        yield f'{{{site_text(site)}, "arguments": {texts(arguments)}, "results": {texts(results)}, '
        yield f'"total_ns": {total_ns}, "self_ns": {self_ns}, {where(location, thread, not depth)}, '
        if row in table.errors:
            yield _members(dict(zip(("error", "raised"), table.errors[row], strict=True))) + ", "
        if stats:
            yield _members({"stats": [result and result._asdict() for result in stats.get(row, ())]}) + ", "
        yield '"children": ['
        above = depth
    yield "]}" * (above + 1)


def _site_fields(site: Site) -> str:
    fields = {"op": site.op, "key": site.key, "keys": site.keys, "from": site.served_from}
    return _members({**fields, "source": source_json(site.source), "inferred": site.inferred})


def _members(fields: dict[str, object]) -> str:
    return json.dumps(fields)[1:-1]
