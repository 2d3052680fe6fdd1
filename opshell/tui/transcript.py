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
from opshell.shell.session.highlighting import highlight
from opshell.tui.widgets import Lines

_MOST_ENTRIES = 5_000
_MOST_LINES_AN_ENTRY = 2_000
_MOST_LINES_A_TRACE = 60
_MOST_HOPS_DRAWN = 10_000
_LONGEST_PRINTED_LINE = 20_000
_ENTRIES_REDRAWN = 300  # when the width changes; older ones are only clipped
_COLOUR_CODE = re.compile(r"\x1b\[[\d;]*[mK]")


class Typed(NamedTuple):
    text: str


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
            else:
                self._open_line = ""
                self._entries.extend(map(self._drawn, group))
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
        is_trace = isinstance(item, TraceView)
        lines = _draw(item, self._drawn_width)
        kept = list(islice(lines, _MOST_LINES_A_TRACE if is_trace else _MOST_LINES_AN_ENTRY))
        if next(lines, None) is not None:
            kept.append([("… the Trace pane has all of it" if is_trace else "… and more", "dim")])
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
            yield from wrap([("... ", "guide") if number else (">>> ", "command"), *line], width, 4)
    elif isinstance(item, TraceView) and not item.summary and item.trace.count > _MOST_HOPS_DRAWN:
        yield [(f"trace {item.number}: {item.trace.count:,} hops, shown in the Trace pane", "dim")]
    else:
        yield from draw(item, width)
