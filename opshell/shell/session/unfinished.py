"""Reading input that is still being typed: what is open at its end, and how its next line is indented."""

from __future__ import annotations

import re
from collections.abc import Container, Mapping
from typing import NamedTuple

from opshell.shell.session.splitter import is_complete, normalize

INDENT = "    "
DOTTED_NAME = re.compile(r"(?<![\w.])[\w.]*$")

_TOKEN = re.compile(
    r"""(?P<quote>'{3}|"{3})(?P<long>(?:\\.|.)*?)(?P<long_end>(?P=quote)|\Z)"""
    r"""|(?P<mark>['"])(?P<short>(?:\\.|(?!(?P=mark))[^\n])*)(?P<short_end>(?P=mark)?)"""
    r"|#[^\n]*|[()\[\]{},]",
    re.DOTALL,
)
_LEAVES_BLOCK = re.compile(r"\s*(?:return|raise|pass|break|continue)\b")
_CLAUSE = re.compile(r"( +)(?:else|finally|elif\b.*|except\b.*):$")
_OPENS_CLAUSES = re.compile(r"( *)(?:if|elif|for|while|try|except)\b")


class Bracket(NamedTuple):
    position: int
    commas: list[int]


class Open(NamedTuple):
    """What is open at the end of some text."""

    code: str  # the text, with strings and comments blanked out
    brackets: list[Bracket]
    string: str | None  # as much of it as is typed
    in_comment: bool


def scan(text: str) -> Open:
    code, brackets = list(text), list[Bracket]()
    string, in_comment = None, False
    for token in _TOKEN.finditer(text):
        first, at_end = token[0][0], token.end() == len(text)
        if first in "([{":
            brackets.append(Bracket(token.start(), []))
        elif first in ")]}":
            del brackets[-1:]
        elif first == ",":
            if brackets:
                brackets[-1].commas.append(token.start())
        else:
            code[token.start() : token.end()] = (" " if first == "#" else '"') * len(token[0])
            in_comment = at_end and first == "#"
            if at_end and not in_comment and not (token["long_end"] or token["short_end"]):
                string = token["long"] or token["short"] or ""
    return Open("".join(code), brackets, string, in_comment)


def enter_runs(before: str, after: str, bound: Container[str] = ()) -> bool:
    """Whether Enter runs the input, given the text on both sides of the cursor. Otherwise it starts a new line."""
    return "\n" not in after.rstrip() and is_complete(before + after, bound)


def next_indent(text: str) -> str:
    state = scan(text)
    if state.string is not None:
        return ""
    start = state.brackets[-1].position if state.brackets else len(text)
    line = text[text.rfind("\n", 0, start) + 1 :]
    indent = line[: len(line) - len(line.lstrip(" \t"))]
    if state.brackets or state.code.rstrip(" ").endswith(":"):
        return indent + INDENT
    return indent.removesuffix(INDENT) if _LEAVES_BLOCK.match(line) else indent


class Indenter:
    """Indents new lines, until the user types an indent in place of one. Text that brings its own then keeps it."""

    def __init__(self) -> None:
        self._automatic = True
        self._fresh = ""  # the text before the cursor, when Enter had just indented a line

    def reset(self) -> None:
        self._automatic, self._fresh = True, ""

    def new_line(self, before: str) -> str:
        """What Enter types."""
        if "\n" not in before:
            self.reset()
        line = "\n" + (next_indent(before) if self._automatic else "")
        self._fresh = before + line
        return line

    def give_way(self, before: str) -> int:
        """How many characters to take back, now that a blank is being typed."""
        is_fresh, self._fresh = before == self._fresh, ""
        if not is_fresh:
            return 0
        self._automatic = False
        return len(before.rpartition("\n")[2])


def excess_indent(text: str) -> int:
    """How far a freshly typed `else:` must move left to stand under the statement that it belongs to."""
    *above, line = text.split("\n")
    clause = _CLAUSE.match(line)
    if clause is None:
        return 0
    indent = len(clause[1])
    for earlier in filter(str.strip, reversed(above)):
        depth = len(earlier) - len(earlier.lstrip(" "))
        if depth <= indent and _OPENS_CLAUSES.match(earlier):
            return indent - depth
        if depth < indent:
            break
    return 0


def asks_to_leave(text: str, namespace: Mapping[str, object]) -> bool:
    word = text.strip().removesuffix("()")
    return word in ("exit", "quit") and word not in namespace


def pasted(text: str) -> str:
    """Pasted text as it goes into the input: with plain line ends, and without the prompts of a transcript."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    return normalize(text).strip("\n") if re.match(r"\s*(?:\[\d+\] )?>>>", text) else text
