"""Reading a backend yaml in torchgen's dialect or a vendor's. What is wrong with it is for lint to say."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from opshell.core.files import TextFile, read_text
from opshell.tools.backend_yaml.model import BackendYaml, Entry, Role, Section
from opshell.tools.backend_yaml.torchgen_rules import SETTINGS
from opshell.tools.backend_yaml.tree import Lines, Node, YamlError, parse_tree

_ROLES: dict[str, Role] = {
    "supported": "supported",
    "full_codegen": "supported",
    "aten": "supported",
    "official": "supported",
    "autograd": "autograd",
    "symint": "symint",
    "ir_gen": "ir_gen",
}
_JOINED_NAME = re.compile(r"""\s*(?:-\s+)?["']?([\w.:]+)["']?\s*(?:#.*)?""")


def read_backend_yaml(path: str | os.PathLike[str]) -> BackendYaml:
    return parse_backend_yaml(read_text(path), os.fspath(path))


def parse_backend_yaml(source: TextFile, path: str) -> BackendYaml:
    lines = Lines(source.text, path)
    tree = parse_tree(lines)
    if tree.root.kind == "scalar":
        hint = "it should hold keys such as `backend:` and `supported:`"
        raise YamlError("syntax", "this is plain text, not a backend yaml", lines.place_of(tree.root), hint)
    return BackendYaml(source, lines, tree, tuple(_sections(tree.root, lines)))


def _sections(root: Node, lines: Lines) -> Iterator[Section]:
    if root.kind == "list":
        yield _section("", "supported", "aten", None, root, lines)
        return
    for key, value in root.pairs():
        role = _ROLES.get(key.text)
        if role and is_by_namespace(value):
            for namespace, ops in value.pairs():
                yield _section(key.text, role, namespace.text, namespace, ops, lines)
        elif role:
            yield _section(key.text, role, "aten", key, value, lines)
        elif value.kind == "list" and key.text not in (*SETTINGS, "non_native"):
            if _defines_ops(key.text, value):
                yield _section(key.text, "custom", key.text.removesuffix("_autograd"), key, value, lines)
            else:
                yield _section(key.text, "other", "aten", key, value, lines)


def is_by_namespace(value: Node) -> bool:
    """Whether a section holds a list for each namespace, rather than ops."""
    return value.kind == "map" and any(ops.kind == "list" for _, ops in value.pairs())


def _defines_ops(key: str, ops: Node) -> bool:
    funcs = (item.get("func") or item for item in ops.children)
    return key.startswith("custom") or any("(" in func.text and "->" in func.text for func in funcs)


def _section(name: str, role: Role, namespace: str, key: Node | None, value: Node, lines: Lines) -> Section:
    entries: list[Entry] = []
    strays: list[Node] = []
    for item in value.children if value.kind == "list" else ():
        func = item.get("func") or item
        if func.kind != "scalar" or not func.text.strip():
            strays.append(item)
        elif joined := _joined_entries(item, name, namespace, lines):
            entries += joined
        else:
            entries.append(_entry(item, func, name, namespace, lines))
    return Section(name, role, key, value, tuple(entries), tuple(strays))


def _entry(item: Node, func: Node, section: str, namespace: str, lines: Lines) -> Entry:
    head, bracket, _ = func.text.partition("(")
    name = head.strip() if bracket or item.kind == "map" else head
    place = lines.place_of(func)
    column = place.text.find(name, func.column, func.column + place.width)
    if name and column >= 0:
        place = lines.place(func.line, column, len(name))
    dispatch = item.get("dispatch")
    groups = [keys.text for keys, _ in dispatch.pairs()] if dispatch and dispatch.kind == "map" else []
    keys = tuple(key.strip() for group in groups for key in group.split(","))
    return Entry(_full_name(name, namespace), name, section, place, item, func.text.strip() if bracket else "", keys)


def _joined_entries(item: Node, section: str, namespace: str, lines: Lines) -> list[Entry]:
    """The ops that the author meant, where YAML has run the names on several lines into one."""
    if item.kind != "scalar" or item.style or item.line == item.end_line or not lines.starts_item(item.line):
        return []
    entries: list[Entry] = []
    for line in range(item.line, item.end_line + 1):
        if not lines[line].strip():
            continue
        match = _JOINED_NAME.fullmatch(lines[line])
        if match is None:
            return []
        name = match[1]
        own = Node("scalar", name, (), line, match.start(1), line, match.end(1))
        entries.append(
            Entry(_full_name(name, namespace), name, section, lines.place_of(own), own, joined=bool(entries))
        )
    return entries


def _full_name(name: str, namespace: str) -> str:
    return name if "::" in name else f"{namespace}::{name}"
