"""A trace as a short tree: grouped by phase and module, with like calls, like modules, loops and cycles standing once.

Two hops are alike when they took the same kernels all the way down and have as many NaNs and infinities in their
results, whatever their arguments and times. Nothing here recurses over hops, and a node's children are worked out only
when they are asked for.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from functools import cache, cached_property
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

from opshell.core.hop_table import HopTable, numbered, table_of
from opshell.core.records import Hop, Site
from opshell.tools.trace.groups import Path, Stretches, merged_name, pattern
from opshell.tools.trace.repeats import Run, find_runs

if TYPE_CHECKING:
    from opshell.core.hop_table import Column

_FEWEST_TURNS = 3  # of a cycle
_FEWEST_GATHERED = 2
_OPS_NAMED = 20
_TOKEN_BYTES = 24


class Node:
    """A row of the folded tree. It stands for `length` rows of the table from each of `starts`."""

    def __init__(self, tree: Tree, parent: Node | None, starts: list[int], length: int, repeats: int = 1) -> None:
        self.tree = tree
        self.parent = parent
        self.starts = starts
        self.length = length
        self.repeats = repeats  # how many times in a row it came

    @cached_property
    def total_ns(self) -> int:
        return self.tree.time_of(self.starts, self.length)

    @property
    def has_children(self) -> bool:
        """It is known without working them out."""
        return True

    @cached_property
    def children(self) -> Sequence[Node]:
        return ()

    def holds(self, row: int) -> bool:
        at = bisect_right(self.starts, row)
        return at > 0 and row < self.starts[at - 1] + self.length

    @cached_property
    def self_times(self) -> list[tuple[Site, int]]:
        """The time that each site took in this node, the longest first."""
        import numpy as np

        table = self.tree.table
        rows = np.add.outer(self.starts, np.arange(self.length)).ravel()
        times = np.bincount(table.site[rows], table.self_ns[rows])
        return [(table.sites[site], int(times[site])) for site in (-times).argsort().tolist() if times[site]]

    def has(self, kind: str) -> bool:
        """Whether a result in it has a `nan`, or an `inf`."""
        rows = self.tree.nonfinite[kind]
        return bisect_right(rows, self.starts[0] - 1) < bisect_right(rows, self.starts[0] + self.length - 1)


class HopNode(Node):
    """One hop, or several that are alike. `hop` is the first."""

    @cached_property
    def hop(self) -> Hop:
        return self.tree.table.hop(self.starts[0])

    @cached_property
    def total_ns(self) -> int:
        return self._sum(self.tree.table.total_ns)

    @property
    def self_ns(self) -> int:
        return self._sum(self.tree.table.self_ns)

    def _sum(self, column: Column) -> int:
        return sum(map(column.item, self.starts))

    @cached_property
    def arguments_vary(self) -> bool:
        table = self.tree.table
        numbers = set(map(table.arguments.item, self.starts))
        return any(table.summaries[number] != self.hop.arguments for number in numbers)

    @property
    def has_children(self) -> bool:
        return self.length > 1

    @cached_property
    def children(self) -> Sequence[Node]:
        if self.length == 1:
            return ()
        first = self.starts[0]
        rows = self.tree.table.children(first)
        nodes = self.tree.fold(_Items([*rows, first + self.length], {}), self)
        if self.hop.error and isinstance(last := nodes[-1], HopNode):
            nodes[-1] = _as_cycle(last) or last
        return nodes


class ModuleNode(Node):
    """The calls that one module made in a row, or those of a phase. Like modules of a list share a node."""

    level = 0  # the length of its path
    stretches = range(0)

    @cached_property
    def name(self) -> str:
        """Empty for a phase, and for the outermost module."""
        return merged_name(list(dict.fromkeys(self.tree.path_at(start)[: self.level] for start in self.starts)))

    @property
    def phase(self) -> str:
        return self.tree.path_at(self.starts[0])[0]

    @cached_property
    def children(self) -> Sequence[Node]:
        return self.tree.fold(self.tree.grouped(self.stretches, self.level), self)


class _SequenceNode(Node):
    items: _Items

    @cached_property
    def children(self) -> Sequence[Node]:
        return self.tree.fold(self.items, self)


class LoopNode(_SequenceNode):
    """A sequence that came `repeats` times in a row. Its children are the sequence."""


class PartNode(_SequenceNode):
    """A part of a sequence that is too long to fold at once. `first` is its place there, from 0."""

    first = 0


class CallsNode(_SequenceNode):
    """Calls that stand between modules, gathered so that the modules stand out."""

    @cached_property
    def ops(self) -> list[str]:
        """The first few different ones."""
        return list(dict.fromkeys(self.tree.table.site_of(row).op for row in self.items.bounds[:-1][:_OPS_NAMED]))


class CycleNode(Node):
    """The further turns of a cycle of `turn` hops. Its child, if any, is the hop that left the cycle and raised."""

    turn = 0
    error = ""

    @property
    def has_children(self) -> bool:
        return bool(self.children)


class _Items(NamedTuple):
    """Hops and groups that stand side by side. Item `i` has the rows from `bounds[i]` to `bounds[i + 1]`."""

    bounds: list[int]
    groups: dict[int, tuple[range, int]]  # by its first row, a group's stretches and the length of its path

    @property
    def size(self) -> int:
        return len(self.bounds) - 1

    def part(self, start: int, stop: int) -> _Items:
        return _Items(self.bounds[start : stop + 1], self.groups)


class Tree:
    """Without `repeats`, only cycles are folded. The hop at the row `apart` is like no other.

    `most` is for a tree that is opened row by row. A sequence of more items than that is cut into parts, so that a huge
    trace opens at once, and the calls between two modules are gathered in one row.
    """

    def __init__(self, table: HopTable, repeats: bool = True, apart: int | None = None, most: int = 0) -> None:
        self.table, self._folds_repeats, self._apart, self._most = table, repeats, apart, most
        self._stretches = Stretches(table)
        self._stretch_rows: list[int] = [*table.roots[self._stretches.first[:-1]].tolist(), len(table)]
        self.nonfinite: dict[str, list[int]] = {kind: table.values.rows_with(kind).tolist() for kind in ("nan", "inf")}
        self.has_modules = any(location.module is not None for location in table.locations)
        self._time_before = cache(self._running_time)
        self.roots = self.fold(self.grouped(range(len(self._stretches.paths)), 0), None) if len(table) else []

    def path_at(self, row: int) -> Path:
        return self._stretches.paths[bisect_right(self._stretch_rows, row) - 1]

    def time_of(self, starts: list[int], length: int) -> int:
        before = self._time_before(self.table.depth.item(starts[0])).item
        return sum([before(start + length) - before(start) for start in starts])

    def _running_time(self, depth: int) -> Column:
        import numpy as np

        return np.append(0, np.where(self.table.depth == depth, self.table.total_ns, 0).cumsum())

    def grouped(self, stretches: range, level: int) -> _Items:
        """The outermost hops whose paths end at this level, and a group for each run of those that go on alike."""
        paths, first, rows = self._stretches.paths, self._stretches.first, self._stretch_rows
        items = _Items([], {})
        start, parts = stretches.start, [path[level : level + 1] for path in paths[stretches.start : stretches.stop]]
        gathers = self._most and self.has_modules and any(parts)
        for part, members in groupby(parts):
            stop = start + len(list(members))
            if part or (gathers and first[stop] - first[start] >= _FEWEST_GATHERED):
                items.bounds.append(rows[start])
                items.groups[rows[start]] = (range(start, stop), level + 1)
            else:
                items.bounds.extend(self.table.roots[first[start] : first[stop]].tolist())
            start = stop
        items.bounds.append(rows[stretches.stop])
        return items

    def fold(self, items: _Items, parent: Node | None) -> list[Node]:
        """`items` lie in the first range of rows of `parent`. Its other ranges have their likes at the same offsets."""
        shifts = [start - parent.starts[0] for start in parent.starts] if parent else [0]
        bounds, nodes = items.bounds, list[Node]()
        if 0 < self._most < items.size:
            for first in range(0, items.size, self._most):
                part = items.part(first, first + self._most)
                starts = [shift + bounds[first] for shift in shifts]
                node = PartNode(self, parent, starts, part.bounds[-1] - bounds[first])
                node.items, node.first = part, first
                nodes.append(node)
            return nodes
        for first, period, repeats in self._runs(items):
            start, length = bounds[first], bounds[first + period] - bounds[first]
            starts = [shift + start + turn * length for shift in shifts for turn in range(repeats)]
            if period > 1:
                loop = LoopNode(self, parent, starts, length, repeats)
                loop.items = items.part(first, first + period)
                nodes.append(loop)
            elif start in items.groups:
                nodes.append(self._group(parent, starts, length, repeats, *items.groups[start]))
            elif repeats == 2 and self.table.hop(start).arguments != self.table.hop(start + length).arguments:
                nodes += [HopNode(self, parent, starts[turn::2], length) for turn in (0, 1)]
            else:
                nodes.append(HopNode(self, parent, starts, length, repeats))
        return nodes

    def _group(
        self, parent: Node | None, starts: list[int], length: int, repeats: int, stretches: range, level: int
    ) -> Node:
        """A module that only calls one other shares that one's row. A phase always has a row of its own."""
        if len(self._stretches.paths[stretches.start]) < level:
            calls = CallsNode(self, parent, starts, length, repeats)
            calls.items = self.grouped(stretches, level - 1)
            return calls
        inside = set(self._stretches.paths[stretches.start : stretches.stop])
        while level > 1 and len({path[: level + 1] for path in inside}) == 1 and len(next(iter(inside))) > level:
            level += 1
        node = ModuleNode(self, parent, starts, length, repeats)
        node.stretches, node.level = stretches, level
        return node

    def _runs(self, items: _Items) -> Sequence[Run]:
        if not self._folds_repeats or items.size == 1:
            return list(map(Run, range(items.size)))
        numbers: dict[bytes, int] = {}
        tokens, cuts = self._tokens, [bound * _TOKEN_BYTES for bound in items.bounds]
        shapes = (tokens[start:stop] for start, stop in zip(cuts, cuts[1:], strict=False))  # noqa: RUF007
        return find_runs([numbers.setdefault(shape, len(numbers)) for shape in shapes])

    @cached_property
    def _tokens(self) -> bytes:
        """Six numbers for each hop. Two ranges of rows are alike exactly when these bytes are equal."""
        import numpy as np

        table, roots = self.table, self.table.roots
        tokens = np.zeros((len(table), _TOKEN_BYTES // 4), np.int32)
        kernel, size, context, outcome, nans, infinities = tokens.T
        kernel[:] = numbered(map(kernel_of, table.sites), table.site)[0]
        size[:] = table.end - np.arange(len(table))
        places, known = numbered((location.place for location in table.locations), table.location[roots])
        modules = self._stretches.numbers(map(cache(pattern), self._stretches.paths)).astype(np.int64)
        where = (modules * len(known) + places) * len(table.threads) + table.thread[roots]
        context[roots] = np.unique(where, return_inverse=True)[1]
        errors = [text for text, _ in table.errors.values()]
        outcome[list(table.errors)] = 1 + numbered(errors, np.arange(len(errors)))[0]
        values = table.values.columns
        np.add.at(nans, values["row"], values["nan"])
        np.add.at(infinities, values["row"], values["inf"])
        outcome[self.nonfinite["nan"][:1]] = -1  # the hop that makes the first NaN is not like those that pass it on
        if self._apart is not None:
            outcome[self._apart] = -2
        return tokens.tobytes()


def fold(hops: Sequence[Hop], *, repeats: bool = True) -> Sequence[Node]:
    return Tree(table_of(hops), repeats).roots


def find(nodes: Sequence[Node], row: int) -> Node | None:
    """The node that shows a hop."""
    found = None
    while inner := next((node for node in nodes if node.holds(row)), None):
        found, nodes = inner, inner.children
    return found


def kernel_of(site: Site) -> tuple[object, ...]:
    return site.op, site.key, site.served_from, site.inferred, site.source


def _as_cycle(node: HopNode) -> CycleNode | None:
    """The rest of a runaway recursion, if this hop starts its second turn."""
    turn = _turn_ending_above(node) if node.hop.error else []
    table, row, skipped = node.tree.table, node.starts[0], 1
    while (inner := _source_of_error(table, row)) and kernel_of(table.site_of(inner)) in turn:
        row, skipped = inner, skipped + 1
    if not turn or skipped < (_FEWEST_TURNS - 1) * len(turn):
        return None
    cycle = CycleNode(node.tree, node.parent, node.starts, node.length, skipped // len(turn))
    cycle.turn, cycle.error = len(turn), table.errors[row][0]
    if inner:
        starts = [start + inner - node.starts[0] for start in node.starts]
        cycle.children = [HopNode(node.tree, cycle, starts, table.end.item(inner) - inner)]
    return cycle


def _source_of_error(table: HopTable, row: int) -> int | None:
    """The hop inside this one that passed an exception up to it."""
    if row not in table.errors or table.errors[row][1]:
        return None
    return next((child for child in table.children(row)[-1:] if child in table.errors), None)


def _turn_ending_above(node: HopNode) -> list[tuple[object, ...]]:
    """The kernels from a hop's parent up to its nearest ancestor with the same kernel; none if it has no such one."""
    turn = []
    above = node.parent
    while isinstance(above, HopNode):
        turn.append(kernel_of(above.hop.site))
        if turn[-1] == kernel_of(node.hop.site):
            return turn
        above = above.parent
    return []
