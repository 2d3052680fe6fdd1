"""A schema's text as a stream of tokens, which are plain strings. Their places are worked out only for an error."""

from __future__ import annotations

import re

from opshell.core.errors import Place, SchemaError

END = ""

# PyTorch reads schemas with TorchScript's lexer, so that language's keywords cannot be names.
RESERVED = frozenset(
    {"False", "None", "True", "NoneType", "Ellipsis", "and", "as", "assert", "break", "class", "continue", "def"}
    | {"del", "elif", "else", "for", "global", "if", "import", "in", "is", "not", "or", "pass", "raise", "return"}
    | {"while", "with"}
)

_TOKEN = re.compile(
    r"""
    (?: [ \t\r\f\v]+ | \\\n | \#[^\n]* )*
    ( [A-Za-z_]\w*
    | 0[xX][0-9a-fA-F]+ | (?:\d+\.?\d*|\.\d+) (?:[eE][-+]?\d+)? j?
    | -> | \.\.\.
    | (?:\"{3}) (?:\\.|[^\\])*? \"{3} | '{3} (?:\\.|[^\\])*? '{3} | "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])*'
    | . | \Z )
    """,
    re.VERBOSE | re.DOTALL | re.ASCII,
)


class Tokens:
    def __init__(self, text: str) -> None:
        self.text = text
        self.items: list[str] = _TOKEN.findall(text)
        if "\n" in text:
            self.items = [match[1] for match in self._significant_matches()]
        self.items.append(END)  # so that looking one ahead is always safe
        self.index = 0
        self.current = self.items[0]

    def advance(self) -> str:
        token = self.current
        self.index += 1
        self.current = self.items[self.index]
        return token

    def accept(self, token: str) -> bool:
        if self.current != token:
            return False
        self.advance()
        return True

    def expect(self, token: str, wanted: str = "") -> None:
        if self.current != token:
            raise self.unexpected(wanted or f"`{token}`")
        self.advance()

    def lookahead(self) -> str:
        return self.items[self.index + 1]

    def at_name(self) -> bool:
        return self.current.isidentifier() and self.current.isascii() and self.current not in RESERVED

    def at_number(self) -> bool:
        return self.current.isascii() and self.current.removeprefix(".")[:1].isdigit()

    def at_string(self) -> bool:
        return len(self.current) > 1 and self.current[0] in "\"'"

    def name(self, wanted: str) -> str:
        if not self.at_name():
            raise self.unexpected(wanted)
        return self.advance()

    def unexpected(self, wanted: str) -> SchemaError:
        from opshell.core.schema import hints

        found = {END: "the schema ends", "\n": "the line ends"}.get(self.current, f"found {hints.quote(self.current)}")
        return self.error(f"expected {wanted}, but {found}", hints.for_unexpected(self.items, self.index, wanted))

    def error(self, message: str, hint: str = "", index: int | None = None) -> SchemaError:
        """An error at the current token, or at an earlier one."""
        start, end = self._significant_matches()[self.index if index is None else index].span(1)
        if start == len(self.text):
            start = end = len(self.text.rstrip())
        line_start = self.text.rfind("\n", 0, start) + 1
        line = self.text[line_start:].partition("\n")[0].removesuffix("\r")
        column = start - line_start
        width = max(1, min(end - start, len(line) - column))
        return SchemaError(
            message, hint=hint, place=Place("", self.text.count("\n", 0, start) + 1, column + 1, line, width)
        )

    def _significant_matches(self) -> list[re.Match[str]]:
        """Line breaks mean nothing inside brackets and around the schema. Elsewhere they stay, and are refused."""
        matches: list[re.Match[str]] = []
        pending_break = None
        depth = 0
        for match in _TOKEN.finditer(self.text):
            token = match[1]
            if token == "\n":
                if matches and not depth:
                    pending_break = pending_break or match
                continue
            if pending_break and token != END:
                matches.append(pending_break)
            pending_break = None
            matches.append(match)
            depth += (token in ("(", "[")) - (token in (")", "]"))
        return matches
