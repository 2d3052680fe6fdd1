"""Lines of (text, role) spans, and the few ways of laying them out. `theme.py` gives each role its colour."""

from __future__ import annotations

import functools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence

Span = tuple[str, str]
Line = list[Span]

GAP = "  "
_NARROWEST_WRAP = 24
_ROOMY = 110

# Each stands for one character, so that carets and columns stay in place.
_STAND_INS = {
    **{code: 0x2400 + code for code in range(32)},
    **dict.fromkeys([*range(0x7F, 0xA0), *range(0x2028, 0x202F), *range(0x2066, 0x206A)], 0xFFFD),
    ord("\t"): ord(" "),
}


def harmless(line: Line) -> Line:
    """Users' text must not move the cursor, change colours or turn the line around."""
    if "".join([text for text, _ in line]).isprintable():
        return line
    return [(text.translate(_STAND_INS).encode(errors="replace").decode(), role) for text, role in line]


def is_narrow(width: int | None) -> bool:
    """Whether long names should be shortened."""
    return width is not None and width < _ROOMY


def text_of(line: Line) -> str:
    return "".join([text for text, _ in line]).rstrip()


def text_width(text: str) -> int:
    """The cells that text takes on a terminal."""
    return len(text) if text.isascii() or max(text) < "\u0300" else sum(map(_character_width, text))


@functools.cache
def _character_width(character: str) -> int:
    import unicodedata

    if unicodedata.combining(character):
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1


def width_of(line: Line) -> int:
    return sum([text_width(text) for text, _ in line])


def pad(line: Line, width: int, *, right: bool = False) -> Line:
    spaces = (" " * (width - width_of(line)), "")
    return [spaces, *line] if right else [*line, spaces]


def clip(line: Line, width: int | None) -> Line:
    if width is None or width_of(line) <= width:
        return line
    clipped: Line = []
    room = max(width - 1, 0)
    for text, role in line:
        if text_width(text) > room:
            return [*clipped, (_head(text, room) + "…", role)]
        clipped.append((text, role))
        room -= text_width(text)
    return clipped


def _head(text: str, width: int) -> str:
    head = text[:width]
    while text_width(head) > width:
        head = head[:-1]
    return head


def wrap(line: Line, width: int | None, indent: int = 0) -> Iterator[Line]:
    """Break a line at its own line ends, and between words to fit a width. Later lines are indented."""
    for number, paragraph in enumerate(split_lines(line)):
        indented = [(" " * indent, ""), *paragraph] if number else paragraph
        if width is None or width_of(indented) <= width:
            yield indented
        else:
            yield from _fill(indented, width, min(indent, max(width - _NARROWEST_WRAP, 0)))


def split_lines(line: Line) -> Iterator[Line]:
    paragraph: Line = []
    for text, role in line:
        first, *others = text.split("\n")
        paragraph.append((first, role))
        for other in others:
            yield paragraph
            paragraph = [(other, role)]
    yield paragraph


def _fill(line: Line, width: int, indent: int) -> Iterator[Line]:
    filled: Line = []
    used = 0
    for word in _words(line, max(width - indent, 2)):
        if used > indent and used + text_width(text_of(word)) > width:
            yield trimmed(filled)
            filled, used = [(" " * indent, "")], indent
        filled += word
        used += width_of(word)
    yield trimmed(filled)


def _words(line: Line, longest: int) -> Iterator[Line]:
    """Words with the spaces after them. A word may have several roles, and one that fits no line is cut."""
    word: Line = []
    for text, role in line:
        for piece in re.findall(rf" +|[^ ]{{1,{longest if text.isascii() else longest // 2}}}", text):
            if word and piece[0] != " " and (word[-1][0][0] == " " or width_of(word) + text_width(piece) > longest):
                yield word
                word = []
            word.append((piece, role))
    yield word


def trimmed(line: Line) -> Line:
    while line and not line[-1][0].strip():
        line.pop()
    return line


def columns(
    rows: Iterable[Sequence[Line]], right: Collection[int] = (), width: int | None = None, indent: int = 0
) -> Iterator[Line]:
    """Align cells in columns. A row's last cell runs on over the later columns, and wraps to fit the width."""
    table = list(rows)
    widths: dict[int, int] = {}
    for row in table:
        for number, cell in enumerate(row):
            if number < len(row) - 1 or number in right:
                widths[number] = max(widths.get(number, 0), width_of(cell))
    for row in table:
        line: Line = [(" " * indent, "")]
        for number, cell in enumerate(row[:-1]):
            if widths[number]:
                line += [*pad(cell, widths[number], right=number in right), (GAP, "")]
        last = len(row) - 1
        if last in right:
            yield line + pad(row[last], widths[last], right=True)
        else:
            yield from wrap(line + row[last] if row else [], width, width_of(line))


def joined(parts: Iterable[Line], separator: Span = (GAP, "")) -> Line:
    line: Line = []
    for part in parts:
        if part:
            line += [separator, *part] if line else part
    return line


def note_lines(note: str, width: int | None) -> Iterator[Line]:
    return wrap([("note", "warning"), (f": {note}", "")], width, 6)


def meter(fraction: float, cells: int, role: str = "good") -> Line:
    """A share of a whole. Only all of it fills the bar, and only none of it leaves the bar empty."""
    filled = round(fraction * cells)
    if 0 < fraction < 1:
        filled = min(max(filled, 1), cells - 1)
    return [("█" * filled, role), ("░" * (cells - filled), "guide")]
