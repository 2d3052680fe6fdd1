"""What changed between two traces."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import Literal, NamedTuple

from opshell.core.records import Hop, Site, Trace


class Route:
    """All the hops of a trace that were reached through the same ops and keys."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self.calls = self.total_ns = self.self_ns = 0
        self.error = ""
        self.children: Routes = {}


Routes = dict[tuple[str, str], Route]


class Change(NamedTuple):
    depth: int
    kind: Literal["same", "added", "removed", "changed"]
    before: Route | None
    after: Route | None

    @property
    def site(self) -> Site:
        route = self.after or self.before
        assert route is not None
        return route.site


def compare(before: Trace, after: Trace) -> list[Change]:
    """The routes of both traces as one tree, parents before their children."""
    changes = []
    pending = list(_paired(_routes(before.hops), _routes(after.hops), 0))[::-1]
    while pending:
        change = pending.pop()
        changes.append(change)
        old, new = (route.children if route else {} for route in (change.before, change.after))
        pending += list(_paired(old, new, change.depth + 1))[::-1]
    return changes


def _routes(roots: Sequence[Hop]) -> Routes:
    outermost: Routes = {}
    pending = [(roots, outermost)]
    for hops, routes in pending:
        for hop in hops:
            name = (hop.site.op, hop.site.key)
            route = routes.get(name) or routes.setdefault(name, Route(hop.site))
            route.calls += 1
            route.total_ns += hop.total_ns
            route.self_ns += hop.self_ns
            route.error = hop.error or route.error
            if hop.children:
                pending.append((hop.children, route.children))
    return outermost


def _paired(before: Routes, after: Routes, depth: int) -> Iterator[Change]:
    old_names, new_names = list(before), list(after)
    for _, old_start, old_end, new_start, new_end in SequenceMatcher(None, old_names, new_names, False).get_opcodes():
        for name in old_names[old_start:old_end]:
            if name not in after:
                yield Change(depth, "removed", before[name], None)
        for name in new_names[new_start:new_end]:
            old, new = before.get(name), after[name]
            if old is None:
                yield Change(depth, "added", None, new)
            else:
                yield Change(depth, "same" if _outcome(old) == _outcome(new) else "changed", old, new)


def _outcome(route: Route) -> tuple[object, ...]:
    return route.site.served_from, route.site.source, route.calls, route.error
