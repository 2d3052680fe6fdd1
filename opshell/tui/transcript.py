"""What was typed in the console, and what came back."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, groupby, islice
from typing import NamedTuple

from opshell.core.views import TraceView
from opshell.render import draw
from opshell.render.lines import Line, wrap
from opshell.render.trace import ending
from opshell.shell.session.highlighting import highlight
from opshell.tools.trace.showing import shown
from opshell.tui.output import Typed
from opshell.tui.widgets import Lines

_MOST_ENTRIES = 5_000
_MOST_LINES_AN_ENTRY = 2_000
_LONGEST_PRINTED_LINE = 20_000
_ENTRIES_REDRAWN = 300  # when the width changes; older ones are only clipped
_COLOUR_CODE = re.compile(r"\x1b\[[\d;]*[mK]")


class _Ending(NamedTuple):
    """The last lines of a trace. The Trace pane has the rest, and the console need not keep the hops alive."""

    lines: list[Line]


class _Block(NamedTuple):
    item: object  # Typed, a record, or one printed line
    lines: list[Line]


class Transcript(Lines, can_focus=False):
    def __init__(self) -> None:
        super().__init__()
        self._entries: deque[_Block] = deque(maxlen=_MOST_ENTRIES)
        self._lines: list[Line] = []
        self._open_line = ""  # printed, and not yet ended
        self._drawn_width = 0

    def add(self, items: Iterable[object]) -> None:
        self._follow_width()
        for is_printed, group in groupby(items, lambda item: isinstance(item, str)):
            if is_printed:
                self._print("".join(map(str, group)))
                continue
            for item in group:
                if isinstance(item, Typed):
                    self.take_back(item.prompt)
                self._open_line = ""
                self._entries.append(
                    self._drawn(_Ending(list(ending(item, shown(item), None))) if isinstance(item, TraceView) else item)
                )
        self._show()

    def take_back(self, prompt: str) -> None:
        """Code has printed a prompt, and the input's own line shows it from here on."""
        if prompt and self._open_line == prompt:
            self._entries.pop()
            self._open_line = ""
            self._show()

    def clear(self) -> None:
        self._entries.clear()
        self._open_line = ""
        self._show()

    def line_at(self, index: int) -> Line:
        return self._lines[index]

    def on_mount(self) -> None:
        self.anchor()

    def on_resize(self) -> None:
        self._follow_width()

    def _follow_width(self) -> None:
        if self.room != self._drawn_width:
            self._drawn_width = self.room
            for index in range(-min(len(self._entries), _ENTRIES_REDRAWN), 0):
                self._entries[index] = self._drawn(self._entries[index].item)
            self._show()

    def _print(self, text: str) -> None:
        if self._open_line:
            self._entries.pop()
        *ended, open_line = (self._open_line + text).split("\n")
        self._open_line = open_line[-_LONGEST_PRINTED_LINE:]
        lines = [*ended, open_line] if open_line else ended
        self._entries.extend(map(self._drawn, lines[-_MOST_ENTRIES:]))

    def _drawn(self, item: object) -> _Block:
        lines = _draw(item, self._drawn_width)
        kept = list(islice(lines, _MOST_LINES_AN_ENTRY))
        if next(lines, None) is not None:
            kept.append([("… and more", "dim")])
        return _Block(item, kept)

    def _show(self) -> None:
        self._lines = list(chain.from_iterable(entry.lines for entry in self._entries))
        self.set_line_count(len(self._lines))


def _draw(item: object, width: int) -> Iterator[Line]:
    if isinstance(item, str):
        # After a carriage return, as progress bars write them, only the last text counts.
        text = _COLOUR_CODE.sub("", item.rstrip("\r").rpartition("\r")[2]).expandtabs()
        yield from wrap([(text[:_LONGEST_PRINTED_LINE] + "…" * (len(text) > _LONGEST_PRINTED_LINE), "")], width)
    elif isinstance(item, Typed):
        for number, line in enumerate(highlight(item.text)):
            yield from wrap([("... ", "guide") if number else (item.prompt, "command"), *line], width, 4)
    elif isinstance(item, _Ending):
        yield from (piece for line in item.lines for piece in wrap(line, width, 4))
    else:
        yield from draw(item, width)
