"""Cuts a script into statements, and tells commands from Python."""

from __future__ import annotations

import ast
import re
from collections.abc import Container, Iterator
from typing import NamedTuple

from opshell.shell.commands.registry import COMMANDS
from opshell.shell.session.lines import is_blank, logical_line

SHELL, QUESTION = "!", "?"  # stand in the place of a command's name, for `!COMMAND` and `NAME?`

_QUESTION = re.compile(r"(?:\?{1,2} *%?[\w.:]*|%?[\w.:]+ *\?{1,2})\s*$")
_FIRST_WORD = re.compile(r"(%{0,2})([A-Za-z_]\w*)(?:[ \t]+|(?=:?[ \t]*(?:#|$)))")
_ASSIGNMENT = re.compile(r"(?:[-+*/%@&|^]|//|\*\*|>>|<<)?=(?!=)")
_BINDING = re.compile(r",|:\s*[^\s#]")  # `record , x = pair` and `record : int = 0`
_CLAUSE = re.compile(r"(?:else|elif|except|finally)\b")
_PROMPT = re.compile(r"(?:\[\d+\] )?>>>(?: |$)")
_CONTINUATION = re.compile(r" *\.\.\.(?: |$)")


class Statement(NamedTuple):
    text: str
    line: int  # of its first line, from 1
    command: str | None = None  # None for Python
    header_lines: int = 1  # the lines before its block, if it has one
    opens_block: bool = False
    unfinished: bool = False  # the text ends inside brackets or a string, or after a backslash


def normalize(text: str) -> str:
    """Plain line ends, no byte order mark, no pasted prompts and no common indent. Lines keep their numbers."""
    lines = _plain_lines(text)
    if ">>>" in text:
        _strip_prompts(lines)
    return "\n".join(lines)


def pasted_output(text: str) -> int:
    """How many lines `normalize` takes for the old output in a pasted transcript, and leaves out."""
    return _strip_prompts(_plain_lines(text)) if ">>>" in text else 0


def _plain_lines(text: str) -> list[str]:
    lines = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n").split("\n")
    first = _first_line(lines)
    indent = first[: len(first) - len(first.lstrip(" \t"))]
    return [line.removeprefix(indent) for line in lines] if indent else lines


def _first_line(lines: list[str]) -> str:
    return next((line for line in lines if not is_blank(line)), "")


def _strip_prompts(lines: list[str]) -> int:
    """Prompts inside strings stay. Gives the number of lines of old output, which are made empty."""
    is_transcript = _PROMPT.match(_first_line(lines))
    index = dropped = 0
    while index < len(lines):
        start = index
        if _PROMPT.match(lines[index]):
            width = lines[index].index(">>>") + 4
            while index == start or (index < len(lines) and _continues(lines[index], width)):
                lines[index] = lines[index][width:]
                index += 1
        line = logical_line(lines, start)
        awaits_block = line.last_character == ":" and index <= line.end
        was_prompted, index = index > start, max(index, line.end)
        if is_transcript and was_prompted and not awaits_block:
            dropped += _drop_output(lines, index)
    return dropped


def _continues(line: str, width: int) -> bool:
    """The dots of a continuation line stand under the `>>>`."""
    return bool(_CONTINUATION.match(line)) and line.index("...") == width - 4


def _drop_output(lines: list[str], index: int) -> int:
    """Make the paragraphs up to the next prompt empty, but stop at one that is code."""
    dropped = 0
    while index < len(lines) and not _PROMPT.match(lines[index]):
        end = index + 1
        while end < len(lines) and lines[end].strip() and not _PROMPT.match(lines[end]):
            end += 1
        paragraph = lines[index:end]
        if _first_line(paragraph):
            if _is_code(paragraph):
                break
            dropped += sum(not is_blank(line) for line in paragraph)
            lines[index:end] = [""] * len(paragraph)
        index = end
    return dropped


def _is_code(lines: list[str]) -> bool:
    """Whether pasted lines are code. Expressions do not count, since printed values look like them."""
    tells = False
    for statement in _statements(lines):
        try:
            nodes = [] if statement.command else ast.parse(statement.text).body
        except (SyntaxError, ValueError):
            return False
        is_value = bool(nodes) and all(isinstance(node, ast.Expr) for node in nodes)
        tells = tells or not is_value or statement.text.startswith("print(")
    return tells


def command_name(line: str, bound: Container[str] = ()) -> str | None:
    """The command that a statement with this first line is. After `%`, any name is a command's.

    A command that is newer than the first release is Python instead if its name is among the variables in `bound`.
    """
    if line.startswith("!"):
        return SHELL
    if "?" in line and _QUESTION.match(line):
        return QUESTION
    match = _FIRST_WORD.match(line)
    if match is None:
        return None
    forced, name = match.groups()
    if forced:
        return name
    if name not in COMMANDS or _ASSIGNMENT.match(line, match.end()):
        return None
    return None if COMMANDS[name].yields and (name in bound or _BINDING.match(line, match.end())) else name


def split(text: str, bound: Container[str] = ()) -> list[Statement]:
    return list(each_statement(text, bound))


def each_statement(text: str, bound: Container[str]) -> Iterator[Statement]:
    """Each statement is read only when it is asked for, so it sees the names that the earlier ones have bound."""
    return _statements(normalize(text).split("\n"), bound)


def _statements(lines: list[str], bound: Container[str] = ()) -> Iterator[Statement]:
    index = 0
    while index < len(lines):
        if is_blank(lines[index]):
            index += 1
        else:
            statement = _statement(lines, index, bound)
            index += statement.text.count("\n") + 1
            yield statement


def is_complete(text: str, bound: Container[str] = ()) -> bool:
    """Whether Enter should run this input. A block goes on until an empty line."""
    statements = split(text, bound)
    if not statements:
        return True
    last = statements[-1]
    if last.unfinished:
        return False
    goes_on = last.opens_block or last.text.startswith("@")
    return not goes_on or not text.rpartition("\n")[2].strip()


def _statement(lines: list[str], start: int, bound: Container[str]) -> Statement:
    command = command_name(lines[start], bound)
    header = last = logical_line(lines, start, plain=_takes_no_code(command))
    opens_block = header.last_character == ":"
    decorated = lines[start].startswith("@")
    while True:
        index = last.end
        while index < len(lines) and is_blank(lines[index]):
            index += 1
        if index == len(lines):
            break
        line = lines[index]
        if not (line[0] in " \t" or decorated or (command is None and _CLAUSE.match(line))):
            break
        decorated = decorated and line.startswith("@")
        last = logical_line(lines, index)
        opens_block = opens_block or (command is None and last.last_character == ":")
    text = "\n".join(lines[start : last.end])
    return Statement(text, start + 1, command, header.end - start, opens_block, last.unfinished)


def _takes_no_code(command: str | None) -> bool:
    """Brackets and quotes in a file's name or a pattern do not carry a command on to the next line."""
    known = COMMANDS.get(command or "")
    if command in (SHELL, QUESTION):
        return True
    return known is not None and all(parameter.kind not in ("python", "schema") for parameter in known.parameters)
