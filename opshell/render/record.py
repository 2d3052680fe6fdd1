"""The ops that a recording holds."""

from __future__ import annotations

from collections.abc import Iterator

from opshell.core.wording import count
from opshell.render import drawing, json_form
from opshell.render.lines import Line, columns, note_lines, wrap
from opshell.tools.record.samples import Recorded

_SHOWN_OPS = 12


@drawing(Recorded)
def draw_recorded(recorded: Recorded, width: int | None) -> Iterator[Line]:
    ops = list(recorded.ops.items())
    if ops:
        rows: list[list[Line]] = [[[("calls", "dim")], [("distinct", "dim")], [("op", "dim")]]]
        rows += [[[(f"{n.calls:,}", "")], [(f"{n.distinct:,}", "")], [(op, "op")]] for op, n in ops[:_SHOWN_OPS]]
        if len(ops) > _SHOWN_OPS:
            rows.append([[], [], [(f"and {count(len(ops) - _SHOWN_OPS, 'more op')}", "dim")]])
        yield from columns(rows, right={0, 1}, indent=2)
    for note in recorded.notes:
        yield from note_lines(note, width)
    distinct, calls = (sum(numbers[column] for _, numbers in ops) for column in (0, 1))
    kept = f"{count(distinct, 'distinct call')} of {count(len(ops), 'op')}, out of {count(calls, 'call')}"
    title = recorded.path or recorded.subject
    yield from wrap(
        [(f"{title}: " if title else "", "title"), (kept, "") if ops else ("no calls", "warning")], width, 2
    )


@json_form(Recorded)
def recorded_json(recorded: Recorded) -> object:
    ops = {op: numbers._asdict() for op, numbers in recorded.ops.items()}
    return {"file": recorded.path or None, "ops": ops, "notes": list(recorded.notes)}
