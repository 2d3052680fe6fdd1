"""Joining physical lines into logical ones, across open brackets, strings and backslashes."""

from __future__ import annotations

import re
from typing import NamedTuple

_OUTSIDE_STRING = re.compile(r"""'''|\"\"\"|['"#()\[\]{}]""")


class Line(NamedTuple):
    end: int  # the index after its last physical line
    last_character: str  # comments left out
    unfinished: bool


def logical_line(lines: list[str], index: int, plain: bool = False) -> Line:
    if plain:
        return Line(index + 1, "", False)
    depth, quote, last_character = 0, "", ""
    while index < len(lines):
        code, depth, quote = _scan(lines[index], depth, quote)
        index += 1
        last_character = code.rstrip()[-1:] or last_character
        continued = code.endswith("\\")
        if len(quote) == 1 and not continued:
            return Line(index, last_character, False)  # a string with no end: Python will say so
        if depth <= 0 and not quote and not continued:
            return Line(index, last_character, False)
    return Line(index, last_character, True)


def _scan(line: str, depth: int, quote: str) -> tuple[str, int, str]:
    """The line without its comment, and the depth of brackets and the open quote at its end."""
    position = 0
    while True:
        if quote:
            position = _string_end(line, position, quote)
            if position < 0:
                return line, depth, quote
            quote = ""
        match = _OUTSIDE_STRING.search(line, position)
        if match is None:
            return line, depth, quote
        token, position = match[0], match.end()
        if token == "#":
            return line[: match.start()], depth, quote
        if token in "([{":
            depth += 1
        elif token in ")]}":
            depth -= 1
        else:
            quote = token


def _string_end(line: str, position: int, quote: str) -> int:
    """The position after the closing quote, or -1."""
    while (found := line.find(quote, position)) >= 0:
        before = line[position:found]
        if (len(before) - len(before.rstrip("\\"))) % 2 == 0:
            return found + len(quote)
        position = found + 1
    return -1


def without_comments(text: str) -> str:
    code_lines, depth, quote = [], 0, ""
    for line in text.split("\n"):
        code, depth, quote = _scan(line, depth, quote)
        code_lines.append(code)
    return "\n".join(code_lines).rstrip()


def is_blank(line: str) -> bool:
    return line.lstrip()[:1] in ("", "#")
