"""Cuts a script into statements, and tells commands from Python."""

from __future__ import annotations

import re
from typing import NamedTuple

from opshell.commands.registry import COMMANDS

_FIRST_WORD = re.compile(r"(%?)([A-Za-z_]\w*)(?:[ \t]+|$)")
_ASSIGNMENT = re.compile(r"(?:[-+*/%@&|^]|//|\*\*|>>|<<)?=(?!=)")
_CLAUSE = re.compile(r"(?:else|elif|except|finally)\b")
_PROMPT = re.compile(r"(?:>>>|\.\.\.)(?: |$)")
_OUTSIDE_STRING = re.compile(r"""'''|\"\"\"|['"#()\[\]{}]""")


class Statement(NamedTuple):
    text: str
    line: int  # of its first line, from 1
    command: str | None = None  # None for Python
    header_lines: int = 1  # the lines before its block, if it has one
    opens_block: bool = False
    unfinished: bool = False  # the text ends inside brackets or a string, or after a backslash


class _Line(NamedTuple):
    """A logical line: as many physical ones as its brackets, strings and backslashes join."""

    end: int  # the index after its last physical line
    last_character: str  # comments left out
    unfinished: bool


def normalize(text: str) -> str:
    """Plain line ends, no byte order mark, no pasted prompts and no common indent. Lines keep their numbers."""
    lines = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n").split("\n")
    first = next((line for line in lines if not _is_blank(line)), "")
    indent = first[: len(first) - len(first.lstrip(" \t"))]
    if indent:
        lines = [line.removeprefix(indent) for line in lines]
    if first.lstrip().startswith(">>>"):
        # A pasted transcript: its lines without a prompt are old output.
        return "\n".join(line[4:] if _PROMPT.match(line) else "" for line in lines)
    if ">>>" in text:
        _strip_stray_prompts(lines)
    return "\n".join(lines)


def _strip_stray_prompts(lines: list[str]) -> None:
    index, pasted = 0, False
    while index < len(lines):
        pasted = lines[index].startswith(">>> ")
        following = index
        while pasted and following < len(lines):
            lines[following] = lines[following][4:]
            following += 1
            pasted = following < len(lines) and lines[following][:4] in ("... ", "...")
        index = _logical_line(lines, index).end


def command_name(line: str) -> str | None:
    """The command that a statement with this first line is. After `%`, any name is a command's."""
    match = _FIRST_WORD.match(line)
    if match is None:
        return None
    forced, name = match.groups()
    is_command = forced or (name in COMMANDS and not _ASSIGNMENT.match(line, match.end()))
    return name if is_command else None


def split(text: str) -> list[Statement]:
    lines = normalize(text).split("\n")
    statements = []
    index = 0
    while index < len(lines):
        if _is_blank(lines[index]):
            index += 1
        else:
            statements.append(_statement(lines, index))
            index += statements[-1].text.count("\n") + 1
    return statements


def is_complete(text: str) -> bool:
    """Whether Enter should run this input. A block goes on until an empty line."""
    statements = split(text)
    if not statements:
        return True
    last = statements[-1]
    if last.unfinished:
        return False
    goes_on = last.opens_block or last.text.startswith("@")
    return not goes_on or not text.rpartition("\n")[2].strip()


def _statement(lines: list[str], start: int) -> Statement:
    command = command_name(lines[start])
    header = last = _logical_line(lines, start, plain=_takes_no_code(command))
    opens_block = header.last_character == ":"
    decorated = lines[start].startswith("@")
    while True:
        index = last.end
        while index < len(lines) and _is_blank(lines[index]):
            index += 1
        if index == len(lines):
            break
        line = lines[index]
        if not (line[0] in " \t" or decorated or (command is None and _CLAUSE.match(line))):
            break
        decorated = decorated and line.startswith("@")
        last = _logical_line(lines, index)
        opens_block = opens_block or (command is None and last.last_character == ":")
    text = "\n".join(lines[start : last.end])
    return Statement(text, start + 1, command, header.end - start, opens_block, last.unfinished)


def _takes_no_code(command: str | None) -> bool:
    """Brackets and quotes in a file's name or a pattern do not carry a command on to the next line."""
    known = COMMANDS.get(command or "")
    return known is not None and all(parameter.kind not in ("python", "schema") for parameter in known.parameters)


def _logical_line(lines: list[str], index: int, plain: bool = False) -> _Line:
    if plain:
        return _Line(index + 1, "", False)
    depth, quote, last_character = 0, "", ""
    while index < len(lines):
        code, depth, quote = _scan(lines[index], depth, quote)
        index += 1
        last_character = code.rstrip()[-1:] or last_character
        continued = code.endswith("\\")
        if len(quote) == 1 and not continued:
            return _Line(index, last_character, False)  # a string with no end: Python will say so
        if depth <= 0 and not quote and not continued:
            return _Line(index, last_character, False)
    return _Line(index, last_character, True)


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


def _is_blank(line: str) -> bool:
    return line.lstrip()[:1] in ("", "#")
