"""What changed between two traces."""

from __future__ import annotations

from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Literal, NamedTuple

from opshell.core.errors import CommandError
from opshell.core.hop_table import table_of
from opshell.core.records import Site, Trace
from opshell.core.views import TraceComparison, TraceView
from opshell.tools.trace.routes import Route, Routes, routes_of


class Change(NamedTuple):
    depth: int
    kind: Literal["same", "added", "removed", "changed"]
    before: Route | None
    after: Route | None

    @property
    def site(self) -> Site:
        return site_of(self.after or self.before)


def site_of(route: Route | None) -> Site:
    """Compared routes are not grouped by module, so each has a site."""
    assert route is not None
    assert route.site is not None
    return route.site


def comparison_of(before: TraceView, after: TraceView, names: tuple[str, str]) -> TraceComparison:
    for view, name in zip((before, after), names, strict=True):
        if view.trace.totals and not view.trace.hops:
            raise CommandError(f"{name} kept only its totals", hint="trace it again without --summary")
    notes = [f"{name} {note}" for view, name in zip((before, after), names, strict=True) for note in _gaps(view)]
    return TraceComparison(before.trace, after.trace, names, tuple(notes))


def _gaps(view: TraceView) -> Iterator[str]:
    if any(view.recorded):
        yield f"was recorded with {view.recorded}, so its other hops are not compared"
    elif (kept := len(table_of(view.trace.hops))) < view.trace.count:
        yield f"kept only {kept:,} of its {view.trace.count:,} hops, so the others are not compared"


def compare(before: Trace, after: Trace) -> list[Change]:
    """The routes of both traces as one tree, parents before their children."""
    changes = []
    pending = list(_paired(routes_of(table_of(before.hops)), routes_of(table_of(after.hops)), 0))[::-1]
    while pending:
        change = pending.pop()
        changes.append(change)
        old, new = (route.children if route else {} for route in (change.before, change.after))
        pending += list(_paired(old, new, change.depth + 1))[::-1]
    return changes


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
    return serving_kernel(site_of(route)), route.calls, route.error


def serving_kernel(site: Site) -> tuple[object, ...]:
    """The engine's own kernels move to other lines and files with each version, and are still the same ones."""
    source = site.source
    return site.served_from, source.origin if source and source.origin in ("pytorch", "builtin") else source
