"""The Ops pane: every op, filtered as you type, with what the current backend has for it."""

from __future__ import annotations

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.timer import Timer
from textual.widgets import Input

from opshell.core.errors import OpshellError
from opshell.core.op_names import op_name
from opshell.render.lines import Line
from opshell.shell.session import Session
from opshell.tui.overview import Overview
from opshell.tui.pane import Pane, Select
from opshell.tui.widgets import Chips, Picker

MARKS = {"native": ("●", "good"), "composite": ("◐", "key"), "missing": ("○", "mark")}
_KINDS = ("all", *MARKS)
_ROOM_FOR_SIGNATURES = 60
_PAUSE_SECONDS = 0.15


def matching(ops: Sequence[str], own: frozenset[str], pattern: str) -> list[str]:
    """The ops that contain every word, or fit a glob. The session's own come first, and then the closest names."""
    words = pattern.lower().removeprefix("torch.ops.").split()
    found = list(ops)
    for word in words:
        if "*" in word or "?" in word:
            found = [op for op in found if fnmatchcase(op.lower(), word if "::" in word else f"*::{word}")]
        else:
            found = [op for op in found if word in (op if ":" in word else op_name(op).unqualified).lower()]

    def distance(op: str) -> tuple[bool, ...]:
        name = op_name(op)
        return op not in own, name.name.lower() != words[0], not name.unqualified.lower().startswith(words[0])

    return sorted(found, key=distance) if words else found


class OpsPane(Pane):
    TITLE = "Ops"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up", "move(-1)", show=False),
        Binding("down", "move(1)", show=False),
        Binding("pageup", "page(-1)", show=False),
        Binding("pagedown", "page(1)", show=False),
        Binding("ctrl+n", "next_kind", "Native, composite, missing"),
    ]

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.filter = Input(placeholder="type to filter", compact=True, select_on_focus=True)
        self.filter.cursor_blink = False
        self.kinds = Chips(id="kinds")
        self.list = Picker(self._op_line, id="list", can_focus=False)
        self.shown: list[str] = []
        self._overview = Overview()
        self._kind = "all"
        self._selecting: Timer | None = None

    def compose(self) -> ComposeResult:
        yield from (self.filter, self.kinds, self.list)

    def show(self, overview: Overview) -> None:
        """The cursor stays on its op, unless the session has a new one of its own to show."""
        is_at_top = not self.shown or not overview.own <= self._overview.own
        self._overview = overview
        self._refill("" if is_at_top else self.shown[self.list.cursor])

    def _refill(self, selected: str = "") -> None:
        overview, kinds = self._overview, self._overview.kinds or {}
        ops = overview.ops if self._kind == "all" else [op for op in overview.ops if kinds.get(op) == self._kind]
        self.shown = matching(ops, overview.own, self.filter.value)
        self.list.fill(len(self.shown), self.shown.index(selected) if selected in self.shown else 0)
        labels: dict[str, Line] = {kind: [mark, (f" {kind}", "dim")] for kind, mark in MARKS.items()}
        self.kinds.show({"all": [("all", "dim")], **labels}, self._kind)
        part = "" if len(self.shown) == len(overview.ops) else f"{len(self.shown):,} of "
        self.set_title(f"on {overview.backend.name if overview.backend else 'cpu'}", f"{part}{len(overview.ops):,}")

    def _op_line(self, index: int) -> Line:
        op = self.shown[index]
        mark = [MARKS.get((self._overview.kinds or {}).get(op, ""), (" ", "")), (" ", "")]
        name = (op.removeprefix("aten::"), "user" if op in self._overview.own else "")
        return [*mark, name, (self._signature(op) if self.list.room > _ROOM_FOR_SIGNATURES else "", "dim")]

    def _signature(self, op: str) -> str:
        try:
            return "(" + str(self.session.workspace.engine.schema(op)).partition("(")[2]
        except (OpshellError, LookupError, RuntimeError):  # removed since the overview
            return ""

    def on_input_changed(self) -> None:
        self._refill()
        if self._selecting is not None:
            self._selecting.stop()
        if self.filter.value:
            # The other panes follow once typing pauses.
            self._selecting = self.set_timer(_PAUSE_SECONDS, self._follow_filter)

    def _follow_filter(self) -> None:
        if self.has_focus_within:
            self.on_picker_moved()

    def on_input_submitted(self) -> None:
        self.on_picker_chosen()

    def on_picker_moved(self) -> None:
        if self.shown:
            self.post_message(Select(self.shown[self.list.cursor]))

    def on_picker_chosen(self) -> None:
        if self.shown:
            self.post_message(Select(self.shown[self.list.cursor], then_open="table"))

    def on_click(self) -> None:
        self.filter.focus()

    def on_chips_clicked(self, message: Chips.Clicked) -> None:
        message.stop()
        self._kind = message.name
        self._refill()

    def action_next_kind(self) -> None:
        self._kind = _KINDS[(_KINDS.index(self._kind) + 1) % len(_KINDS)]
        self._refill()

    def action_move(self, lines: int) -> None:
        self.list.action_move(lines)

    def action_page(self, pages: int) -> None:
        self.list.action_page(pages)
