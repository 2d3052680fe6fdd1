"""The whole trace as a flame graph, from the top down.

A block is a phase, a module or a hop, with all its calls added up. It is as wide as their time, and stands above the
blocks of what they called.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import ClassVar, NamedTuple

from rich.style import Style
from textual import events
from textual.binding import Binding, BindingType

from opshell.core.hop_table import HopTable
from opshell.core.keys import BACKENDS
from opshell.core.wording import count
from opshell.render.hops import op_label
from opshell.render.lines import Line, clip, columns, joined, pad, text_of
from opshell.render.sources import is_own
from opshell.render.times import duration
from opshell.tools.trace.groups import merged_name
from opshell.tools.trace.routes import Route, routes_of, with_like_modules_merged
from opshell.tui.trace.view import Reveal, View

_MOST_LISTED = 50
_LEGEND = {
    "flame module": "module",
    "flame layer": "Autograd and other layers",
    "flame backend": "backend",
    "flame own": "your kernel",
}


class Block(NamedTuple):
    start: int
    end: int
    route: Route


def flame_rows(routes: list[Route], width: int) -> list[list[Block]]:
    """The blocks of each level. One that is narrower than a cell is left out, with all below it."""
    scale = width / (sum(route.total_ns for route in routes) or 1)
    rows: list[list[Block]] = []
    families = [(0.0, routes)]
    while True:
        row, below = [], []
        for left, siblings in families:
            for route in siblings:
                right = left + route.total_ns * scale
                if round(right) > round(left):
                    row.append(Block(round(left), round(right), route))
                    below.append((left, _in_order(route)))
                left = right
        if not row:
            return rows
        rows.append(row)
        families = below


def _in_order(route: Route) -> list[Route]:
    return sorted(route.children.values(), key=lambda child: child.first)


class Flame(View):
    """The cursor is a level, and `_column` a place in it."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("right,l", "sideways(1)", show=False),
        Binding("left,h", "sideways(-1)", show=False),
        Binding("plus,equals_sign,space", "zoom_in", "Zoom", key_display="+ -"),
        Binding("minus", "zoom_out", show=False),
        Binding("u", "toggle_repeats", show=False),
    ]

    def __init__(self) -> None:
        super().__init__("flame")
        self._zooms = [Route(None)]  # the whole trace, and then each block that was zoomed in on
        self._rows: list[list[Block]] = []
        self._column = 0
        self._merges = True  # like modules

    @property
    def selected(self) -> Block | None:
        row = self._rows[self.cursor] if self._rows else []
        return min(row, key=lambda block: max(block.start - self._column, self._column + 1 - block.end), default=None)

    def show(self, table: HopTable) -> None:
        self._table, self._zooms, self.cursor = table, [Route(None)], 0
        routes = routes_of(table, by_module=True)
        self._zooms[0].children = with_like_modules_merged(routes, table) if self._merges else routes
        self.lay_out()
        widest = max(self._rows[0], key=lambda block: block.route.total_ns) if self._rows else None
        self._column = widest.start if widest else 0
        self.redraw()

    def action_toggle_repeats(self) -> None:
        self._merges = not self._merges
        self.show(self._table)

    def details(self, width: int) -> Iterator[Line]:
        """What lies directly below the selected block, with the blocks that are too narrow to be drawn."""
        block = self.selected
        inside = sorted(block.route.children.values(), key=lambda route: -route.total_ns) if block else []
        whole_ns = (block and block.route.total_ns) or 1
        rows: list[list[Line]] = [
            [
                [(duration(route.total_ns), "time")],
                [(f"{route.total_ns / whole_ns:.0%}", "dim")],
                [(_label(route), "op" if route.site else "module")],
                [(count(route.calls, "call"), "dim")],
            ]
            for route in inside[:_MOST_LISTED]
        ]
        yield joined([[(f" {name} ", role)] for role, name in _LEGEND.items()], (" ", ""))
        yield from columns(rows, {0, 1})

    def lay_out(self) -> None:
        """The selected block stays so at another width, if it is still wide enough to be drawn."""
        chosen = self.selected
        self._rows = flame_rows(self._zooms[-1:] if self._zooms[1:] else _in_order(self._zooms[0]), self.room)
        self.fill(len(self._rows), self.cursor)
        for block in self._rows[self.cursor] if self._rows else ():
            if chosen and block.route is chosen.route:
                self._column = block.start
        self.on_picker_moved()

    def on_picker_moved(self) -> None:
        self.heading = []
        if block := self.selected:
            route, whole_ns = block.route, sum(route.total_ns for route in self._zooms[0].children.values())
            name = _label(route) if route.site else f"{merged_name(route.paths)} {route.path[0]}"
            facts = f"{duration(route.total_ns)}, {route.total_ns / whole_ns:.1%} of the trace"
            self.heading = [(name.strip(), "title"), (f"  {facts}, in {count(route.calls, 'call')}", "dim")]

    def line_style(self, index: int) -> Style:
        return self.rich_style

    def row_line(self, index: int) -> Line:
        line: Line = []
        position, selected = 0, self.selected
        for block in self._rows[index]:
            start, end, route = block
            room, role = end - start - 1, "chosen" if block is selected else _role(route)
            label = _label(route) if room > 3 or len(_label(route)) <= room else ""
            text = "".join(text for text, _ in pad(clip([(label, "")], room), room)) if room else ""
            line += [(" " * (start - position), ""), ("▏", f"{role} edge"), (text, role)]
            position = end
        return line

    def copied_text(self) -> str:
        return text_of(self.heading)

    def action_sideways(self, step: int) -> None:
        if block := self.selected:
            row = self._rows[self.cursor]
            self._column = row[max(min(row.index(block) + step, len(row) - 1), 0)].start
            self.action_move(0)

    def action_zoom_in(self) -> None:
        if block := self.selected:
            self._zooms.append(block.route)
            self._column = self.cursor = 0
            self.redraw()

    def action_zoom_out(self) -> None:
        if self._zooms[1:]:
            left = self._zooms.pop()
            self.lay_out()
            places = ((y, block.start) for y, row in enumerate(self._rows) for block in row if block.route is left)
            self.cursor, self._column = next(places, (0, 0))
            self.redraw()

    def action_choose(self) -> None:
        if block := self.selected:
            self.post_message(Reveal(block.route.slowest))

    def on_click(self, event: events.Click) -> None:
        self._column = event.x - self.gutter.left


def _label(route: Route) -> str:
    if route.site:
        return f"{op_label(route.site.op, True)} {route.site.key}"
    return merged_name(route.paths).rpartition(".")[2] or route.path[0]


def _role(route: Route) -> str:
    if route.error:
        return "flame error"
    if route.site is None:
        return "flame module"
    if is_own(route.site.source) and route.site.served_from != "fallback":
        return "flame own"
    return "flame backend" if route.site.key in BACKENDS else "flame layer"
