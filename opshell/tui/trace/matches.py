"""The hops that match the filter, one to a row. Only the rows on the screen are ever made, so any number is quick."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from textual.binding import Binding, BindingType

from opshell.core.hop_table import HopTable
from opshell.render.hops import call_cell, nonfinite_mark, op_label, times_heading
from opshell.render.lines import GAP, Line, clip, is_narrow, joined, pad, width_of
from opshell.render.times import time_bar, time_cell
from opshell.tui.trace.view import Reveal, View

if TYPE_CHECKING:
    from opshell.core.hop_table import Column

_ROWS_MEASURED = 300
_BAR_CELLS = 5


class Matches(View):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("o", "toggle_order", "Sort")]

    table: HopTable
    rows: Column  # in the order in which they ran
    _listed: Column  # in the order in which they are listed

    def __init__(self) -> None:
        super().__init__("matches")
        self.by_time = False

    @property
    def selected(self) -> int | None:
        return self._listed.item(self.cursor) if self.line_count else None

    def show(self, table: HopTable, rows: Column) -> None:
        self.table, self.rows, self.by_time = table, rows, False
        self._list(rows)

    def _list(self, rows: Column) -> None:
        self._listed = rows
        self._longest_ns = self.table.total_ns[rows].max(initial=0)
        self.fill(len(rows))
        self.redraw()

    def sort_by_time(self) -> None:
        self.by_time = True
        self._list(self.rows[(-self.table.total_ns[self.rows]).argsort(kind="stable")])

    def action_toggle_order(self) -> None:
        if self.by_time:
            self.show(self.table, self.rows)
        else:
            self.sort_by_time()

    def lay_out(self) -> None:
        """The op and the module share what the key leaves. The arguments get the rest, if there is any."""
        self._cells = 3 if is_narrow(self.room) else _BAR_CELLS
        rows = self._listed[:: max(self.line_count // _ROWS_MEASURED, 1)].tolist() if self.line_count else []
        sites = [self.table.site_of(row) for row in rows]
        marks = len(" NaN") if rows and self.table.stats else 0
        op = max([len("op"), *(len(op_label(site.op, True)) + marks for site in sites)])
        key = max([len("key"), *(len(site.key) for site in sites)])
        module = max((len(self._where(row)) for row in rows), default=0)
        heading = times_heading(self._cells)
        room = max(self.room - width_of(heading) - key - 5, 12)
        op = min(op, max(room - module, room // 2))
        self._widths = (op, key, module and min(max(module, len("module")), room - op))
        self._has_arguments = room - op - self._widths[2] > len(f"{GAP}arguments")
        titles = [name.ljust(width) for name, width in zip(("op", "key", "module"), self._widths, strict=True) if width]
        self.heading = [*heading, (" " + GAP.join(titles + ["arguments"] * self._has_arguments), "dim")]

    def _where(self, row: int) -> str:
        module, phase, _ = self.table.location_of(row)
        return f"{module or ''}{' (back)' * (phase == 'backward')}".strip()

    def row_line(self, index: int) -> Line:
        hop = self.table.hop(self._listed.item(index))
        bar = time_bar(hop.total_ns, self._longest_ns, self._cells)
        times = [time_cell(hop.total_ns), (" ", ""), time_cell(hop.self_ns, "dim"), (" ", ""), bar, (" ", "")]
        results = [stats for stats in hop.stats if stats]
        mark = nonfinite_mark(any(stats.nan for stats in results), any(stats.inf for stats in results))
        name = clip([(op_label(hop.site.op, True), "error" if hop.error else "op")], self._widths[0] - 4 * len(mark))
        where = self._where(self._listed.item(index))
        where = where if len(where) <= self._widths[2] else "…" + where[len(where) + 1 - self._widths[2] :]
        cells = zip((name + mark, [(hop.site.key, "key")], [(where, "module")]), self._widths, strict=True)
        arguments = call_cell(hop) if self._has_arguments else []
        return times + joined([*(pad(clip(cell, width), width) for cell, width in cells if width), arguments])

    def action_choose(self) -> None:
        if self.selected is not None:
            self.post_message(Reveal(self.selected))
