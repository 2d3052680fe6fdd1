"""Hand-made traces, for tests of what is done with them."""

from opshell.core.records import Hop, Site, Source, Total, Trace

BUILTIN = Source("builtin")


def hop(name, *children, key="CPU", self_ns=1000, served_from=None, source=BUILTIN, arguments=("f32[2]",), **fields):
    site = Site(name if "::" in name else f"aten::{name}", key, (key,), served_from or key, source)
    return Hop(site, arguments, 0, self_ns + sum(child.total_ns for child in children), self_ns, children, **fields)


def trace_of(*roots, notes=()):
    sums = {}
    pending = list(roots)
    for each in pending:
        pending += each.children
        row = sums.setdefault((each.site.op, each.site.key, each.site.served_from), [0, 0, 0])
        row[0] += 1
        row[1] += each.total_ns
        row[2] += each.self_ns
    totals = sorted((Total(*name, *row) for name, row in sums.items()), key=lambda total: -total.self_ns)
    return Trace(roots, totals, len(pending), notes)
