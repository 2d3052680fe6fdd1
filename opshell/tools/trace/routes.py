"""A trace with all hops merged that were reached the same way, for comparisons and for the flame view."""

from __future__ import annotations

import copy

from opshell.core.hop_table import HopTable, numbered
from opshell.core.records import Site
from opshell.tools.trace.groups import Path, Stretches


class Route:
    """All the hops of a trace that were reached through the same ops and keys, or all the calls of one module."""

    def __init__(self, site: Site | None, path: Path = ()) -> None:
        self.site = site  # None for a module or a phase
        self.path = path
        self.paths = [path]  # with those of the like modules that it stands for too
        self.calls = self.total_ns = self.self_ns = 0
        self.first = self.slowest = 0  # the rows of these two of its hops
        self.error = ""
        self.children: Routes = {}


Routes = dict[tuple[str, ...], Route]  # by op and key, or by the last part of the path


def routes_of(table: HopTable, *, by_module: bool = False) -> Routes:
    """In the order in which they first ran. With `by_module`, they stand inside their phases and modules."""
    import numpy as np

    if not len(table):
        return {}
    top = Route(None)
    routes, above = [top], np.zeros(len(table.roots), np.int64)
    if by_module:
        stretches = Stretches(table)
        above = stretches.numbers(stretches.paths).astype(np.int64)
        routes = [_module_route(top, path) for path in dict.fromkeys(stretches.paths)]
    kernel, names = numbered((site[:2] for site in table.sites), table.site)
    route_of = np.zeros(len(table), np.int64)
    for depth, rows in enumerate(table.levels):
        above = route_of[table.parent[rows]] if depth else above
        keys, first, inverse = np.unique(above * len(names) + kernel[rows], return_index=True, return_inverse=True)
        times = table.total_ns[rows]
        longest, slowest = np.zeros(len(keys), np.int64), rows[first]
        np.maximum.at(longest, inverse, times)
        is_longest = times == longest[inverse]
        slowest[inverse[is_longest]] = rows[is_longest]
        sums = [np.bincount(inverse, weights).astype(np.int64) for weights in (None, times, table.self_ns[rows])]
        route_of[rows] = len(routes) + inverse
        new = [Route(table.site_of(row)) for row in rows[first].tolist()]
        for route, numbers in zip(new, np.stack([*sums, rows[first], slowest], 1).tolist(), strict=True):
            route.calls, route.total_ns, route.self_ns, route.first, route.slowest = numbers
        for index in first.argsort().tolist():
            parent, name = divmod(keys.item(index), len(names))
            routes[parent].children[names[name]] = new[index]
        routes += new
    for row, (text, _) in table.errors.items():
        routes[route_of[row]].error = text
    _add_up(top, table)
    return top.children


def with_like_modules_merged(routes: Routes, table: HopTable) -> Routes:
    """The members of a list of modules become one route, if they have the same routes directly inside them."""
    families: dict[object, list[tuple[tuple[str, ...], Route]]] = {}
    for name, route in routes.items():
        is_member = route.site is None and route.path[-1].isdecimal()
        families.setdefault(frozenset(route.children) if is_member else name, []).append((name, route))
    merged = {}
    for family in families.values():
        name, route = family[0]
        if route.site is None:
            route = _sum([member for _, member in family], table)
            route.children = with_like_modules_merged(route.children, table)
        merged[name] = route
    return merged


def _sum(routes: list[Route], table: HopTable) -> Route:
    total = copy.copy(routes[0])
    if len(routes) == 1:
        return total
    total.paths = [path for route in routes for path in route.paths]
    for name in ("calls", "total_ns", "self_ns"):
        setattr(total, name, sum(getattr(route, name) for route in routes))
    total.slowest = max((route.slowest for route in routes), key=table.total_ns.item)
    total.error = max(route.error for route in routes)
    names = dict.fromkeys(name for route in routes for name in route.children)
    total.children = {
        name: _sum([route.children[name] for route in routes if name in route.children], table) for name in names
    }
    return total


def _module_route(route: Route, path: Path) -> Route:
    for length, part in enumerate(path, 1):
        route = route.children.get((part,)) or route.children.setdefault((part,), Route(None, path[:length]))
    return route


def _add_up(module: Route, table: HopTable) -> None:
    inside = list(module.children.values())
    for route in inside:
        if route.site is None:
            _add_up(route, table)
    module.calls, module.total_ns = sum(route.calls for route in inside), sum(route.total_ns for route in inside)
    module.first = min(route.first for route in inside)
    module.slowest = max((route.slowest for route in inside), key=table.total_ns.item)
