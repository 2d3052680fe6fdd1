"""The part of a trace that `--op` and `--depth` ask for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from functools import cache

from opshell.core.records import Hop, Trace


def select(trace: Trace, op: str = "", depth: int | None = None) -> Trace:
    """Keep the hops of the ops that match a glob, with what they call, down to `depth` levels."""
    hops, totals = trace.hops, trace.totals
    if op:
        matches = op_matcher(op)
        hops = _outermost(hops, matches)
        totals = [total for total in totals if matches(total.op)]
    if depth is not None:
        hops = _top_levels(hops, depth)
    return trace._replace(hops=hops, totals=totals)


def op_matcher(glob: str) -> Callable[[str], bool]:
    """A glob may leave out the namespace and the overload."""
    if glob.startswith("torch.ops."):
        glob = glob.removeprefix("torch.ops.").replace(".", "::", 1)
    glob = glob.removesuffix(".default")

    @cache
    def matches(op: str) -> bool:
        names = (op, op.rpartition("::")[2])
        return any(fnmatchcase(name, glob) or fnmatchcase(name.partition(".")[0], glob) for name in names)

    return matches


def _outermost(roots: Sequence[Hop], matches: Callable[[str], bool]) -> list[Hop]:
    found = []
    for root in roots:
        pending = [root]
        while pending:
            hop = pending.pop()
            if matches(hop.site.op):
                found.append(hop if hop is root else hop._replace(caller=root.caller))
            else:
                pending.extend(reversed(hop.children))
    return found


def _top_levels(roots: Sequence[Hop], depth: int) -> list[Hop]:
    kept: list[Hop] = []
    pending = [(roots, kept, depth)]
    while pending:
        hops, copies, levels = pending.pop()
        for hop in hops:
            if not hop.children:
                copies.append(hop)
                continue
            children: list[Hop] = []
            copies.append(hop._replace(children=children))
            if levels > 1:
                pending.append((hop.children, children, levels - 1))
    return kept
