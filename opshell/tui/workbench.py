"""The main screen: which panes are in sight, and which op and key they show."""

from __future__ import annotations

from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container
from textual.screen import Screen
from textual.widget import Widget
from textual.widgets import Footer

from opshell.core.records import Table
from opshell.core.views import TraceView
from opshell.render.lines import Line
from opshell.shell.session import Session
from opshell.tui.backend import BackendPane
from opshell.tui.console import ConsolePane
from opshell.tui.editor import EditorPane
from opshell.tui.ops import OpsPane
from opshell.tui.overview import Overview
from opshell.tui.pane import Pane, Select, dispatch_table
from opshell.tui.table import TablePane
from opshell.tui.trace.pane import TracePane
from opshell.tui.widgets import Chips

PANE_KEYS = {"ops": "F2", "table": "F3", "trace": "F4", "editor": "F5", "backend": "F6"}
_DOING = {"console": "typing", "editor": "editing", "trace": "exploring"}  # it decides the console's height
_MEDIUM_COLUMNS = 120
_WIDE_COLUMNS, _WIDE_ROWS = 180, 40
_ORDERS = {  # in which the grid is filled
    "wide": ("trace", "table", "ops", "console", "editor", "backend"),
    "other": ("trace", "table", "editor", "backend", "ops", "console"),
}


class Workbench(Screen[None]):
    """A narrow screen has one pane above the console. A medium one adds Ops, except to a trace. A wide one has five."""

    AUTO_FOCUS = ""
    BINDINGS: ClassVar[list[BindingType]] = [
        *(Binding(key.lower(), f"open('{name}')", show=False, priority=True) for name, key in PANE_KEYS.items()),
        Binding("escape", "open('console')", "Console"),
        Binding("f7", "zoom", show=False, priority=True),
    ]

    def __init__(self, session: Session, *, exploring: bool = False) -> None:
        super().__init__()
        self.session = session
        self.tabs = Chips(id="tabs")
        self.ops, self.trace, self.table = OpsPane(session), TracePane(session), TablePane(session)
        self.console, self.editor, self.backend = ConsolePane(session), EditorPane(session), BackendPane(session)
        self.panes: dict[str, Pane] = {
            str(pane.id): pane for pane in (self.ops, self.trace, self.table, self.editor, self.backend, self.console)
        }
        self.op = self.key = ""
        self._recent = ["trace", "ops", "table", "editor", "backend"]  # the pane brought forward last comes first
        self._current = "trace" if exploring else "console"
        self._zoomed = exploring
        self._drawn_trace: TraceView | None = None  # the last one that a command drew, until the Trace pane has it
        self._newest_trace: TraceView | None = None
        self._activity: Line = []

    def compose(self) -> ComposeResult:
        yield self.tabs
        yield Container(*self.panes.values(), id="panes")
        yield Footer(compact=True)

    def on_mount(self) -> None:
        self._arrange_panes()
        self.table.show(None, "")
        self.call_after_refresh(self.panes[self._current].take_focus)

    def on_resize(self) -> None:
        self._arrange_panes()

    def _arrange_panes(self) -> None:
        columns, rows = self.app.size
        if self._zoomed:
            mode, shown = "zoomed", {self._current}
        elif columns >= _WIDE_COLUMNS and rows >= _WIDE_ROWS:
            corner = next(name for name in self._recent if name in ("editor", "backend"))
            mode, shown = "wide", {"ops", "trace", "table", "console", corner}
        elif columns >= _MEDIUM_COLUMNS and self._recent[0] != "trace":
            mode, shown = "medium", {"ops", "console", next(name for name in self._recent if name != "ops")}
        else:
            mode, shown = "narrow", {"console", self._recent[0]}
        grid = self.query_one("#panes")
        grid.set_classes([mode, _DOING.get(self._current, "looking"), f"with-{self._recent[0]}"])
        order: list[Widget] = [self.panes[name] for name in _ORDERS.get(mode, _ORDERS["other"])]
        if list(grid.children) != order:
            grid.sort_children(key=order.index)
        for name, pane in self.panes.items():
            pane.display = name in shown
        self.query_one(Footer).set_class(columns < _MEDIUM_COLUMNS, "short")
        self._show_tabs()

    @property
    def current_title(self) -> str:
        return self.panes[self._current].TITLE

    @property
    def shows_only_trace(self) -> bool:
        return self._zoomed and self._current == "trace"

    def _show_tabs(self) -> None:
        labels: dict[str, Line] = {
            name: [(key, "dim"), (f" {name.title()}", "" if self.panes[name].display else "dim")]
            for name, key in PANE_KEYS.items()
        }
        workspace = self.session.workspace
        engine = "PyTorch" if workspace.engine.name == "pytorch" else "embedded"
        if self.shows_only_trace and self.trace.view and self.trace.view.foreign:
            engine = "saved trace" if self.trace.view.file else "traced program"
        backend = f" · {workspace.backend.name}" if workspace.backend else ""
        remark = self._activity or [("opshell", "command"), (f" {engine}{backend}", "dim")]
        self.tabs.show(labels, self._current, remark)

    def show_activity(self, activity: Line) -> None:
        if activity != self._activity:
            self._activity = activity
            self._show_tabs()

    def bring_forward(self, name: str) -> None:
        if name in self._recent:
            self._recent.remove(name)
            self._recent.insert(0, name)
        self._arrange_panes()

    def action_open(self, name: str) -> None:
        self._current = name
        self.bring_forward(name)
        self.panes[name].take_focus()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return (action, parameters) != ("open", ("console",)) or not self.console.has_focus_within

    def action_zoom(self) -> None:
        self._zoomed = not self._zoomed
        self._arrange_panes()

    def on_chips_clicked(self, message: Chips.Clicked) -> None:
        self.action_open(message.name)

    def on_descendant_focus(self, event: events.DescendantFocus) -> None:
        name = next((name for name, pane in self.panes.items() if pane.has_focus_within), self._current)
        if name != self._current:
            self._current = name
            self.bring_forward(name)

    def on_select(self, message: Select) -> None:
        self.select(message.op, message.key)
        if message.then_open:
            self.action_open(message.then_open)

    def select(self, op: str, key: str = "") -> None:
        """Show an op as it is now. Without a key, that of its newest kernel is lit."""
        table = dispatch_table(self.session, op)
        self.op, self.key = op, key or self._likely_key(op, table)
        if not self.table.is_showing(table, self.key):
            self.table.show(table, self.key)
        self.editor.show(table, self.key)

    def _likely_key(self, op: str, table: Table | None) -> str:
        workspace = self.session.workspace
        usual = [workspace.backend.key, workspace.backend.autograd_key] if workspace.backend else []
        usual += ["CPU", "AutogradCPU"]
        attached = [kernel for kernel in workspace.engine.own_kernels() if kernel.op == op]
        if table is None or not attached:
            return usual[0]
        keys = [key for key, entry in table.entries.items() if entry.served_from == attached[-1].key]
        return next((key for key in (*usual, *keys) if key in keys), usual[0])

    def take_note(self, record: object) -> None:
        """Learn from what a command showed."""
        self.backend.take_note(record)
        if isinstance(record, TraceView):
            self._drawn_trace = record

    def follow_session(self, named_op: str) -> None:
        """After a command: show its trace and the op that it named, and what it did to the op in sight."""
        traces = self.session.workspace.traces
        newest = traces[-1] if traces else None
        view = self._drawn_trace or (None if newest is self._newest_trace else newest)
        self._drawn_trace, self._newest_trace = None, newest
        if is_new := view is not None:
            self.trace.show(view, self.op, self.key)
        site = self.trace.selected_site if is_new and self._current != "editor" else None
        if named_op and not (self._current == "editor" and named_op == self.op):
            self.select(named_op)
        elif site is not None:
            self.select(site.op, site.key)
        else:
            self.select(self.op, self.key)
        self.trace.show_details()
        has_findings = self.backend.show_findings()
        if self._current == "console" and (has_findings or is_new or named_op):
            self.bring_forward("backend" if has_findings else "trace" if is_new else "table")
        self._show_tabs()

    def show_overview(self, overview: Overview) -> None:
        self.ops.show(overview)
        self.backend.show(overview)
