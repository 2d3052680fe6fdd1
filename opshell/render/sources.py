"""A few words on where a kernel came from."""

from __future__ import annotations

import os

from opshell.records import Registration, Source, TableEntry
from opshell.render.lines import Line, joined

_ORIGINS = {"builtin": "built-in", "pytorch": "PyTorch"}
_SHORT_ALIASES = {
    "CompositeImplicitAutograd": "CompositeImplicit",
    "CompositeExplicitAutograd": "CompositeExplicit",
    "CompositeExplicitAutogradNonFunctional": "CompositeExplicitNonFunctional",
    "CompositeImplicitAutogradNestedTensor": "CompositeImplicitNestedTensor",
}


def is_own(source: Source | None) -> bool:
    """Whether the user brought it into the session, by hand or by loading something."""
    return source is not None and source.origin not in ("builtin", "pytorch")


def short_place(file: str, line: int) -> str:
    return os.path.basename(file) + (f":{line}" if file and line else "")


def source_line(source: Source | None, fallthrough: bool = False) -> Line:
    """`lambda  first_op.ops:3`, or `built-in`."""
    if source is None:
        return [("fallthrough", "dim")] if fallthrough else []
    label = "fallthrough" if fallthrough else source.label
    place = "" if source.origin == "builtin" else short_place(source.file, source.line)
    origin = "" if source.origin == "user" or source.origin in label else _ORIGINS.get(source.origin, source.origin)
    if source.origin == "pytorch" and place:
        origin = ""
    role = "user" if is_own(source) else "dim"
    words = [(label, role if is_own(source) or fallthrough else ""), (origin, "dim"), (place, role)]
    return joined([[word] for word in words if word[0]], (" ", ""))


def brief_origin(key: str, served_from: str | None, source: Source | None, *, short: bool = False) -> Line:
    """The shortest words that tell a hop's kernel from the others that could have served its key."""
    if served_from in (None, "ambiguous"):
        return [(served_from or "no kernel", "error")]
    assert served_from is not None
    via = "" if served_from == key else _SHORT_ALIASES.get(served_from, served_from) if short else served_from
    if source is None:
        return [(via, "dim")] if via else []
    if not is_own(source):
        return [(via or _ORIGINS[source.origin], "dim")]
    if served_from == "fallback" and source.label.endswith("fallback"):
        return [(source.label, "mark")]
    place = short_place(source.file, source.line) if source.origin in ("user", "plugin") else source.origin
    return joined([[(via, "dim")] if via else [], [(place or source.label or source.origin, "user")]], (" ", ""))


def entry_origin(entry: TableEntry) -> Line:
    if entry.served_from is None:
        return [("no kernel", "mark")]
    return [(entry.served_from, "error" if entry.served_from == "ambiguous" else "")]


def shadow_line(shadowed: Registration) -> Line:
    key = shadowed.key if shadowed.op else "fallback"
    source = "".join(text for text, _ in source_line(shadowed.source, shadowed.fallthrough))
    return [(f"shadows {key}: {source}", "dim")]


def source_json(source: Source | None) -> dict[str, object] | None:
    return source and {"origin": source.origin, "file": source.file, "line": source.line, "label": source.label}


def registration_json(registration: Registration) -> dict[str, object]:
    return {
        "from": registration.key if registration.op else "fallback",
        "fallthrough": registration.fallthrough,
        "source": source_json(registration.source),
    }
