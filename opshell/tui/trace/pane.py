"""The Trace pane: which trace and which view of it are in sight, and the keys that find a hop."""

from __future__ import annotations

import os
from itertools import islice
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.widgets import Input, Static

from opshell.core.errors import OpshellError
from opshell.core.hop_table import table_of
from opshell.core.records import FirstNaN, Site
from opshell.core.views import TraceView
from opshell.core.wording import count
from opshell.render import draw
from opshell.render.hops import call_line
from opshell.render.lines import Line, text_of
from opshell.render.trace import ending
from opshell.shell.session import Session
from opshell.tools.trace.comparison import comparison_of
from opshell.tools.trace.filters import select
from opshell.tools.trace.folding import HopNode, Node
from opshell.tools.trace.search import first_with, following, next_fallback, search
from opshell.tools.trace.showing import shown as part_shown
from opshell.tui.pane import Pane, Select, dispatch_table
from opshell.tui.trace.details import call_text, details
from opshell.tui.trace.flame import Flame
from opshell.tui.trace.matches import Matches
from opshell.tui.trace.start import Start
from opshell.tui.trace.totals import Totals
from opshell.tui.trace.tree import HopTree
from opshell.tui.trace.view import Filter, Reveal, View
from opshell.tui.widgets import Page

_MOST_LINES_COMPARED = 5_000
_FILTER_HINT = "words of an op, key or module; f32[2,3]; is:nan; is:fallback; !word"
_NEED_HOPS = ("step", "slowest", "fallback", "flame", "totals")


class TracePane(Pane):
    TITLE = "Trace"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("slash", "filter", "Filter", key_display="/"),
        Binding("escape", "back", "Back"),
        Binding("n", "next_match", "Next"),
        Binding("n", "step(1)", show=False),
        Binding("p,N", "step(-1)", show=False),
        Binding("s", "slowest", "Slowest"),
        Binding("exclamation_mark", "first_nan", "NaN", key_display="!"),
        Binding("exclamation_mark", "no_values", show=False),
        Binding("b", "fallback", show=False),
        Binding("t", "totals", "Totals"),
        Binding("f", "flame", "Flame"),
        Binding("y", "copy", show=False),
        Binding("d", "details", show=False),
        Binding("i", "notes", show=False),
        Binding("left_square_bracket", "switch(-1)", show=False),
        Binding("right_square_bracket", "switch(1)", show=False),
        Binding("c", "compare", show=False),
        Binding("m", "mark", show=False),
        Binding("e", "edit", show=False),
        Binding("down", "leave_filter", show=False),
        Binding("question_mark", "app.help", show=False),
    ]

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.filter = Input(placeholder=_FILTER_HINT, compact=True, select_on_focus=True)
        self.filter.cursor_blink = False
        self.banner = Page(id="banner", can_focus=False)
        self.heading = Page(id="heading", can_focus=False)
        self.hops, self.matches, self.totals, self.flame = HopTree(), Matches(), Totals(), Flame()
        self.start = Start(session.workspace.engine.name == "pytorch")
        self.sheet = Page(id="sheet")  # a comparison, the notes, or why there is nothing to show
        self.details = Page(id="details")
        self.view: TraceView | None = None
        self._table = table_of(())
        self._shown: View | Page = self.start
        self._came_from: View = self.hops  # where Esc leads from the matches
        self._query = ""  # that `matches` has the rows of
        self._filters_totals = False  # and not the hops
        self._marked: TraceView | None = None
        self._slowest_shown = (-1, 0)  # the row that `s` went to last, and its rank

    def compose(self) -> ComposeResult:
        yield self.banner
        with Horizontal(id="search"):
            yield from (Static("/", id="slash"), self.filter)
        yield from (
            self.heading,
            self.start,
            self.hops,
            self.matches,
            self.totals,
            self.flame,
            self.sheet,
            self.details,
        )

    def on_mount(self) -> None:
        self._switch_to(self._shown)

    def take_focus(self) -> None:
        self._shown.focus()

    @property
    def selected(self) -> Node | None:
        row = self.matches.selected if self._shown is self.matches else None
        if row is not None:
            return self.hops.alone(row)
        return self.hops.selected if self._shown is self.hops else None

    @property
    def selected_site(self) -> Site | None:
        """None too where the session's tables say nothing about the hop."""
        node = self.selected
        return node.hop.site if isinstance(node, HopNode) and not self._is_foreign else None

    @property
    def _is_foreign(self) -> bool:
        return self.view is not None and self.view.foreign

    def show(self, view: TraceView, op: str = "", key: str = "") -> None:
        """It opens at the hop that raised, or at the first NaN, or else at this op if that is in sight."""
        self.view, self._table = view, select(table_of(view.trace.hops), view.selection)
        self._set_filter("")
        self.hops.show(self._table)
        self.banner.show_lines(_nan_line(view.trace.first_nan) if view.trace.first_nan else [])
        if view.summary and view.trace.totals:
            self.totals.show(view)
            self._switch_to(self.totals)
        elif not len(self._table):
            self._show_sheet(view)
        else:
            self._switch_to(self.hops)
            notable = self._raising_row()
            if notable is None and view.trace.first_nan:
                notable = self._first_nan_row()
            if notable is not None:
                self.hops.reveal(notable)
            else:
                self.hops.place_cursor(self.hops.first_row_of(op, key) or 0)
        self.show_details()

    def _raising_row(self) -> int | None:
        """The hop where the exception that ended the trace began."""
        table = self._table
        last = table.roots.item(-1)
        while last in table.errors and not table.errors[last][1] and table.children(last)[-1:] != []:
            last = table.children(last)[-1]
        return last if last in table.errors else None

    def _first_nan_row(self) -> int | None:
        found = self.view and self.view.trace.first_nan
        return first_with(self._table, "nan", found.call if found else None)

    def _switch_to(self, shown: View | Page) -> None:
        if self._filters_totals and shown is not self.totals:
            self._set_filter("")
        had_focus, self._shown = self.has_focus_within and not self.filter.has_focus, shown
        for each in (self.start, self.hops, self.matches, self.totals, self.flame, self.sheet):
            each.display = each is shown
        self.heading.display = shown is not self.sheet
        self.banner.display = shown is not self.sheet and bool(self.view and self.view.trace.first_nan)
        self.set_class(shown in (self.hops, self.matches, self.flame), "detailed")
        if had_focus:
            shown.focus()
        self.refresh_bindings()
        self.show_details()

    def _show_sheet(self, record: object) -> None:
        self.sheet.show(lambda width: islice(draw(record, width), _MOST_LINES_COMPARED))
        self._switch_to(self.sheet)

    def show_details(self) -> None:
        node, site = self.selected, self.selected_site
        table = dispatch_table(self.session, site.op) if site else None
        if self._shown is self.flame:
            self.details.show(self.flame.details)
        else:
            self.details.show(lambda width: details(node, table, width, self._is_foreign) if node else ())
        if isinstance(self._shown, View):
            self.heading.show_lines(self._shown.heading)
        if (view := self.view) is not None:
            kept = self.session.workspace.traces
            remarks = [count(self.matches.line_count, "match", "matches") if self._query else ""]
            remarks += ["slowest first"] * (self._shown is self.matches and self.matches.by_time)
            remarks += [self.totals.remark] * (self._shown is self.totals) + ["marked"] * (view is self._marked)
            remarks += [count(view.trace.count, "hop"), f"trace {view.number} of {kept[-1].number}" if kept[1:] else ""]
            remarks += [str(view.selection if any(view.selection) else view.recorded)]
            remarks += [f"i shows {count(len(view.trace.notes), 'note')}"] * bool(view.trace.notes)
            subject = [os.path.basename(view.file), " ".join(view.call.split())]
            self.set_title(" · ".join(filter(None, subject)), " · ".join(filter(None, remarks)))

    def on_view_changed(self) -> None:
        self.show_details()

    def on_picker_moved(self) -> None:
        self.show_details()
        self._announce()

    def _announce(self, then_open: str = "") -> None:
        if site := self.selected_site:
            self.post_message(Select(site.op, site.key, then_open))

    def on_reveal(self, message: Reveal) -> None:
        self._go_to(message.row)

    def _go_to(self, row: int | None, otherwise: str = "") -> None:
        if row is None:
            self.notify(otherwise)
            return
        self.hops.reveal(row)
        self._switch_to(self.hops)
        self._announce()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "back":
            is_home = self._shown is self.hops or not len(self._table)
            return self.has_class("searching") or not is_home
        if action == "filter":
            return bool(len(self._table)) or self._shown is self.totals
        if action == "next_match":
            return bool(self._query) and self._shown is self.hops
        if action == "first_nan":
            return bool(self._table.stats)
        return bool(len(self._table)) if action in _NEED_HOPS else True

    def _set_filter(self, text: str) -> None:
        with self.filter.prevent(Input.Changed):
            self.filter.value = text
        self._query, self._filters_totals = "", False
        self.totals.narrow("")
        self.set_class(bool(text), "searching")

    def action_filter(self) -> None:
        if self._filters_totals != (self._shown is self.totals):
            self._set_filter("")
        self._came_from, self._filters_totals = self.hops, self._shown is self.totals
        self.add_class("searching")
        self.filter.focus()

    def on_input_changed(self) -> None:
        if self._filters_totals:
            self.totals.narrow(self.filter.value)
            return
        self._query = self.filter.value.strip()
        if self._query:
            self.matches.show(self._table, search(self._table, self._query))
        if self._query and self._shown is self.matches:  # the footer is slow to make, and stays as it is
            self.show_details()
        else:
            self._switch_to(self.matches if self._query else self.hops)

    def on_input_submitted(self) -> None:
        self.action_leave_filter()

    def action_leave_filter(self) -> None:
        if self.filter.has_focus:
            self._switch_to(self.totals if self._filters_totals else self.matches if self._query else self.hops)
            self.take_focus()
            self.set_class(bool(self.filter.value.strip()), "searching")

    def on_filter(self, message: Filter) -> None:
        if not len(self._table):
            self.notify("This trace kept only its totals. Trace it again without --summary to see the calls.")
            return
        self._came_from = self.totals
        self._set_filter(message.text)
        self.on_input_changed()

    def action_back(self) -> None:
        if not self._filters_totals:
            self._switch_to(self._came_from if self._shown is self.matches else self.hops)
        self.take_focus()
        self._set_filter("")
        self.show_details()

    @property
    def _row(self) -> int:
        """The hop at the cursor. For a module, it is the last one before it."""
        node = self.selected
        return -1 if node is None else node.starts[0] - (not isinstance(node, HopNode))

    def action_next_match(self) -> None:
        self.action_step(1)

    def action_step(self, step: int) -> None:
        if self._shown is not self.hops:
            if isinstance(self._shown, View):
                self._shown.action_move(step)
        elif self._query:
            self._go_to(following(self.matches.rows, self._row, step), "Nothing matches the filter.")
        else:
            self.hops.step(step)

    def action_slowest(self) -> None:
        """Of the matches by total time, or else of all hops by self time. Again, it goes to the next slowest."""
        if self._shown is self.matches:
            if self.matches.by_time:
                self.matches.action_move(1)
            else:
                self.matches.sort_by_time()
                self.matches.action_move(0)
            return
        rows = self.matches.rows if self._query else None
        times = self._table.self_ns if rows is None else self._table.total_ns[rows]
        if not len(times):
            self.notify("Nothing matches the filter.")
            return
        rank = (self._slowest_shown[1] + 1) % len(times) if self._slowest_shown[0] == self._row >= 0 else 0
        index = (-times).argsort(kind="stable").item(rank) if rank else int(times.argmax())
        self._slowest_shown = (index if rows is None else rows.item(index), rank)
        self._go_to(self._slowest_shown[0])

    def action_first_nan(self) -> None:
        """From there, it goes to the infinity that led to it."""
        row, found = self._first_nan_row(), self.view and self.view.trace.first_nan
        if found and found.infinity and row == self._row and self._shown is self.hops:
            row = first_with(self._table, "inf", found.infinity)
        self._go_to(
            row, "No result has a NaN." if not found or not found.infinity else "That call is not in this trace."
        )

    def action_notes(self) -> None:
        if self._shown is self.sheet and len(self._table):
            self._switch_to(self.hops)
        elif (view := self.view) is not None and len(self._table):
            self.sheet.show(lambda width: ending(view, part_shown(view), width))
            self._switch_to(self.sheet)

    def action_no_values(self) -> None:
        self.notify("This trace has no values. Record it with --nan or --values.")

    def action_fallback(self) -> None:
        self._go_to(next_fallback(self._table, self._row), "No hop took a backend's fallback.")

    def action_totals(self) -> None:
        if self._shown is not self.totals and self.view is not None:
            self._set_filter("")
            self.totals.show(self.view)
        self._switch_to(self.hops if self._shown is self.totals else self.totals)

    def action_flame(self) -> None:
        if self._shown is not self.flame:
            self.flame.show(self._table)
        self._switch_to(self.hops if self._shown is self.flame else self.flame)

    def action_details(self) -> None:
        self.toggle_class("plain")

    def action_copy(self) -> None:
        node, shown = self.selected, self._shown
        text = text_of(call_text(node)) if node else shown.copied_text() if isinstance(shown, View) else shown.text
        self.app.copy_to_clipboard(text)
        self.notify("Copied.", timeout=1)

    def _neighbour(self, step: int) -> TraceView | None:
        kept, number = self.session.workspace.traces, self.view.number if self.view else 0
        return next((view for view in kept if view.number == number + step), None)

    def action_switch(self, step: int) -> None:
        if view := self._neighbour(step):
            self.show(view)

    def action_mark(self) -> None:
        self._marked = None if self._marked is self.view else self.view
        self.show_details()

    def action_compare(self) -> None:
        """With the marked trace, or else with the one before."""
        before = self._neighbour(-1) if self._marked is None or self._marked is self.view else self._marked
        if self._shown is self.sheet and len(self._table):
            self._switch_to(self.hops)
        elif before is None or self.view is None:
            self.notify("There is no earlier trace to compare this one with.")
        else:
            try:
                self._show_sheet(
                    comparison_of(before, self.view, (f"trace {before.number}", f"trace {self.view.number}"))
                )
            except OpshellError as error:
                self.notify(error.message, markup=False)

    def action_edit(self) -> None:
        self._announce("editor")


def _nan_line(found: FirstNaN) -> Line:
    line = [("first NaN", "error"), (": ", ""), *call_line(found.call.op, *found.call.location[:2])]
    if found.infinity:
        line += [
            ("; ", ""),
            ("inf", "warning"),
            (" from ", ""),
            *call_line(found.infinity.op, *found.infinity.location[:2]),
        ]
    return line
