"""A trace's hops as columns of numbers, with `Hop` records made only when somebody asks for one.

A hop is a row. Rows stand in the order in which the tree is drawn: each hop is followed by all the hops inside it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TypeVar, overload

from opshell.core.records import Hop, Location, Site, Stats
from opshell.core.stats_table import StatsTable

if TYPE_CHECKING:
    import numpy as np

    Column = np.ndarray[Any, Any]

Key = TypeVar("Key")

# Each column with its numpy type, and the columns whose numbers point into a list, with that list.
COLUMNS = {
    **dict.fromkeys(("depth", "site", "arguments", "results", "location", "thread"), "<i4"),
    **dict.fromkeys(("start_ns", "total_ns", "self_ns"), "<i8"),
}
LISTS = {
    "site": "sites",
    "arguments": "summaries",
    "results": "summaries",
    "location": "locations",
    "thread": "threads",
}


@dataclass(eq=False, repr=False)
class HopTable:
    """A column may be given as any sequence or buffer of integers. The lists may be lazy, and may have repeats."""

    depth: Column  # 0 for an outermost hop
    site: Column
    arguments: Column
    results: Column
    location: Column  # of every hop; an inner hop usually has its outermost hop's
    thread: Column
    start_ns: Column
    total_ns: Column
    self_ns: Column
    sites: Sequence[Site]
    summaries: Sequence[tuple[str, ...]]  # ("f32[2,3]@xla", "alpha=2.0")
    locations: Sequence[Location]
    threads: Sequence[str] = ("",)
    errors: Mapping[int, tuple[str, bool]] = field(default_factory=dict)  # by row: `Hop.error` and `Hop.raised`
    stats: Mapping[int, tuple[Stats | None, ...]] = field(default_factory=dict)  # by row

    def __post_init__(self) -> None:
        import numpy as np

        for name, kind in COLUMNS.items():
            setattr(self, name, np.ascontiguousarray(getattr(self, name), kind))

    def __len__(self) -> int:
        return len(self.depth)

    @property
    def hops(self) -> Hops:
        """The outermost hops, for `Trace.hops`."""
        return Hops(self, -1)

    @cached_property
    def roots(self) -> Column:
        """The rows of the outermost hops."""
        rows: Column = (self.depth == 0).nonzero()[0]
        return rows

    @cached_property
    def end(self) -> Column:
        """For each hop, the first row after it that is not inside it."""
        import numpy as np

        end = np.empty(len(self), np.int32)
        deep, level = np.arange(len(self)), 0
        while len(deep):  # `deep` has the rows at this level or below it
            here = (self.depth[deep] == level).nonzero()[0]
            end[deep[here]] = deep[np.append(here[1:], len(deep)) - 1] + 1
            deep, level = np.delete(deep, here), level + 1
        return end

    @cached_property
    def parent(self) -> Column:
        """For each hop, the row of the hop around it, or -1."""
        import numpy as np

        parent = np.full(len(self), -1, np.int32)
        for above, below in pairwise(self.levels):
            parent[below] = above[above.searchsorted(below) - 1]
        return parent

    @cached_property
    def levels(self) -> list[Column]:
        """The rows at each depth."""
        import numpy as np

        return np.split(self.depth.argsort(kind="stable"), np.bincount(self.depth).cumsum()[:-1])

    @cached_property
    def values(self) -> StatsTable:
        """`stats` as columns."""
        return StatsTable.of(self.stats)

    def children(self, row: int) -> list[int]:
        """The rows of the hops directly inside a hop."""
        end, rows = self.end.item, []
        child, stop = row + 1, end(row)
        while child < stop:
            rows.append(child)
            child = end(child)
        return rows

    def site_of(self, row: int) -> Site:
        return self.sites[int(self.site.item(row))]

    def location_of(self, row: int) -> Location:
        return self.locations[int(self.location.item(row))]

    def hop(self, row: int) -> Hop:
        module, phase, place = self.location_of(row)
        return Hop(
            self.site_of(row),
            self.summaries[self.arguments.item(row)],
            self.start_ns.item(row),
            self.total_ns.item(row),
            self.self_ns.item(row),
            Hops(self, row) if self.end.item(row) > row + 1 else (),
            *self.errors.get(row, ("", False)),
            None if self.depth.item(row) else place,
            self.threads[self.thread.item(row)],
            self.summaries[self.results.item(row)],
            module,
            phase,
            self.stats.get(row, ()),
        )

    def where_site(self, test: Callable[[Site], object]) -> Column:
        """For each hop, whether its site passes a test."""
        return spread(map(bool, map(test, self.sites)), self.site, "?")

    def where_location(self, test: Callable[[Location], object]) -> Column:
        return spread(map(bool, map(test, self.locations)), self.location, "?")

    def take(self, rows: Column, depth: Column | None = None) -> HopTable:
        """A table of these rows, in this order, and at new depths if they are given."""
        import numpy as np

        columns: dict[str, Any] = {name: getattr(self, name)[rows] for name in COLUMNS}
        if depth is not None:
            columns["depth"] = depth
        moved = np.full(len(self), -1)
        moved[rows] = np.arange(len(rows))
        errors = {moved.item(row): error for row, error in self.errors.items() if moved.item(row) >= 0}
        return replace(self, **columns, errors=errors, stats=self.values.moved(moved) if self.stats else {})

    def in_time_order(self) -> HopTable:
        """For a table that was filled thread by thread: the outermost hops in the order in which they started."""
        starts = self.start_ns[self.roots].repeat(self.end[self.roots] - self.roots)
        return self if (starts[1:] >= starts[:-1]).all() else self.take(starts.argsort(kind="stable"))


class Hops(Sequence[Hop]):
    """The hops directly inside one row of a table, or the outermost ones if `parent` is -1."""

    def __init__(self, table: HopTable, parent: int) -> None:
        self.table = table
        self.parent = parent

    @cached_property
    def rows(self) -> list[int]:
        return self.table.roots.tolist() if self.parent < 0 else self.table.children(self.parent)

    def __bool__(self) -> bool:
        return len(self.table) > 0

    def __len__(self) -> int:
        return len(self.rows)

    @overload
    def __getitem__(self, index: int) -> Hop: ...
    @overload
    def __getitem__(self, index: slice) -> list[Hop]: ...
    def __getitem__(self, index: int | slice) -> Hop | list[Hop]:
        rows = self.rows[index]
        return self.table.hop(rows) if isinstance(rows, int) else [self.table.hop(row) for row in rows]

    def __iter__(self) -> Iterator[Hop]:
        return map(self.table.hop, self.rows)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"<{len(self):,} hops>"


def spread(values: Iterable[object], column: Column, kind: str) -> Column:
    """Give each hop the value that its number in a column points to."""
    import numpy as np

    spread: Column = np.fromiter(values, kind)[column]
    return spread


def numbered(keys: Iterable[Key], column: Column) -> tuple[Column, list[Key]]:
    """Like `spread`, with equal keys getting one number. The list has each number's key."""
    numbers: dict[Key, int] = {}
    return spread((numbers.setdefault(key, len(numbers)) for key in keys), column, "<i4"), list(numbers)


def table_of(hops: Sequence[Hop]) -> HopTable:
    """The table behind a trace's hops. Plain records are copied into a new one."""
    if isinstance(hops, Hops) and hops.parent < 0:
        return hops.table
    lists: dict[str, dict[Any, int]] = {name: {} for name in LISTS.values()}
    sites, summaries, locations, threads = lists.values()
    rows: list[tuple[int, ...]] = []
    errors, stats = {}, {}
    pending = [(hop, 0, hop.caller) for hop in reversed(hops)]
    while pending:  # a runaway kernel's trace is deeper than Python can recurse
        hop, depth, place = pending.pop()
        if hop.error:
            errors[len(rows)] = (hop.error, hop.raised)
        if hop.stats:
            stats[len(rows)] = hop.stats
        rows.append(
            (
                depth,
                sites.setdefault(hop.site, len(sites)),
                summaries.setdefault(hop.arguments, len(summaries)),
                summaries.setdefault(hop.results, len(summaries)),
                locations.setdefault(Location(hop.module, hop.phase, place), len(locations)),
                threads.setdefault(hop.thread, len(threads)),
                hop.start_ns,
                hop.total_ns,
                hop.self_ns,
            )
        )
        pending += [(child, depth + 1, place) for child in reversed(hop.children)]
    fields: dict[str, Any] = {name: [row[at] for row in rows] for at, name in enumerate(COLUMNS)}
    fields |= {name: list(values) for name, values in lists.items()}
    return HopTable(**fields, errors=errors, stats=stats)
