"""A page of help."""

from __future__ import annotations

from collections.abc import Iterator

from opshell.render import drawing
from opshell.render.lines import Line, columns, wrap
from opshell.tools.results import Help, HelpSection

_WIDEST_PROSE = 100
_WIDEST_TERM = 28


@drawing(Help)
def draw_help(page: Help, width: int | None) -> Iterator[Line]:
    for number, section in enumerate(page.sections):
        if number:
            yield []
        yield from _section(section, width and min(width, _WIDEST_PROSE))


def _section(section: HelpSection, width: int | None) -> Iterator[Line]:
    indent = 2 if section.title else 0
    if section.title:
        yield from wrap([(section.title, "title")], width, 4)
    if section.text:
        yield from wrap([(" " * indent, ""), *prose(section.text)], width, indent)
    rows: list[list[Line]] = []
    for term, meaning in section.rows:
        if len(term) > _WIDEST_TERM:
            rows += [[[(term, "key")]], [[(" ", "")], prose(meaning)]]
        else:
            rows.append([[(term, "key")], prose(meaning)])
    yield from columns(rows, (), width, 2)
    for line in section.code.splitlines():
        yield [("  ", ""), (line, "code")]


def prose(text: str) -> Line:
    """Text in which `code` stands out."""
    pieces = text.split("`")
    if len(pieces) % 2 == 0:
        return [(text, "")]
    return [(f"`{piece}`", "code") if number % 2 else (piece, "") for number, piece in enumerate(pieces)]
