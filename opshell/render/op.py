"""An op's schema, and what is registered for it."""

from __future__ import annotations

from collections.abc import Iterator

from opshell.core.records import OpDescription
from opshell.render import drawing
from opshell.render.lines import Line, columns, is_narrow, wrap
from opshell.render.sources import alias_name, source_line


def schema_line(schema: str) -> Line:
    name, parenthesis, rest = schema.partition("(")
    return [(name, "op"), (parenthesis + rest, "")]


def description_rows(description: OpDescription, short: bool) -> Iterator[list[Line]]:
    yield [[("defined", "dim")], source_line(description.source)]
    if description.tags:
        yield [[("tags", "dim")], [(", ".join(description.tags), "")]]
    if not description.registrations:
        yield [[("kernels", "dim")], [("none", "mark")]]
    seen: set[str] = set()
    for registration in description.registrations:
        source = source_line(registration.source, registration.fallthrough, short)
        if registration.key in seen:
            source = [*source, (" (shadowed)", "dim")]
        yield [[("" if seen else "kernels", "dim")], [(alias_name(registration.key, short), "key")], source]
        seen.add(registration.key)


@drawing(OpDescription)
def draw_description(description: OpDescription, width: int | None) -> Iterator[Line]:
    yield from wrap(schema_line(description.schema), width, 4)
    yield from columns(description_rows(description, is_narrow(width)), (), width, 2)
