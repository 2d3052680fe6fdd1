"""A text area that highlights and indents the shell's language as the REPL does."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

from rich.text import Text
from textual import events
from textual.widgets import TextArea

from opshell.render.lines import harmless
from opshell.shell.session.highlighting import highlight
from opshell.shell.session.unfinished import INDENT, Indenter, excess_indent, pasted
from opshell.tui.themes import styled
from opshell.tui.widgets import FollowingWidth

_highlight = lru_cache(maxsize=4)(highlight)


class CodeArea(TextArea, FollowingWidth):
    """Each key is first offered to `takes_key`."""

    def __init__(
        self, takes_key: Callable[[str], bool], *, placeholder: str, id: str, show_line_numbers: bool = False
    ) -> None:
        super().__init__(
            compact=True,
            highlight_cursor_line=False,
            placeholder=placeholder,
            show_line_numbers=show_line_numbers,
            id=id,
        )
        self._takes_key = takes_key
        self.cursor_blink = False
        self._indenter = Indenter()

    @property
    def before_cursor(self) -> str:
        return self.get_text_range((0, 0), self.cursor_location)

    def get_line(self, line_index: int) -> Text:
        return styled(harmless(_highlight(self.text)[line_index]), self.app)

    def set_text(self, text: str) -> None:
        """Put the cursor at the end."""
        self._indenter.reset()
        self.load_text(pasted(text))
        self.move_cursor(self.document.end)

    def type_text(self, text: str, replacing: int = 0) -> None:
        (row, column), end = sorted(self.selection)
        self.replace(text, (row, column - replacing), end, maintain_selection_offset=False)

    def on_key(self, event: events.Key) -> None:
        if self._takes_key(event.key) or self._edit(event):
            event.stop()
            event.prevent_default()

    def _edit(self, event: events.Key) -> bool:
        line = self.before_cursor.rpartition("\n")[2]
        if event.key == "enter":
            self.type_text(self._indenter.new_line(self.before_cursor))
        elif event.key == "tab":
            self.type_text(INDENT, self._give_up_fresh_indent())
        elif event.key == "backspace" and line.isspace() and self.selection.is_empty:
            self.type_text("", min(len(line), len(line) % len(INDENT) or len(INDENT)))
        elif event.character == " ":
            self.type_text(" ", self._give_up_fresh_indent())
        elif event.character == ":" and (excess := excess_indent(self.before_cursor + ":")):
            self.type_text(line[excess:] + ":", len(line))
        else:
            return False
        return True

    def on_paste(self, event: events.Paste) -> None:
        event.stop()
        event.prevent_default()
        text = "\n".join(pasted(event.text).splitlines()) + "\n" * event.text.endswith(("\n", "\r"))
        self.type_text(text, self._give_up_fresh_indent() if text[:1] in (" ", "\t") else 0)

    def _give_up_fresh_indent(self) -> int:
        return self._indenter.give_way(self.before_cursor)
