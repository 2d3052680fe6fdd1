"""What the views of a trace have in common."""

from __future__ import annotations

from dataclasses import dataclass

from textual.message import Message

from opshell.render.lines import Line, text_of
from opshell.tui.widgets import Picker


@dataclass
class Reveal(Message):
    """Show this hop in the tree."""

    row: int


@dataclass
class Filter(Message):
    """List the hops that match."""

    text: str


class View(Picker):
    """Rows under a heading. They are laid out again when the width changes."""

    heading: Line

    class Changed(Message):
        """The heading, or the row at the cursor, is another."""

    def __init__(self, id: str) -> None:
        super().__init__(self.row_line, id=id)
        self.heading = []
        self._laid_out_for = 0

    def row_line(self, index: int) -> Line:
        raise NotImplementedError

    def lay_out(self) -> None:
        raise NotImplementedError

    def redraw(self) -> None:
        self._laid_out_for = self.room
        self.lay_out()
        self.refresh()
        self.post_message(self.Changed())

    def on_resize(self) -> None:
        if self.room != self._laid_out_for:
            self.redraw()

    def copied_text(self) -> str:
        return " ".join(text_of(self.row_line(self.cursor)).split()) if self.line_count else ""
