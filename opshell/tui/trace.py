"""The Trace pane: a folding tree of hops, a flame view, the selected hop's details, and comparison."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.message import Message

from opshell.core.garbage import no_collections
from opshell.core.records import Site
from opshell.core.views import TraceComparison, TraceView
from opshell.render import draw
from opshell.render.hops import Row, arguments_cell, failure, walk
from opshell.render.lines import Line, count, wrap
from opshell.render.trace import heading, lay_out, node_line
from opshell.shell.session import Session
from opshell.tools.trace.filters import select
from opshell.tools.trace.folding import HopNode, Node, fold
from opshell.tui.flame import Flame
from opshell.tui.hop_details import hop_details
from opshell.tui.pane import Pane, Select, table_of
from opshell.tui.widgets import Page, Picker

_MOST_ROWS_OPENED = 2_000  # a longer tree starts closed
_MOST_LINES_COMPARED = 5_000
_NO_TRACE = "No trace yet. In the console, try: trace (ones(2) + 1).relu()"


class HopTree(Picker):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("space", "choose", show=False),
        Binding("right,l", "sideways(True)", show=False),
        Binding("left,h", "sideways(False)", show=False),
    ]

    @dataclass
    class Sideways(Message):
        inwards: bool

    class Resized(Message):
        pass

    def on_resize(self) -> None:
        self.post_message(self.Resized())

    def action_sideways(self, inwards: bool) -> None:
        self.post_message(self.Sideways(inwards))


class TracePane(Pane):
    TITLE = "Trace"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("n", "step(1)", "Step", key_display="n p"),
        Binding("p", "step(-1)", show=False),
        Binding("left_square_bracket", "switch(-1)", "Traces", key_display="[ ]"),
        Binding("right_square_bracket", "switch(1)", show=False),
        Binding("c", "compare", "Compare"),
        Binding("m", "mark", show=False),
        Binding("f", "flame", "Flame"),
        Binding("e", "edit", "Edit"),
        Binding("u", "unfold", show=False),
    ]

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.heading = Page(id="heading", can_focus=False)
        self.hops = HopTree(self._row_line, id="hops")
        self.flame = Flame()
        self.details = Page(id="details")
        self.sheet = Page(id="sheet")  # in place of the tree: a comparison, totals, or why there is nothing
        self.view: TraceView | None = None
        self._newest: TraceView | None = None
        self._marked: TraceView | None = None
        self._comparing = False
        self._folds_repeats = True
        self._roots: Sequence[Node] = ()
        self._rows: list[Row] = []
        self._starts_open = True
        self._toggled: set[Node] = set()
        self._layout_of_rows = lay_out((), None)

    def compose(self) -> ComposeResult:
        yield from (self.heading, self.hops, self.flame, self.details, self.sheet)

    def on_mount(self) -> None:
        self._show_sheet(None)

    def take_focus(self) -> None:
        (self.sheet if self.has_class("sheet") else self.hops).focus()

    @property
    def selected(self) -> Node | None:
        return self._rows[self.hops.cursor].node if self._rows else None

    @property
    def selected_site(self) -> Site | None:
        return self.selected.hop.site if isinstance(self.selected, HopNode) else None

    def take_newest(self, view: TraceView, op: str, key: str) -> bool:
        """Show a trace unless it has been here before, and say which. It opens at the op in sight, if it has that."""
        if view is self._newest:
            return False
        self._newest = view
        self.show(view)
        sites = {
            y: row.node.hop.site
            for y, row in enumerate(self._rows[:_MOST_ROWS_OPENED])
            if isinstance(row.node, HopNode)
        }
        of_op = [y for y, site in sites.items() if site.op == op]
        if of_op and _raising(self._roots) is None:
            self.hops.fill(len(self._rows), next((y for y in of_op if sites[y].key == key), of_op[0]))
            self.show_details()
        return True

    def show(self, view: TraceView) -> None:
        self.view, self._comparing = view, False
        self._roots = fold(select(view.trace, view.op, view.depth).hops, repeats=self._folds_repeats)
        self._starts_open = next(islice(walk(self._roots, 0), _MOST_ROWS_OPENED, None), None) is None
        self._toggled = set()
        self._lay_out()
        self._list_rows(_raising(self._roots))
        self._show_view()

    def _show_view(self) -> None:
        assert self.view is not None
        view, trace = self.view, self.view.trace
        kept = self.session.workspace.traces
        remarks = [*trace.notes[:1], "marked" * (view is self._marked), count(trace.count, "hop")]
        remarks.append(f"{view.number} of {kept[-1].number}" if kept else "")
        self.set_title(" ".join(view.call.split()), " · ".join(filter(None, remarks)))
        if self._roots:
            self._swap(sheet=False)
        else:
            self._show_sheet(view)

    def _show_sheet(self, record: object) -> None:
        if record is None:
            self.sheet.show(lambda width: wrap([(_NO_TRACE, "dim")], width))
        else:
            self.sheet.show(lambda width: islice(draw(record, width), _MOST_LINES_COMPARED))
        self._swap(sheet=True)

    def _swap(self, *, sheet: bool) -> None:
        had_focus = self.has_focus_within
        self.set_class(sheet, "sheet")
        if had_focus:
            self.take_focus()

    def on_hop_tree_resized(self) -> None:
        old = self._layout_of_rows
        if self.hops.room != old.width:
            self._lay_out()
        if self._layout_of_rows.deepest != old.deepest:
            self._list_rows(self.selected)

    def _lay_out(self) -> None:
        self._layout_of_rows = lay_out(self._roots, self.hops.room, marks=2)
        self.heading.show_lines(heading(self._layout_of_rows, self._shows_arguments))
        self.hops.refresh()

    def _is_open(self, node: Node) -> bool:
        return self._starts_open != (node in self._toggled)

    def _list_rows(self, selected: Node | None) -> None:
        """Put the cursor on a node, and open the way to it."""
        above = selected and selected.parent
        while above is not None:
            if not self._is_open(above):
                self._toggled ^= {above}
            above = above.parent
        with no_collections():
            self._rows = list(walk(self._roots, self._layout_of_rows.deepest, self._is_open))
        self.hops.fill(len(self._rows), next((y for y, row in enumerate(self._rows) if row.node is selected), 0))
        self.show_details()

    def _row_line(self, index: int) -> Line:
        node, guide, _ = self._rows[index]
        mark = "" if not node.children else "▾ " if self._is_open(node) else "▸ "
        stem = [(guide, "guide"), (mark or "· ", "dim" if mark else "guide")]
        if error := failure(node):
            message = [(error, "error")] if self._shows_arguments else []
            return node_line(node, [(guide, "guide"), ("✗ ", "error")], self._layout_of_rows, message)
        arguments = arguments_cell(node) if isinstance(node, HopNode) and self._shows_arguments else []
        return node_line(node, stem, self._layout_of_rows, arguments)

    @property
    def _shows_arguments(self) -> bool:
        """Where the rows have no room for them, the details still do."""
        return self._layout_of_rows.room_for_arguments >= len("arguments")

    def show_details(self) -> None:
        node = self.selected
        table = table_of(self.session, node.hop.site.op) if isinstance(node, HopNode) else None
        self.details.show(lambda width: hop_details(node, table, width) if node else ())
        self.flame.show(self._roots, node)

    def on_picker_moved(self) -> None:
        self.show_details()
        self._announce()

    def _announce(self, then_open: str = "") -> None:
        if site := self.selected_site:
            self.post_message(Select(site.op, site.key, then_open))

    def on_picker_chosen(self) -> None:
        if self.selected is not None and self.selected.children:
            self._toggled ^= {self.selected}
            self._list_rows(self.selected)
        self._announce()

    def on_flame_clicked(self, message: Flame.Clicked) -> None:
        self._go_to(message.node)
        self.hops.focus()

    def _go_to(self, node: Node) -> None:
        self._list_rows(node)
        self._announce()

    def on_hop_tree_sideways(self, message: HopTree.Sideways) -> None:
        """Right opens a row and then enters it. Left closes it and then leaves it."""
        node = self.selected
        if node is None:
            return
        if node.children and self._is_open(node) != message.inwards:
            self.on_picker_chosen()
        elif target := next(iter(node.children), None) if message.inwards else node.parent:
            self._go_to(target)

    def action_step(self, step: int) -> None:
        """The next or the previous hop in the order in which they ran, whether its row is open or not."""
        node = self.selected
        if node is None:
            return
        if step > 0 and node.children and not self._is_open(node):
            self._go_to(node.children[0])
            return
        before = self._rows[self.hops.cursor - 1].node if step < 0 < self.hops.cursor else None
        if before is None or not before.children or self._is_open(before):
            self.hops.action_move(step)
            return
        while before.children:
            before = before.children[-1]
        self._go_to(before)

    def _neighbour(self, step: int) -> TraceView | None:
        kept: list[TraceView] = self.session.workspace.traces
        at = next((index for index, view in enumerate(kept) if view is self.view), len(kept)) + step
        return kept[at] if 0 <= at < len(kept) else None

    def action_switch(self, step: int) -> None:
        if view := self._neighbour(step):
            self.show(view)

    def action_mark(self) -> None:
        if self.view is not None:
            self._marked = None if self._marked is self.view else self.view
            self._comparing = False
            self._show_view()

    def action_compare(self) -> None:
        """With the marked trace, or else with the one before."""
        before = self._neighbour(-1) if self._marked is None or self._marked is self.view else self._marked
        if self._comparing:
            self._comparing = False
            self._show_view()
        elif before is None or self.view is None:
            self.notify("There is no earlier trace to compare this one with.")
        else:
            self._comparing = True
            names = (f"trace {before.number}", f"trace {self.view.number}")
            self.set_title(" → ".join(names), "c goes back")
            self._show_sheet(TraceComparison(before.trace, self.view.trace, names))

    def action_flame(self) -> None:
        self.toggle_class("flame")

    def action_unfold(self) -> None:
        self._folds_repeats = not self._folds_repeats
        if self.view is not None:
            self.show(self.view)

    def action_edit(self) -> None:
        self._announce("editor")


def _raising(nodes: Sequence[Node]) -> Node | None:
    """The row where the exception that ended the trace began."""
    found = None
    while nodes and nodes[-1].hops[0].error and not (found and failure(found)):
        found = nodes[-1]
        nodes = found.children
    return found
