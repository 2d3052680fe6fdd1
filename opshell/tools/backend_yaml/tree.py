"""YAML as a tree that keeps positions and repeated keys.

The tree is built from the parser's events, without recursion and without constructing objects. So no file can run
code or overflow the C stack, and the limits are checked while reading rather than afterwards.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import accumulate
from typing import Any, Literal, NamedTuple

import yaml

from opshell.core.errors import OpshellError, Place

MAX_DEPTH = 64
MAX_VALUES = 150_000  # an alias counts as all that it stands for
MAX_LINES = 1_000_000

# The same parser as torchgen's, so that the two agree on what is YAML.
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TOO_DEEP = f"the nesting is deeper than the limit of {MAX_DEPTH} levels"
_BREAKS = "\r\n\x85\u2028\u2029"
_STANDARD_TAG = "tag:yaml.org,2002:"
_DATA_TYPES = frozenset(
    ("null", "bool", "int", "float", "binary", "timestamp", "omap", "pairs", "set", "str", "seq", "map")
)
_ITEM = re.compile(r" *-(\s|$)")


class YamlError(OpshellError, ValueError):
    """A file from which nothing can be read. `code` is the one that lint reports it under."""

    def __init__(self, code: str, message: str, place: Place, hint: str = "") -> None:
        super().__init__(message, hint=hint, place=place)
        self.code = code


class Node(NamedTuple):
    """A value and where it stands. Unlike a Place's, its lines and columns count from 0."""

    kind: Literal["scalar", "list", "map"]
    text: str
    children: tuple[Node, ...]  # a map's keys and values take turns
    line: int
    column: int
    end_line: int
    end_column: int
    style: str = ""  # a scalar's quote or block sign; "flow" for a collection in brackets
    tag: str = ""

    def pairs(self) -> Iterator[tuple[Node, Node]]:
        return zip(self.children[0::2], self.children[1::2], strict=True)

    def get(self, key: str) -> Node | None:
        """A map's value for a key."""
        if self.kind != "map":
            return None
        return next((value for name, value in self.pairs() if name.text == key), None)

    @property
    def type(self) -> str:
        """What a YAML loader would make of it: str, bool, null, int, float, list, map and so on."""
        if self.kind != "scalar":
            return self.kind
        if self.tag or self.style:
            return self.tag or "str"
        for tag, pattern in yaml.SafeLoader.yaml_implicit_resolvers.get(self.text[:1], ()):
            if pattern.match(self.text):
                return str(tag).removeprefix(_STANDARD_TAG)
        return "str"


class Lines:
    """A file's text, in lines as YAML counts them."""

    def __init__(self, text: str, file: str) -> None:
        self.file = file
        self.text = text
        if max(map(text.count, _BREAKS)) > MAX_LINES:
            raise YamlError("limit", f"the file has more than the limit of {MAX_LINES:,} lines", Place(file, 1, 1))
        # YAML's line breaks are those of splitlines(), less a few control characters that it refuses anyway.
        self._whole = text.splitlines(keepends=True)
        self._bare = text.splitlines()
        self._starts = [0, *accumulate(map(len, self._whole))]

    def __len__(self) -> int:
        return len(self._bare)

    def __getitem__(self, line: int) -> str:
        return self._bare[line] if line < len(self._bare) else ""

    def ending(self, line: int) -> str:
        return self._whole[line][len(self._bare[line]) :] if line < len(self._bare) else ""

    def offset(self, line: int, column: int = 0) -> int:
        return self._starts[min(line, len(self._bare))] + column

    def indent(self, line: int) -> int:
        return len(self[line]) - len(self[line].lstrip(" "))

    def starts_item(self, line: int) -> bool:
        return _ITEM.match(self[line]) is not None

    def place(self, line: int, column: int, width: int = 1) -> Place:
        return Place(self.file, line + 1, column + 1, self[line], max(width, 1))

    def place_of(self, node: Node) -> Place:
        end = node.end_column if node.end_line == node.line else len(self[node.line])
        return self.place(node.line, node.column, end - node.column)


class Tree(NamedTuple):
    root: Node
    repeated_keys: tuple[tuple[Node, Node], ...]  # the first key and its repetition, at any depth


def parse_tree(lines: Lines) -> Tree:
    if unprintable := yaml.reader.Reader.NON_PRINTABLE.search(lines.text):
        before = (lines.text[: unprintable.start()] + "^").splitlines()
        place = lines.place(len(before) - 1, len(before[-1]) - 1)
        raise YamlError("syntax", f"YAML does not allow the character {unprintable[0]!a}", place, "delete it")
    try:
        return _Builder(lines).build()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, lines) from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise YamlError("syntax", str(error).partition("\n")[0], lines.place(0, 0)) from None


class _Open(NamedTuple):
    """A collection whose end has not come yet."""

    start: Any
    children: list[Node]
    values_before: int


class _Builder:
    def __init__(self, lines: Lines) -> None:
        self._lines = lines
        self._values = 0
        self._open: list[_Open] = []
        self._anchors: dict[str, tuple[Node, int] | None] = {}  # a node and its size; None while it is open
        self._repeated_keys: list[tuple[Node, Node]] = []

    def build(self) -> Tree:
        roots: list[Node] = []
        for event in yaml.parse(self._lines.text, _Loader):
            node = None
            if isinstance(event, yaml.ScalarEvent):
                node = self._scalar(event)
            elif isinstance(event, yaml.CollectionStartEvent):
                self._begin(event)
            elif isinstance(event, yaml.CollectionEndEvent):
                node = self._end(event)
            elif isinstance(event, yaml.AliasEvent):
                node = self._alias(event)
            elif isinstance(event, yaml.DocumentStartEvent) and roots:
                raise self._error(event, "syntax", "a second YAML document starts here", "remove the `---`")
            if node is not None:
                (self._open[-1].children if self._open else roots).append(node)
        if not roots or roots[0].type == "null":
            hint = "a backend yaml has `backend:`, `cpp_namespace:` and a `supported:` list of ops"
            raise YamlError("empty-file", "the file is empty", self._lines.place(0, 0), hint)
        return Tree(roots[0], tuple(self._repeated_keys))

    def _scalar(self, event: Any) -> Node:
        start, end = event.start_mark, event.end_mark
        self._count(event, 1 + end.line - start.line)  # each line may be an over-indented item
        style, tag = event.style or "", self._tag(event) if event.tag else ""
        node = Node("scalar", event.value, (), start.line, start.column, end.line, end.column, style, tag)
        if event.anchor:
            self._claim_anchor(event)
            self._anchors[event.anchor] = (node, _size(node))
        return node

    def _begin(self, event: Any) -> None:
        if len(self._open) == MAX_DEPTH:
            raise self._error(event, "limit", _TOO_DEEP)
        if event.tag:
            self._tag(event)
        if event.anchor:
            self._claim_anchor(event)
        self._open.append(_Open(event, [], self._values))
        self._count(event, 1)

    def _end(self, event: Any) -> Node:
        start, children, values_before = self._open.pop()
        # The parser ends a block at whatever follows it, which would take in the comments in between.
        last = event.end_mark
        end: tuple[int, int]
        end = (last.line, last.column) if start.flow_style else (children[-1].end_line, children[-1].end_column)
        kind: Literal["map", "list"] = "map" if isinstance(event, yaml.MappingEndEvent) else "list"
        style = "flow" if start.flow_style else ""
        node = Node(kind, "", tuple(children), start.start_mark.line, start.start_mark.column, *end, style)
        if kind == "map":
            self._note_repeated_keys(children[0::2])
        if start.anchor:
            self._anchors[start.anchor] = (node, self._values - values_before)
        return node

    def _alias(self, event: Any) -> Node:
        if event.anchor not in self._anchors:
            raise self._error(event, "syntax", f"the alias *{event.anchor} has no anchor &{event.anchor} before it")
        anchored = self._anchors[event.anchor]
        if anchored is None:
            raise self._error(event, "limit", f"the alias *{event.anchor} is cyclic: it stands inside its own value")
        node, size = anchored
        self._count(event, size)
        start, end = event.start_mark, event.end_mark
        return node._replace(line=start.line, column=start.column, end_line=end.line, end_column=end.column)

    def _claim_anchor(self, event: Any) -> None:
        if event.anchor in self._anchors:
            raise self._error(event, "syntax", f"the anchor &{event.anchor} is defined twice")
        self._anchors[event.anchor] = None

    def _tag(self, event: Any) -> str:
        name = str(event.tag).removeprefix(_STANDARD_TAG)
        if name == "!":
            return ""
        if name not in _DATA_TYPES:
            message = f"the tag {event.tag.replace(_STANDARD_TAG, '!!')!r} is not allowed"
            raise self._error(event, "syntax", message, "a backend yaml holds only text, lists and mappings")
        return name

    def _note_repeated_keys(self, keys: list[Node]) -> None:
        seen: dict[str, Node] = {}
        for key in keys:
            if key.kind == "scalar" and seen.setdefault(key.text, key) is not key:
                self._repeated_keys.append((seen[key.text], key))

    def _count(self, event: Any, values: int) -> None:
        self._values += values
        if self._values > MAX_VALUES:
            what = "the aliases expand to" if isinstance(event, yaml.AliasEvent) else "the file has"
            raise self._error(event, "limit", f"{what} more than the limit of {MAX_VALUES:,} values")

    def _error(self, event: Any, code: str, message: str, hint: str = "") -> YamlError:
        return YamlError(code, message, self._lines.place(event.start_mark.line, event.start_mark.column), hint)


def _size(scalar: Node) -> int:
    """A long text counts as many values, or aliases of one could stand for gigabytes."""
    return 1 + scalar.end_line - scalar.line + len(scalar.text) // 100


def _syntax_error(error: yaml.MarkedYAMLError, lines: Lines) -> YamlError:
    mark = error.problem_mark or error.context_mark
    problem = error.problem or error.context or "this is not YAML"
    # These are only noticed further down, or at the end of the file.
    if error.context_mark and mark and (mark.line >= len(lines) or "expected ':'" in problem):
        mark = error.context_mark
    line, column = (mark.line, mark.column) if mark else (0, 0)
    line = min(line, max(len(lines) - 1, 0))
    if "nesting" in problem:  # the parser reads ahead, and so may meet its own limit before ours
        return YamlError("limit", _TOO_DEEP, lines.place(line, column))
    text = lines[line]
    if "\t" in text[: len(text) - len(text.lstrip())]:
        place = lines.place(line, text.index("\t"))
        return YamlError("syntax", "this line is indented with a tab", place, "YAML is indented with spaces")
    message = f"{problem} ({error.context})" if error.context and error.problem else problem
    return YamlError("syntax", message, lines.place(line, column), _syntax_hint(lines, line))


def _syntax_hint(lines: Lines, line: int) -> str:
    if lines[line].startswith(("<<<<<<<", "=======", ">>>>>>>")):
        return "resolve the merge conflict"
    if lines[line].startswith("```"):
        return "remove the Markdown fence"
    for nearby in (line, max(line - 1, 0)):
        if "\xa0" in lines[nearby]:
            return f"line {nearby + 1} has a no-break space, which is no space to YAML: type it again"
    if re.match(r" *-\w", lines[line]):
        return "put a space after the dash"
    if lines.starts_item(line):
        previous = next((above for above in range(line - 1, -1, -1) if lines.starts_item(above)), None)
        if previous is not None and lines.indent(previous) != lines.indent(line):
            how = "over-indented" if lines.indent(line) > lines.indent(previous) else "under-indented"
            return f"this item is {how}: put its dash under the one on line {previous + 1}"
    return ""
