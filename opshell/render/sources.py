"""A few words on where a kernel came from."""

from __future__ import annotations

import os

from opshell.core.records import Registration, Source, TableEntry
from opshell.render.lines import Line, joined, text_of

_ORIGINS = {"builtin": "built-in", "pytorch": "PyTorch", "extension": "extension"}
_SHORT_ALIASES = {
    "CompositeImplicitAutograd": "CompositeImplicit",
    "CompositeExplicitAutograd": "CompositeExplicit",
    "CompositeExplicitAutogradNonFunctional": "CompositeExplicitNF",
    "FuncTorchBatchedDecomposition": "BatchedDecomp",
    "CompositeImplicitAutogradNestedTensor": "CompositeImplicitNested",
}


def is_own(source: Source | None) -> bool:
    """Whether the user brought it into the session, by hand or by loading something."""
    return source is not None and not source.is_stock


def alias_name(key: str, short: bool) -> str:
    return _SHORT_ALIASES.get(key, key) if short else key


def short_place(file: str, line: int, short: bool = False) -> str:
    name = os.path.basename(file)
    if short and len(name) > 24:
        name = f"{name[:12]}…{name[-8:]}"
    # Most typed inputs have one line.
    return name + (f":{line}" if file and line > file.startswith("<input") else "")


def source_line(source: Source | None, fallthrough: bool = False, short: bool = False) -> Line:
    """`lambda at first_op.ops:3`, or `built-in shape rule`."""
    if source is None:
        return [("fallthrough", "dim")] if fallthrough else []
    label = "fallthrough" if fallthrough else source.label
    place = "" if source.origin == "builtin" else short_place(source.file, source.line, short)
    goes_without_saying = source.origin == "user" or source.origin in label or (source.origin == "pytorch" and place)
    origin = "" if goes_without_saying else _ORIGINS.get(source.origin, source.origin)
    role = "user" if is_own(source) else "dim"
    at = "at" if place and (origin or label) else ""
    words = [(origin, "dim"), (label, role if is_own(source) or fallthrough else ""), (at, "dim"), (place, role)]
    return joined([[word] for word in words if word[0]], (" ", ""))


def brief_origin(key: str, served_from: str | None, source: Source | None, *, short: bool = False) -> Line:
    """Whose kernel a hop took, and then the alias key or the fallback through which it serves the hop's key."""
    if served_from is None or served_from == "ambiguous":
        return [(served_from or "no kernel", "error")]
    via = "" if served_from == key else served_from
    if short and via.startswith("Composite"):
        via = "composite"
    elif short:
        via = "" if via == "Autograd" and not is_own(source) else alias_name(via, short)
    if source is None:
        return [(via, "dim")] if via else []
    if source.origin == "extension":
        whose = (short_place(source.file, source.line, short), "")
    elif not is_own(source):
        whose = (_ORIGINS[source.origin], "dim")
    elif served_from == "fallback" and source.label.endswith("fallback"):
        return [(source.label, "mark")]
    else:
        place = short_place(source.file, source.line, short) if source.is_authored else source.origin
        whose = (place or source.label or source.origin, "user")
    return [whose, (f" {via}", "dim")] if via else [whose]


def entry_origin(entry: TableEntry, short: bool = False) -> Line:
    if entry.served_from is None:
        return [("no kernel", "mark")]
    return [(alias_name(entry.served_from, short), "error" if entry.served_from == "ambiguous" else "")]


def shadow_line(shadowed: Registration, short: bool = False) -> Line:
    key = alias_name(shadowed.key, short) if shadowed.op else "fallback"
    if short and not is_own(shadowed.source):
        return [(f"shadows {key} ({_ORIGINS[shadowed.source.origin]})", "dim")]
    kernel = text_of(source_line(shadowed.source, shadowed.fallthrough, short))
    is_named = not shadowed.op and shadowed.source.label.endswith("fallback")
    return [(f"shadows the {kernel}" if is_named else f"shadows {key}: {kernel}", "dim")]


def source_json(source: Source | None) -> dict[str, object] | None:
    return source and {"origin": source.origin, "file": source.file, "line": source.line, "label": source.label}


def registration_json(registration: Registration) -> dict[str, object]:
    return {
        "from": registration.key if registration.op else "fallback",
        "fallthrough": registration.fallthrough,
        "source": source_json(registration.source),
    }
