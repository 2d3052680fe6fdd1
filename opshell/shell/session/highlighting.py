"""The shell's language as lines of (text, role) spans. The text is kept character for character."""

from __future__ import annotations

import re
from collections.abc import Container
from functools import cache

from pygments.lexers.python import PythonLexer
from pygments.token import Comment, Keyword, Name, Number, Operator, String, _TokenType, is_token_subtype

from opshell.render.lines import Line, split_lines
from opshell.shell.commands.invocation import expected_at
from opshell.shell.session.splitter import command_name

_LONGEST_TEXT = 50_000
_PYTHON_ROLES = {
    Keyword: "keyword",
    Operator.Word: "keyword",
    String: "string",
    Number: "number",
    Comment: "dim",
    Name.Function: "op",
    Name.Class: "op",
    Name.Decorator: "keyword",
}
_WORD_ROLES = {"flag": "dim", "op": "op", "key": "key", "keys": "key", "backend": "key", "number": "number"}
_SCHEMA_PIECE = re.compile(r"(?P<op>^[\w:.]+)|(?P<key>(?:(?<=[(,>])|(?<=[(,>] ))[A-Za-z]+)|(?P<number>(?<==)[^,)]+)|.")


def highlight(text: str, commands: bool = True, bound: Container[str] = ()) -> list[Line]:
    if len(text) > _LONGEST_TEXT:
        return [[(line, "")] for line in text.split("\n")]
    spans: Line = []
    python = ""
    for line in re.findall(r"[^\n]*\n|[^\n]+", text):
        if commands and command_name(line.rstrip("\n"), bound):
            words, code = _command(line.rstrip("\n"))
            spans += _python(python) + words
            python = code + "\n" * line.endswith("\n")
        else:
            python += line
    return list(split_lines(spans + _python(python)))


def _command(line: str) -> tuple[Line, str]:
    """The spans of a command's own words, and the Python that follows them."""
    if line.startswith("!"):
        return [("!", "command"), (line[1:], "")], ""
    name, *words = re.finditer(r"\S+\s*", line)
    spans = [(name[0], "command")]
    for word in words:
        kind = expected_at(line[: word.start()] + word[0].rstrip()).kind
        if kind == "schema":
            pieces = _SCHEMA_PIECE.finditer(line[word.start() :])
            return spans + [(piece[0], piece.lastgroup or "") for piece in pieces], ""
        if kind == "python" or word[0].startswith("#"):
            return spans, line[word.start() :]
        spans.append((word[0], _WORD_ROLES.get(kind or "", "")))
    return spans, ""


def _python(text: str) -> Line:
    return [(piece, _role(token)) for _, token, piece in _lexer().get_tokens_unprocessed(text)]


@cache
def _lexer() -> PythonLexer:
    return PythonLexer()


@cache
def _role(token: _TokenType) -> str:
    return next((role for family, role in _PYTHON_ROLES.items() if is_token_subtype(token, family)), "")
