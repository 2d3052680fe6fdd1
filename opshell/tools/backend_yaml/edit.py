"""Changing a backend yaml by splicing its text, so that every other character stays as its author wrote it."""

from __future__ import annotations

import re
from bisect import bisect
from collections.abc import Collection, Sequence
from typing import NamedTuple

from opshell.tools.backend_yaml.model import NAME_KEYS, BackendYaml, ListedOp, Section
from opshell.tools.backend_yaml.tree import Node

_NAME_KEY = re.compile(f"^({'|'.join(NAME_KEYS)}): ")
_TRAILING_COMMA = re.compile(r"[ \t]*,[ \t]*")


class _Splice(NamedTuple):
    start: int
    end: int
    text: str


class Editor:
    """Collects changes to one file. All positions are those of the file as it was read."""

    def __init__(self, doc: BackendYaml) -> None:
        self._doc = doc
        self._lines = doc.lines
        self._splices: list[_Splice] = []
        self._newline = "\r\n" if doc.lines.ending(0) == "\r\n" else "\r" if doc.lines.ending(0) == "\r" else "\n"

    def text(self) -> str:
        original, pieces, done = self._lines.text, [], 0
        # An aliased list is edited once for each of its uses, and neighbours both take the comma between them.
        for start, end, text in sorted(dict.fromkeys(self._splices), key=lambda splice: splice[:2]):
            pieces += [original[done:start], text]
            done = max(done, end)
        return "".join(pieces) + original[done:]

    def rename(self, entry: ListedOp, name: str) -> None:
        start = self._lines.offset(entry.place.line - 1, entry.place.column - 1)
        if self._lines.text.startswith(entry.name, start):
            self._splices.append(_Splice(start, start + len(entry.name), name))

    def line_up(self, entry: ListedOp, model: ListedOp) -> None:
        """Give an over-indented item the indentation and the dash of another."""
        prefix = " " * self._lines.indent(self._first_line(model.item)) + "- "
        old = re.match(r"\s*(-\s+)?", self._lines[entry.item.line])
        start = self._lines.offset(entry.item.line)
        self._splices.append(_Splice(start, start + (old.end() if old else 0), prefix))

    def mark_empty(self, section: Section) -> None:
        """Write `[]` for a list that has no items, or will have none."""
        if section.value.kind == "scalar" and section.value.text:
            self._splices.append(_Splice(*self._span(section.value), "[]"))
        elif section.key:
            colon = self._lines.text.index(":", self._span(section.key)[1])
            self._insert(colon + 1, " []")
        elif section.value.style != "flow":  # a bare list, which would otherwise be an empty file
            self._insert_after(len(self._lines) - 1, ["[]"])

    def remove(self, section: Section, entries: Collection[ListedOp], *, as_comment: bool) -> None:
        gone = {(entry.item.line, entry.item.column) for entry in entries}
        kept = None
        for item in section.value.children:
            if (item.line, item.column) not in gone:
                kept = item
            elif section.value.style != "flow":
                self._remove_lines(self._first_line(item), self._last_line(item), as_comment)
            elif self._is_alone(item):
                self._remove_lines(item.line, item.end_line, as_comment)
            else:
                self._remove_from_flow(item, kept, as_comment)

    def add(self, section: Section, items: Sequence[Sequence[str]]) -> None:
        """Add items to a list. Each is given as the lines of a block item, without its dash."""
        value = section.value
        if value.style == "flow":
            self._add_to_flow(value, [self._as_flow(item, section) for item in items])
        elif value.kind == "list":
            self._add_to_block(section, items)
        elif self._doc.root.style == "flow":
            flow = ", ".join(self._as_flow(item, section) for item in items)
            self._splices.append(_Splice(*self._span(value), f" [{flow}]"))
        elif section.key:
            start, end = self._span(value)
            self._splices.append(_Splice(len(self._lines.text[:start].rstrip(" ")), end, ""))
            self._insert_after(value.end_line, self._block(items, section.key.column + self._usual_indent()))

    def add_section(self, name: str, ops: Sequence[str]) -> None:
        root = self._doc.root
        if root.style == "flow":
            names = ", ".join(f'"{op}"' for op in ops)
            self._add_to_flow(root, [f'"{name}": [{names}]'])
            return
        indent = root.children[0].column
        items = self._block([[op] for op in ops], indent + self._usual_indent())
        last = self._last_line(root)
        while self._lines[last + 1].lstrip().startswith("#") and self._lines.indent(last + 1) > indent:
            last += 1  # an indented comment belongs to the list above it
        self._insert_after(last, [f"{' ' * indent}{name}:", *items])

    def _add_to_block(self, section: Section, items: Sequence[Sequence[str]]) -> None:
        names = [entry.name for entry in section.entries]
        is_sorted = len(names) > 1 and names == sorted(names)
        last = section.value.children[-1]
        indent = self._lines.indent(self._first_line(last))
        for item in items:
            lines = self._block([[self._quoted(item[0], section), *item[1:]]], indent)
            position = bisect(names, _NAME_KEY.sub("", item[0])) if is_sorted else len(names)
            if position == len(names):
                self._insert_after(self._last_line(last), lines)
            elif position:
                self._insert_after(self._last_line(section.entries[position - 1].item), lines)
            else:
                self._insert_before(self._first_line(section.entries[0].item), lines)

    def _add_to_flow(self, collection: Node, items: Sequence[str]) -> None:
        if not collection.children:
            self._insert(self._span(collection)[1] - 1, ", ".join(items))
            return
        last = collection.children[-1]
        if collection.kind == "list" and self._is_alone(last):
            lines = [f"{' ' * last.column}{item}," for item in items]
            # Before a last item that has no comma, so that its line need not change.
            if _TRAILING_COMMA.match(self._lines[last.end_line], last.end_column):
                self._insert_after(last.end_line, lines)
            else:
                self._insert_before(last.line, lines)
        else:
            self._insert(self._span(last)[1], "".join(f", {item}" for item in items))

    def _remove_lines(self, first: int, last: int, as_comment: bool) -> None:
        if not as_comment:
            self._splices.append(_Splice(self._lines.offset(first), self._lines.offset(last + 1), ""))
            return
        for line in range(first, last + 1):
            if self._lines[line].strip():
                self._insert(self._lines.offset(line, min(map(self._lines.indent, (first, line)))), "# ")

    def _remove_from_flow(self, item: Node, kept: Node | None, as_comment: bool) -> None:
        start, end = self._span(item)
        if as_comment:
            words = " ".join(self._lines.text[start:end].split())
            self._insert(self._lines.offset(item.end_line, len(self._lines[item.end_line])), f"  # {words}")
        if comma := _TRAILING_COMMA.match(self._lines.text, end):
            end = comma.end()
        elif kept and kept.end_line == item.line:
            start = self._span(kept)[1]
        self._splices.append(_Splice(start, end, ""))

    def _is_alone(self, item: Node) -> bool:
        """Whether a flow item has its lines to itself."""
        if self._lines.indent(item.line) != item.column:
            return False
        return re.fullmatch(r"\s*,?\s*(#.*)?", self._lines[item.end_line][item.end_column :]) is not None

    def _as_flow(self, item: Sequence[str], section: Section) -> str:
        if len(item) == 1 and not _NAME_KEY.match(item[0]):
            return self._quoted(item[0], section)
        import json

        import yaml

        return json.dumps(yaml.safe_load("\n".join(item)))

    def _quoted(self, text: str, section: Section) -> str:
        """A name, in the quotes that the list uses."""
        style = section.entries[-1].item.style if section.entries else '"' if self._doc.root.style == "flow" else ""
        return f"{style}{text}{style}" if style in ("'", '"') and not _NAME_KEY.match(text) else text

    def _usual_indent(self) -> int:
        """How far the file indents a list's dashes under its key."""
        for section in self._doc.sections:
            if section.key and section.value.kind == "list" and section.value.style != "flow":
                first = self._first_line(section.value.children[0])
                return max(self._lines.indent(first) - section.key.column, 0)
        return 2

    @staticmethod
    def _block(items: Sequence[Sequence[str]], indent: int) -> list[str]:
        margin = " " * indent
        return [f"{margin}{'  ' if number else '- '}{line}" for item in items for number, line in enumerate(item)]

    def _first_line(self, item: Node) -> int:
        """The line of a block item's dash."""
        return next((line for line in range(item.line, -1, -1) if self._lines.starts_item(line)), item.line)

    @staticmethod
    def _last_line(node: Node) -> int:
        return node.end_line - 1 if node.end_column == 0 and node.end_line > node.line else node.end_line

    def _span(self, node: Node) -> tuple[int, int]:
        return self._lines.offset(node.line, node.column), self._lines.offset(node.end_line, node.end_column)

    def _insert_before(self, line: int, lines: Sequence[str]) -> None:
        self._insert(self._lines.offset(line), "".join(text + self._newline for text in lines))

    def _insert_after(self, line: int, lines: Sequence[str]) -> None:
        if ending := self._lines.ending(line):
            self._insert(self._lines.offset(line + 1), "".join(text + ending for text in lines))
        else:
            self._insert(self._lines.offset(line + 1), "".join(self._newline + text for text in lines))

    def _insert(self, offset: int, text: str) -> None:
        self._splices.append(_Splice(offset, offset, text))
