"""What a reload changed, and the statements of a session."""

from __future__ import annotations

import re
from collections.abc import Iterator

from opshell.render import drawing
from opshell.render.lines import Line, columns, wrap
from opshell.tools.session_records import History, Reloaded


@drawing(Reloaded)
def draw_reloaded(reloaded: Reloaded, width: int | None) -> Iterator[Line]:
    title = f"reloaded {', '.join(reloaded.files)}"
    yield from wrap([(title, "title"), ("" if reloaded.changes else ": no kernel's code changed", "")], width, 2)
    rows: list[list[Line]] = [
        [
            [(change.change, "")],
            [(change.op or "fallback", "op")],
            [(change.key, "key") if change.key else ("schema", "")],
            [(str(change.place or ""), "dim")],
        ]
        for change in reloaded.changes
    ]
    yield from columns(rows, (), width, 2)


@drawing(History)
def draw_history(history: History, width: int | None) -> Iterator[Line]:
    typed = [re.fullmatch(r"<input (\d+)>", statement.place.file) for statement in history.statements]
    labels = [
        f"[{number[1]}]" if number else str(statement.place)
        for number, statement in zip(typed, history.statements, strict=True)
    ]
    margin = max(map(len, labels), default=0) + 1
    for label, statement in zip(labels, history.statements, strict=True):
        first, *others = statement.text.split("\n")
        yield [(label.ljust(margin), "dim"), (first, "code"), ("  # failed" * statement.failed, "dim")]
        yield from ([(" " * margin, ""), (line, "code")] for line in others)
