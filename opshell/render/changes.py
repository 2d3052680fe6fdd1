"""What differs between two versions of ATen."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher

from opshell.core.precedence import IMPLICIT
from opshell.core.wording import count
from opshell.render import drawing, json_form
from opshell.render.lines import Line, wrap
from opshell.tools.backend_yaml.torchgen_rules import short
from opshell.tools.changes import Changes, CompositeChange, SignatureChange


@drawing(Changes)
def draw_changes(changes: Changes, width: int | None) -> Iterator[Line]:
    scope = f", for the ops of {changes.yaml}" if changes.yaml else ""
    yield from wrap([(f"from {changes.old} to {changes.new}{scope}", "title")], width, 2)
    yield from _names("removed", changes.removed, "error", width)
    if changes.changed:
        yield from _heading("with another signature", changes.changed, "warning")
    for change in changes.changed:
        yield from _signatures(change, width)
    if changes.composite:
        yield from _heading("composite in another way", changes.composite, "warning")
    for kind in changes.composite:
        yield from wrap([("  ", ""), (short(kind.op), "op"), (f" {_composite_text(kind)}", "")], width, 4)
    yield from _names(
        "not listed, and in need of a kernel since they stopped being composite", changes.needed, "", width
    )
    yield from _names("listed, but in neither version", changes.unknown, "warning", width)
    yield from _names("added to ATen", changes.added, "good", width)
    if not (changes.removed or changes.changed or changes.composite):
        yield []
        yield [(f"no op {'that the yaml lists ' if changes.yaml else ''}was removed or changed", "good")]


def _heading(title: str, items: Sequence[object], role: str) -> Iterator[Line]:
    yield []
    yield [(f"{count(len(items), 'op')} {title}", role or "title")]


def _names(title: str, ops: Sequence[str], role: str, width: int | None) -> Iterator[Line]:
    if ops:
        yield from _heading(title, ops, role)
        yield from wrap([("  " + ", ".join(map(short, ops)), "")], width, 2)


def _signatures(change: SignatureChange, width: int | None) -> Iterator[Line]:
    yield [("  ", ""), (short(change.op), "op")]
    cpp = change.old_cpp or "unknown", change.new_cpp or "unknown"
    for label, (old, new) in (("schema", (short(change.old), short(change.new))), ("C++", cpp)):
        if old == new:
            yield from wrap([(f"    {label:<10}  ", "dim"), (f"{old}  (as before)", "dim")], width, 16)
            continue
        yield from wrap([(f"    {'old ' + label:<10}  ", "dim"), *_marked(old, new, "error")], width, 16)
        yield from wrap([(f"    {'new ' + label:<10}  ", "dim"), *_marked(new, old, "good")], width, 16)


def _marked(text: str, other: str, role: str) -> Line:
    """The text, with the words coloured that the other one lacks."""
    words, others = (re.findall(r"\w+|\W", each) for each in (text, other))
    edits = SequenceMatcher(None, words, others, autojunk=False).get_opcodes()
    return [("".join(words[start:end]), "" if edit == "equal" else role) for edit, start, end, _, _ in edits]


def _composite_text(change: CompositeChange) -> str:
    if change.old is None:
        text = f"became composite ({change.new})"
    elif change.new is None:
        text = f"stopped being composite ({change.old})"
    else:
        text = f"went from {change.old} to {change.new}"
    if change.new == IMPLICIT:
        return f"{text}: a kernel at the backend's key takes its gradient away"
    return f"{text}: its gradient no longer comes from other ops" if change.old == IMPLICIT else text


@json_form(Changes)
def changes_json(changes: Changes) -> object:
    return {
        "added": changes.added,
        "removed": changes.removed,
        "changed": [change._asdict() for change in changes.changed if change.old != change.new],
        "changed_in_cpp": [change._asdict() for change in changes.changed if change.old == change.new],
        "composite": [change._asdict() for change in changes.composite],
        "needed": changes.needed,
        "unknown": changes.unknown,
    }
