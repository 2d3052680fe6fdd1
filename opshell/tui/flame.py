"""A trace as a flame graph, from the top down: each hop is as wide as its time, and stands above the hops it made."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from textual import events
from textual.geometry import Region
from textual.message import Message

from opshell.core.keys import BACKENDS
from opshell.render.hops import failure, name_cell
from opshell.render.lines import Line, clip, pad, text_of
from opshell.render.sources import is_own
from opshell.tools.trace.folding import HopNode, Node
from opshell.tui.widgets import Lines

_NARROWEST = 2  # one cell, and one for the gap


class Block(NamedTuple):
    start: int
    end: int
    node: Node


def flame_rows(nodes: Sequence[Node], width: int) -> list[list[Block]]:
    """The blocks of each level. Hops too short to see are left out, with all below them."""
    scale = width / (sum(node.total_ns for node in nodes) or 1)
    rows: list[list[Block]] = []
    families = [(0.0, nodes)]
    while True:
        row, below = [], []
        for left, siblings in families:
            for node in siblings:
                right = left + node.total_ns * scale
                if round(right) - round(left) >= _NARROWEST:
                    row.append(Block(round(left), round(right), node))
                    below.append((left, node.children))
                left = right
        if not row:
            return rows
        rows.append(row)
        families = below


class Flame(Lines, can_focus=False):
    ALLOW_SELECT = False

    @dataclass
    class Clicked(Message):
        node: Node

    def __init__(self) -> None:
        super().__init__()
        self._roots: Sequence[Node] = ()
        self._selected: Node | None = None
        self._rows: list[list[Block]] = []
        self._overview: dict[int, list[list[Block]]] = {}  # of all roots, by width

    def show(self, nodes: Sequence[Node], selected: Node | None) -> None:
        """A selected hop that is too short to see is zoomed in on."""
        if nodes is not self._roots:
            self._overview.clear()
        self._roots, self._selected = nodes, selected
        if not self.size.width:
            return
        if self.room not in self._overview:
            self._overview[self.room] = flame_rows(nodes, self.room)
        zooms = [nodes]
        node = selected
        while node is not None:
            zooms.insert(1, [node])
            node = node.parent
        for zoom in zooms[:3] + zooms[3:][-2:]:
            self._rows = self._overview[self.room] if zoom is nodes else flame_rows(zoom, self.room)
            depth = next((y for y, row in enumerate(self._rows) for block in row if block.node is selected), None)
            if depth is not None:
                self.scroll_to_region(Region(0, depth, 1, 1), animate=False)
                break
        self.set_line_count(len(self._rows))

    def on_resize(self) -> None:
        self.show(self._roots, self._selected)

    def line_at(self, index: int) -> Line:
        line: Line = []
        position = 0
        for start, end, node in self._rows[index]:
            label = text_of(name_cell(node, True)) + (f" {node.hop.site.key}" if isinstance(node, HopNode) else "")
            room = end - start - 1
            text = "".join(text for text, _ in pad(clip([(f" {label}" if room > 3 else "", "")], room), room))
            line += [(" " * (start - position), ""), (text, "chosen" if node is self._selected else _role(node))]
            position = end - 1
        return line

    def on_click(self, event: events.Click) -> None:
        depth, x = self.scroll_offset.y + event.y - self.gutter.top, event.x - self.gutter.left
        for block in self._rows[depth] if 0 <= depth < len(self._rows) else ():
            if block.start <= x < block.end:
                self.post_message(self.Clicked(block.node))


def _role(node: Node) -> str:
    if failure(node):
        return "flame error"
    if not isinstance(node, HopNode):
        return "flame loop"
    if is_own(node.hop.site.source) and node.hop.site.served_from != "fallback":
        return "flame own"
    return "flame backend" if node.hop.site.key in BACKENDS else "flame layer"
