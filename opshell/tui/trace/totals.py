"""The summary of a trace, by op or by module, in the order that the user chooses."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from textual.binding import Binding, BindingType

from opshell.core.records import Total
from opshell.core.views import TraceView
from opshell.render.lines import Line
from opshell.render.trace_totals import module_totals, op_totals
from opshell.tools.trace.search import containing
from opshell.tools.trace.showing import shown
from opshell.tools.trace.totals import by_module
from opshell.tui.trace.view import Filter, View

_ORDERS: dict[str, Callable[[Any], Any]] = {
    "self time": lambda total: -total.self_ns,
    "total time": lambda total: -total.total_ns,
    "calls": lambda total: -(total.calls if isinstance(total, Total) else total.hops),
    "name": lambda total: (total.op, total.key) if isinstance(total, Total) else _natural(total.module or ""),
}


def _natural(path: str) -> list[str]:
    return [part.zfill(9) if part.isdecimal() else part for part in path.split(".")]


class Totals(View):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("o", "next_order", "Sort"),
        Binding("g", "regroup", "Group"),
    ]

    def __init__(self) -> None:
        super().__init__("totals")
        self._view: TraceView | None = None
        self._all: Sequence[Any] = ()
        self._totals: Sequence[Any] = ()  # those that are listed
        self._words: list[str] = []
        self._lines: list[Line] = []
        self._order = "self time"

    def show(self, view: TraceView) -> None:
        self._words = []
        self._group(view)

    def narrow(self, query: str) -> None:
        """List only the rows whose op and key, or whose module, have every word."""
        if query.lower().split() != self._words:
            self._words = query.lower().split()
            self._sort(self._order)

    def _is_listed(self, total: Any) -> bool:
        name = f"{total.op} {total.key}" if isinstance(total, Total) else total.module or ""
        return all(containing(word.removeprefix("!"))(name) != word.startswith("!") for word in self._words)

    def _group(self, view: TraceView) -> None:
        self._view = view
        totals = shown(view).totals
        self._all = by_module(totals) if view.by_module else totals
        self._sort("total time" if view.by_module else "self time")

    def _sort(self, order: str) -> None:
        self._order, self._totals = order, sorted(filter(self._is_listed, self._all), key=_ORDERS[order])
        self.redraw()
        self.fill(len(self._totals))

    def lay_out(self) -> None:
        table = module_totals if self._view and self._view.by_module else op_totals
        self.heading, *self._lines = table(self._totals, self.room, sum(total.self_ns for total in self._all))

    @property
    def remark(self) -> str:
        return f"sorted by {self._order}"

    def row_line(self, index: int) -> Line:
        return self._lines[index]

    def action_next_order(self) -> None:
        orders = list(_ORDERS)
        self._sort(orders[(orders.index(self._order) + 1) % len(orders)])

    def action_regroup(self) -> None:
        if self._view and self._view.trace.hops:
            self._group(self._view._replace(by_module=not self._view.by_module))
        else:
            self.notify("This trace kept only its totals.")

    def action_choose(self) -> None:
        if not self._totals:
            return
        total = self._totals[self.cursor]
        if isinstance(total, Total):
            self.post_message(Filter(f"op:{total.op} key:{total.key}"))
        else:
            self.post_message(Filter("!module:" if total.module is None else f"module:{total.module}"))
