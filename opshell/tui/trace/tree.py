"""The folding tree of modules and hops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import islice
from typing import ClassVar

from textual.binding import Binding, BindingType

from opshell.core.garbage import no_collections
from opshell.core.hop_table import HopTable
from opshell.render.hops import Row, arguments_cell, failure, walk
from opshell.render.lines import GAP, Line, pad, width_of
from opshell.render.trace_layout import empty_layout, heading, lay_out, node_line
from opshell.tools.trace.folding import HopNode, LoopNode, ModuleNode, Node, PartNode, Tree, find
from opshell.tui.trace.details import busiest_ops
from opshell.tui.trace.view import View

_MOST_SIBLINGS = 10_000  # more are cut into parts
_ROWS_AT_START = 2_000  # of a trace without modules
_MODULE_ROWS_AT_START = 36  # or as many as fill the screen
_OTHER_ROWS = 14  # of the screen, around the tree
MOST_ROWS_UNFOLDED = 30_000
_LEAST_FOR_OPS = 16
_ROWS_MEASURED = 600  # around the cursor


def _identity(node: Node) -> tuple[object, ...]:
    """It stays the same when the trace is folded anew."""
    return type(node), node.starts[0], node.length


class HopTree(View):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("space", "choose", show=False),
        Binding("right,l", "sideways(True)", show=False),
        Binding("left,h", "sideways(False)", show=False),
        Binding("plus,equals_sign", "unfold_all", "Fold", key_display="+ -"),
        Binding("minus", "fold_all", show=False),
        Binding("u", "toggle_repeats", show=False),
    ]

    def __init__(self) -> None:
        super().__init__("hops")
        self._table: HopTable | None = None
        self._folds_repeats = True
        self._roots: Sequence[Node] = ()
        self.rows: list[Row] = []
        self._open: set[tuple[object, ...]] = set()
        self._columns = empty_layout(None)

    @property
    def selected(self) -> Node | None:
        return self.rows[self.cursor].node if self.rows else None

    def show(self, table: HopTable) -> None:
        """A model's trace opens down to its modules, and any other down to its hops."""
        self._table, self._open = table, set()
        self._fold()
        if self._tree.has_modules:
            self._open_up_to(max(self.app.size.height - _OTHER_ROWS, _MODULE_ROWS_AT_START), _holds_modules)
        else:
            self._open_up_to(_ROWS_AT_START, lambda node: not isinstance(node, PartNode))
        self._list_rows(None)

    def _fold(self, apart: int | None = None) -> None:
        assert self._table is not None
        with no_collections():
            self._tree = Tree(self._table, self._folds_repeats, apart, _MOST_SIBLINGS)
        self._roots = self._tree.roots

    def alone(self, row: int) -> HopNode:
        """One hop as a node outside the tree, under the hop that called it."""
        table = self._tree.table
        above = table.parent.item(row) if table.depth.item(row) else None
        parent = None if above is None else HopNode(self._tree, None, [above], table.end.item(above) - above)
        return HopNode(self._tree, parent, [row], table.end.item(row) - row)

    def _open_up_to(self, most: int, wanted: Callable[[Node], bool]) -> bool:
        """Open level after level, the slowest rows first, while there is room. Says whether there was room for all."""
        level, rows, has_room = list(self._roots), len(self._roots), True
        while level:
            below: list[Node] = []
            for node in sorted(level, key=lambda node: -node.total_ns):
                if not (node.has_children and wanted(node)):
                    continue
                if rows >= most:
                    return False
                if node.parent is not None and rows + len(node.children) > most:
                    has_room = False
                    continue
                self._open.add(_identity(node))
                rows += len(node.children)
                below += node.children
            level = below
        return has_room

    def reveal(self, row: int) -> None:
        """Put the cursor on one hop. If it is folded with its likes, it gets a row of its own."""
        node = find(self._roots, row)
        if node is not None and len(node.starts) > 1:
            self._fold(apart=row)
            node = find(self._roots, row)
        self._list_rows(node)

    def _is_open(self, node: Node) -> bool:
        return _identity(node) in self._open

    def _list_rows(self, selected: Node | None) -> None:
        """Put the cursor on a node, and open the way to it."""
        above = selected and selected.parent
        while above is not None:
            self._open.add(_identity(above))
            above = above.parent
        self._walk()
        self.fill(len(self.rows), next((y for y, row in enumerate(self.rows) if row.node is selected), 0))
        self.redraw()

    def _walk(self) -> None:
        self._deepest = empty_layout(self.room).deepest
        with no_collections():
            self.rows = list(walk(self._roots, self._deepest, self._is_open))

    def lay_out(self) -> None:
        if self.rows and self._deepest != empty_layout(self.room).deepest:
            self._walk()
        first = max(self.cursor - _ROWS_MEASURED // 2, 0)
        self._measured = range(first, first + _ROWS_MEASURED)
        self._columns = lay_out(self._roots, self.rows[first : self._measured.stop], self.room, marks=2, typical=True)
        modules = (row for row in self.rows[first : self._measured.stop] if isinstance(row.node, ModuleNode | LoopNode))
        widths = (width_of(node_line(node, [(f"{guide}▸ ", "")], self._columns, [])) for node, guide, _ in modules)
        self._widest_module = max(widths, default=0)
        self.heading = heading(self._columns, self._shows_arguments)

    def on_picker_moved(self) -> None:
        if self.cursor not in self._measured:
            self.redraw()

    @property
    def _shows_arguments(self) -> bool:
        """Where the rows have no room for them, the details still do."""
        return self._columns.room_for_arguments >= len("arguments")

    def row_line(self, index: int) -> Line:
        node, guide, _ = self.rows[index]
        mark = ("· ", "guide") if not node.has_children else ("▾ " if self._is_open(node) else "▸ ", "dim")
        last: Line = []
        if error := failure(node):
            mark, last = ("✗ ", "error"), [(error, "error")]
        elif isinstance(node, HopNode):
            last = arguments_cell(node, self._columns.room_for_arguments)
        elif isinstance(node, ModuleNode | LoopNode) and not self._is_open(node):
            return self._with_busiest_ops(node, node_line(node, [(guide, "guide"), mark], self._columns, []))
        return node_line(node, [(guide, "guide"), mark], self._columns, last if self._shows_arguments else [])

    def _with_busiest_ops(self, node: Node, line: Line) -> Line:
        """They stand in the first column that the module's name leaves free."""
        key = self._columns.margin + self._columns.name + len(GAP)
        kernel = key + self._columns.key + len(GAP)
        starts = (key, kernel, kernel + self._columns.origin + len(GAP), self._widest_module + len(GAP))
        start = next(start for start in starts if start > self._widest_module)
        return pad(line, start) + busiest_ops(node) if self.room - start >= _LEAST_FOR_OPS else line

    def action_choose(self) -> None:
        if (node := self.selected) and node.has_children:
            self._open ^= {_identity(node)}
            self._list_rows(node)
        self.action_move(0)

    def _go_to(self, node: Node) -> None:
        self._list_rows(node)
        self.action_move(0)

    def action_sideways(self, inwards: bool) -> None:
        """Right opens a row and then enters it. Left closes it and then leaves it."""
        node = self.selected
        if node is None:
            return
        if node.has_children and self._is_open(node) != inwards:
            self.action_choose()
        elif target := next(iter(node.children), None) if inwards else node.parent:
            self._go_to(target)

    def step(self, step: int) -> None:
        """The next or the previous hop in the order in which they ran, whether its row is open or not."""
        node = self.selected
        if node is None:
            return
        if step > 0 and node.has_children and not self._is_open(node):
            self._go_to(node.children[0])
            return
        before = self.rows[self.cursor - 1].node if step < 0 < self.cursor else None
        if before is None or not before.has_children or self._is_open(before):
            self.action_move(step)
            return
        while before.has_children:
            before = before.children[-1]
        self._go_to(before)

    def action_unfold_all(self) -> None:
        with no_collections():
            if not self._open_up_to(MOST_ROWS_UNFOLDED, lambda node: True):
                self.notify(f"Only about {MOST_ROWS_UNFOLDED:,} rows are opened at once.")
        self._list_rows(self.selected)

    def action_fold_all(self) -> None:
        node = self.selected
        while node is not None and node.parent is not None:
            node = node.parent
        self._open = set()
        self._list_rows(node)
        self.action_move(0)

    def action_toggle_repeats(self) -> None:
        self._folds_repeats = not self._folds_repeats
        if self._table is not None and (node := self.selected):
            self.show(self._table)
            if isinstance(node, HopNode):
                self.reveal(node.starts[0])

    def first_row_of(self, op: str, key: str) -> int | None:
        """Among the open rows, that of an op at a key, or else at any key."""
        nodes = [node for node, _, _ in islice(self.rows, _ROWS_AT_START) if isinstance(node, HopNode)]
        nodes = sorted((node for node in nodes if node.hop.site.op == op), key=lambda node: node.hop.site.key != key)
        return next((y for y, row in enumerate(self.rows) if row.node is nodes[0]), None) if nodes else None


def _holds_modules(node: Node) -> bool:
    if isinstance(node, ModuleNode | LoopNode):
        return any(isinstance(child, ModuleNode) or _holds_modules(child) for child in node.children)
    return False
