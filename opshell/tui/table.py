"""The Table pane: an op's stack of keys from top to bottom, and the kernel at the cursor."""

from __future__ import annotations

from collections.abc import Iterator
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from opshell.core.records import Table, TableEntry
from opshell.core.views import TableView
from opshell.engines.protocol import serving_code
from opshell.render.lines import Line, columns, text_of, wrap
from opshell.render.op import schema_line
from opshell.render.sources import entry_origin, shadow_line, source_line
from opshell.render.table import HEADING, group_rows, key_groups
from opshell.shell.session import Session
from opshell.shell.session.highlighting import highlight
from opshell.shell.workspace.state import Workspace
from opshell.tui.kernel_text import kernel_source
from opshell.tui.pane import Pane, Select
from opshell.tui.widgets import Page, Picker

_MOST_SCHEMA_LINES = 3
_LEAST_FOR_KERNEL = 18


class TablePane(Pane):
    TITLE = "Table"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("e", "edit", "Edit kernel"),
        Binding("a", "toggle_all", "All keys"),
    ]

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.schema = Page(id="schema", can_focus=False)
        self.heading = Page(id="heading", can_focus=False)
        self.keys = Picker(self._key_line, id="keys")
        self.source = Page(id="source")
        self._table: Table | None = None
        self._lit = ""
        self._all = False
        self._rows: list[tuple[str, Line]] = []  # each with the key that it is about

    def compose(self) -> ComposeResult:
        yield from (self.schema, self.heading, self.keys, self.source)

    def show(self, table: Table | None, key: str) -> None:
        """Light a key. It gets a row of its own if it has none."""
        self._table, self._lit = table, key
        self.set_title(table.op if table else "")
        self.set_class(table is None, "empty")
        if table is None:
            self._rows = []
            self.schema.show(lambda width: wrap([("Choose an op under Ops, or define one.", "dim")], width))
            self.keys.fill(0)
            return
        self.schema.show(lambda width: list(wrap(schema_line(table.schema), width, 4))[:_MOST_SCHEMA_LINES])
        (_, heading), *self._rows = self._stack(table)
        self.heading.show_lines([("  ", ""), *heading])
        self.keys.fill(len(self._rows), next((row for row, (name, _) in enumerate(self._rows) if name == key), 0))
        self._show_source()

    def _stack(self, table: Table) -> list[tuple[str, Line]]:
        backend = self.session.workspace.backend
        named = (self._lit, *((backend.key, backend.autograd_key) if backend else ()))
        keys, cells = [""], [HEADING]
        for group in key_groups(TableView(table, all=self._all, backend_keys=named)):
            for row in group_rows(group, short=True):
                keys.append(group[0].key)
                cells.append(row)
        lines = list(columns(cells))
        if self.keys.room - text_of(lines[0]).index("kernel") < _LEAST_FOR_KERNEL:  # the source below names it too
            lines = list(columns(row[:2] for row in cells))
        return list(zip(keys, lines, strict=True))

    def on_resize(self) -> None:
        if self._table is not None:
            self.call_after_refresh(lambda: self.show(self._table, self._lit))

    def _key_line(self, index: int) -> Line:
        key, line = self._rows[index]
        is_lit = key == self._lit and (not index or self._rows[index - 1][0] != key)
        return [("▶ " if is_lit else "  ", "mark"), *line]

    def _show_source(self) -> None:
        op, entry = (self._table.op, self._table.entries.get(self._lit)) if self._table else ("", None)
        self.source.show(lambda width: _kernel_lines(self.session.workspace, op, entry, width) if entry else ())

    def on_picker_moved(self) -> None:
        assert self._table is not None
        self._lit = self._rows[self.keys.cursor][0]
        self.keys.refresh()
        self._show_source()
        self.post_message(Select(self._table.op, self._lit))

    def on_picker_chosen(self) -> None:
        self.action_edit()

    def action_edit(self) -> None:
        if self._table is not None:
            self.post_message(Select(self._table.op, self._lit, "editor"))

    def action_toggle_all(self) -> None:
        self._all = not self._all
        self.show(self._table, self._lit)

    def is_showing(self, table: Table | None, key: str) -> bool:
        return (table, key) == (self._table, self._lit)


def _kernel_lines(workspace: Workspace, op: str, entry: TableEntry, width: int) -> Iterator[Line]:
    origin = source_line(entry.source, entry.fallthrough) or entry_origin(entry)
    yield from wrap([(entry.key, "key"), ("  ", ""), *origin], width, 2)
    if entry.source is None:
        yield [("Press e to write one.", "dim")]
    elif (code := serving_code(workspace.engine, op, entry)) and (text := kernel_source(workspace, code)):
        for line in highlight(text):
            yield from wrap(line, width, 8)
    elif not entry.fallthrough:
        yield from wrap([(entry.source.file or "It has no Python source to show.", "dim")], width)
    for shadowed in entry.shadowed:
        yield from wrap(shadow_line(shadowed), width, 2)
