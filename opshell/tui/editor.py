"""The Editor pane: change the selected kernel, register it again, and see the last trace run through it."""

from __future__ import annotations

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from opshell.core.records import Table
from opshell.core.views import TraceView
from opshell.shell.session import Session
from opshell.shell.workspace.history import quoted
from opshell.tui.code_area import CodeArea
from opshell.tui.kernel_text import kernel_script
from opshell.tui.menu import Menu
from opshell.tui.pane import Pane, Run


class EditorPane(Pane):
    TITLE = "Editor"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+s", "apply", "Register and trace")]

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.code = CodeArea(
            self._takes_key, placeholder="Select a kernel in the Table.", id="code", show_line_numbers=True
        )
        self.menu = Menu(self.code, session)
        self._kernel = ("", "")  # op and key
        self._registered = ""  # the text that the editor started from
        self._drafts: dict[str, str] = {}  # by the text that they started from

    def compose(self) -> ComposeResult:
        yield from (self.code, self.menu)

    def _takes_key(self, key: str) -> bool:
        if self.menu.is_open:
            return self.menu.handle_choice_key(key)
        if key == "tab" and self.code.before_cursor.rpartition("\n")[2].strip():
            self.menu.complete()
            return True
        return False

    def on_text_area_selection_changed(self) -> None:
        self.menu.narrow()

    def drafts(self) -> list[str]:
        """Every edit that is not registered."""
        self._keep_draft()
        return list(self._drafts.values())

    def show(self, table: Table | None, key: str) -> None:
        """An edit that is not registered yet comes back when its kernel is selected again."""
        self._keep_draft()
        self._kernel, self._registered = ("", ""), ""
        if table is not None and key in table.entries:
            self._kernel = (table.op, key)
            self._registered = kernel_script(self.session.workspace, table.op, table.entries[key])
        text = self._drafts.get(self._registered, self._registered)
        if text != self.code.text:
            self.code.set_text(text)
        self.on_text_area_changed()

    def _keep_draft(self) -> None:
        if self.code.text.strip() in ("", self._registered.strip()):
            self._drafts.pop(self._registered, None)
        else:
            self._drafts[self._registered] = self.code.text

    def on_text_area_changed(self) -> None:
        op, key = self._kernel
        is_changed = self.code.text.strip() != self._registered.strip()
        self.set_title(op and f"{op} at {key}", "changed: Ctrl-S registers it" if is_changed else "")

    def action_apply(self) -> None:
        text, start = self.code.text, self._registered

        def trace_again(went_well: bool) -> None:
            if not went_well:
                return
            self._drafts.pop(start, None)
            if start == self._registered:
                self._registered = text
            if (traces := self.session.workspace.traces) and not traces[-1].foreign:
                self.post_message(Run(_trace_command(traces[-1])))

        if text.strip():
            self.post_message(Run(text.rstrip(), trace_again))


def _trace_command(view: TraceView) -> str:
    switches = {
        "summary": view.summary,
        "by-module": view.by_module,
        "values": view.values,
        "nan": view.trace.sought_nan,
    }
    flags = "".join(f" --{name}" for name, is_on in switches.items() if is_on)
    flags += "".join(f" --{name} {quoted(str(value))}" for name, value in view.selection._asdict().items() if value)
    is_block = view.call.lstrip("\n")[:1] in (" ", "\t", "#")
    return f"trace{flags}:\n{view.call}" if is_block else f"trace{flags} {view.call}"
