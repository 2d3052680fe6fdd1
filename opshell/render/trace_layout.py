"""How the rows of a trace's tree are set in the room that there is."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from opshell.render.hops import (
    LEAST_FOR_ORIGIN,
    WIDEST_NAME,
    Row,
    arguments_cell,
    name_cell,
    origin_cell,
    times_cell,
    times_heading,
)
from opshell.render.lines import GAP, Line, clip, is_narrow, joined, pad, text_of, width_of
from opshell.render.times import BAR_CELLS, TIME_WIDTH
from opshell.tools.trace.folding import HopNode, Node

_LONGEST_LINE = 240  # where there is no terminal to say
_ROOM_FOR_ARGUMENTS = 24  # is enough for their column, even if some are clipped in it
_WIDEST_ORIGIN = 36
_LEAST_FOR_NAME = 14
_TYPICAL_SHARE = 0.9
_SHORT_BAR_CELLS = 5
_WIDTH_FOR_LONG_BARS = 130


class Layout(NamedTuple):
    width: int
    short: bool  # leave out `aten::`, and shorten alias keys
    bar_cells: int
    on_screen: bool  # a cell is cut to its column. In a file it runs over instead, so that it can be searched for
    longest_ns: int = 0
    name: int = 0
    key: int = 0
    origin: int = 0
    arguments: int = 0  # what the longest would need

    @property
    def margin(self) -> int:
        return 2 * TIME_WIDTH + self.bar_cells + 3

    @property
    def deepest(self) -> int:
        return max(min((self.width - self.margin - 36) // 2, 24), 3)

    @property
    def room_for_arguments(self) -> int:
        return self.width - self.margin - self.name - self.key - self.origin - 3 * len(GAP)

    @property
    def arguments_fit(self) -> bool:
        return self.room_for_arguments >= min(self.arguments, _ROOM_FOR_ARGUMENTS)


def empty_layout(width: int | None) -> Layout:
    cells = _SHORT_BAR_CELLS if is_narrow(width) else BAR_CELLS
    return Layout(width or _LONGEST_LINE, is_narrow(width), cells, width is not None)


def lay_out(
    roots: Sequence[Node], rows: Sequence[Row], width: int | None, marks: int = 0, typical: bool = False
) -> Layout:
    """Whole names if the arguments still fit beside them, and else short ones. `marks` is room before each name.

    With `typical`, the bars and the longest tenth of the names may be cut to make room for the arguments.
    """
    layout = empty_layout(width)._replace(longest_ns=max([node.total_ns for node in roots], default=0))
    if typical and layout.width < _WIDTH_FOR_LONG_BARS:
        layout = layout._replace(bar_cells=_SHORT_BAR_CELLS)
    layout = _measured(rows, layout, marks)
    if not layout.arguments_fit and not layout.short:
        layout = _measured(rows, layout._replace(short=True), marks)
    if typical and not layout.arguments_fit:
        layout = _measured(rows, layout, marks, _TYPICAL_SHARE)
    # Long names give way, so that keys and kernels stay in sight.
    room = layout.width - layout.margin - layout.key - 2 * len(GAP) - min(layout.origin, LEAST_FOR_ORIGIN)
    return layout._replace(name=min(layout.name, max(room, _LEAST_FOR_NAME)))


def _measured(rows: Sequence[Row], layout: Layout, marks: int, share: float = 1) -> Layout:
    names, arguments, sites = [len("op")], len("arguments"), {}
    for node, guide, _ in rows:
        if isinstance(node, HopNode):
            names.append(len(guide) + marks + width_of(name_cell(node, layout.short)))
            sites[id(node.hop.site)] = node.hop.site
            if arguments < _ROOM_FOR_ARGUMENTS:
                arguments = max(arguments, width_of(arguments_cell(node)))
    name = sorted(names)[math.ceil(share * (len(names) - 1))]
    key = max([len("key"), *(len(site.key) for site in sites.values())])
    origin = max([len("kernel"), *(width_of(origin_cell(site, layout.short)) for site in sites.values())])
    if layout.on_screen:
        name, origin = min(name, WIDEST_NAME), min(origin, _WIDEST_ORIGIN)
    return layout._replace(name=name, key=key, origin=origin, arguments=arguments)


def heading(layout: Layout, with_arguments: bool) -> Line:
    names = ["op".ljust(layout.name), "key".ljust(layout.key), "kernel".ljust(layout.origin), "arguments"]
    return [*times_heading(layout.bar_cells), (" " + GAP.join(names if with_arguments else names[:-1]).rstrip(), "dim")]


def node_line(node: Node, guide: Line, layout: Layout, last_cell: Line) -> Line:
    times = [*times_cell(node, layout.longest_ns, layout.bar_cells), (" ", "")]
    name = name_cell(node, layout.short)
    if not isinstance(node, HopNode):
        return times + joined([guide + name, last_cell])
    site = node.hop.site
    name, key, origin = guide + name, [(site.key, "key")], origin_cell(site, layout.short)
    if layout.on_screen:
        name = _fitted(guide, name[len(guide) :], layout.name)
        key, origin = clip(key, layout.key), clip(origin, layout.origin if last_cell else None)
    cells = [pad(name, layout.name), pad(key, layout.key), pad(origin, layout.origin if last_cell else 0), last_cell]
    return times + joined(cells)


def _fitted(guide: Line, name: Line, width: int) -> Line:
    """The op is cut before its marks, and the guide lines only when little of the op would be left."""
    if width_of(guide + name) <= width:
        return guide + name
    room = width - width_of(name[1:])
    indent = max(room - min(width_of(name[:1]), _LEAST_FOR_NAME - 4), 2)
    if width_of(guide) > indent:
        guide = [("…" + text_of([*guide, ("|", "")])[-indent:-1], "guide")]
    return clip([*guide, *clip(name[:1], max(room - width_of(guide), 2)), *name[1:]], width)
