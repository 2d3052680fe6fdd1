"""Reading a backend yaml in torchgen's dialect or a vendor's. What is wrong with it is for lint to say."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from opshell.core.files import TextFile, read_text
from opshell.tools.backend_yaml import versions
from opshell.tools.backend_yaml.dispatch_keys import dispatched_device, for_device
from opshell.tools.backend_yaml.model import EXCLUSION_LISTS, NAME_KEYS, BackendYaml, ListedOp, Role, Section, is_true
from opshell.tools.backend_yaml.torchgen_rules import SETTINGS
from opshell.tools.backend_yaml.tree import Lines, Node, YamlError, parse_tree

if TYPE_CHECKING:
    from opshell.core.catalogue import Catalogue

_ROLES: dict[str, Role] = {
    "supported": "supported",
    "full_codegen": "supported",
    "aten": "supported",
    "official": "supported",
    "autograd": "autograd",
    "symint": "symint",
    "ir_gen": "ir_gen",
}
_REGISTRATION_SWITCHES = ("register_op", "register_operator")  # false marks a helper that the dispatcher never calls
_JOINED_NAME = re.compile(r"""\s*(?:-\s+)?["']?([\w.:]+)["']?\s*(?:#.*)?""")


def read_backend_yaml(path: str | os.PathLike[str], catalogue: Catalogue | None = None) -> BackendYaml:
    """The catalogue's version chooses among entries that have version ranges. Without one, the newest hold."""
    return parse_backend_yaml(read_text(path), os.fspath(path), catalogue)


def parse_backend_yaml(source: TextFile, path: str, catalogue: Catalogue | None = None) -> BackendYaml:
    lines = Lines(source.text, path)
    tree = parse_tree(lines)
    if tree.root.kind == "scalar":
        hint = "it should hold keys such as `backend:` and `supported:`"
        raise YamlError("syntax", "this is plain text, not a backend yaml", lines.place_of(tree.root), hint)
    target = versions.target_of(tree.root, catalogue.version if catalogue else "")
    sections = [_for_version(section, target) for section in _sections(tree.root, lines, catalogue)]
    backend = tree.root.get("backend")
    if device := dispatched_device(sections, backend.text if backend else None):
        sections = [for_device(section, device) for section in sections]
    return BackendYaml(source, lines, tree, _with_custom_symints(sections), catalogue, target, device)


def with_text(doc: BackendYaml, text: str) -> BackendYaml:
    """The same file after an edit."""
    return parse_backend_yaml(doc.source._replace(text=text), doc.path, doc.catalogue)


def _for_version(section: Section, target: versions.Target) -> Section:
    if not any(entry.versions for entry in section.entries):
        return section
    current = tuple(entry for entry in section.entries if versions.holds_for(entry.versions, target))
    others = tuple(entry for entry in section.entries if not versions.holds_for(entry.versions, target))
    return section._replace(entries=current, other_versions=others)


def _with_custom_symints(sections: list[Section]) -> tuple[Section, ...]:
    """A name under `symint` means the file's own op of that name, unless the file lists such an ATen op too."""
    own = {entry.name: entry.op for section in sections if section.role == "custom" for entry in section.entries}
    listed = {entry.op for each in sections if each.role in ("supported", "autograd") for entry in each.entries}

    def resolved(entry: ListedOp) -> ListedOp:
        return entry._replace(op=own[entry.name]) if entry.name in own and entry.op not in listed else entry

    return tuple(
        section._replace(entries=tuple(map(resolved, section.entries))) if section.role == "symint" else section
        for section in sections
    )


def _sections(root: Node, lines: Lines, catalogue: Catalogue | None) -> Iterator[Section]:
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
        elif value.kind == "list" and key.text not in (*SETTINGS, "non_native", versions.ALL):
            if _defines_ops(key.text, value, catalogue):
                yield _section(key.text, "custom", key.text.removesuffix("_autograd"), key, value, lines)
            else:
                yield _section(key.text, "other", "aten", key, value, lines)


def is_by_namespace(value: Node) -> bool:
    """Whether a section holds a list for each namespace, rather than ops."""
    return value.kind == "map" and any(ops.kind == "list" for _, ops in value.pairs())


def _defines_ops(key: str, ops: Node, catalogue: Catalogue | None) -> bool:
    """Whether the key is a namespace. A list of ATen's own schemas, such as `tocpu:`, defines nothing."""
    if key.startswith("custom") or key in EXCLUSION_LISTS:
        return key not in EXCLUSION_LISTS
    schemas = [func.text.strip() for func in map(_naming, ops.children) if "(" in func.text and "->" in func.text]
    return 2 * sum(not _is_atens(schema, catalogue) for schema in schemas) >= max(len(schemas), 1)


def _is_atens(schema: str, catalogue: Catalogue | None) -> bool:
    name, bracket, rest = schema.partition("(")
    facts = catalogue.get(_full_name(name, "aten")) if catalogue else None
    return facts is not None and facts.schema_text.endswith(bracket + rest)


def _naming(item: Node) -> Node:
    """The part of a list item that holds the op's name or schema."""
    return next(filter(None, map(item.get, NAME_KEYS)), item) if item.kind == "map" else item


def _section(name: str, role: Role, namespace: str, key: Node | None, value: Node, lines: Lines) -> Section:
    entries: list[ListedOp] = []
    strays: list[Node] = []
    for item in value.children if value.kind == "list" else ():
        func = _naming(item)
        if func.kind != "scalar" or not func.text.strip():
            strays.append(item)
        elif joined := _joined_entries(item, name, namespace, lines):
            entries += joined
        else:
            entries.append(_entry(item, func, name, namespace, lines))
    return Section(name, role, key, value, tuple(entries), tuple(strays))


def _entry(item: Node, func: Node, section: str, namespace: str, lines: Lines) -> ListedOp:
    head, bracket, _ = func.text.partition("(")
    name = head.strip() if bracket or item.kind == "map" else head
    place = lines.place_of(func)
    column = place.text.find(name, func.column, func.column + place.width)
    if name and column >= 0:
        place = lines.place(func.line, column, len(name))
    entry = ListedOp(_full_name(name, namespace), name, section, place, item, func.text.strip() if bracket else "")
    if item.kind != "map":
        return entry
    switches = filter(None, map(item.get, _REGISTRATION_SWITCHES))
    is_helper = any(switch.type == "bool" and not is_true(switch) for switch in switches)
    return entry._replace(dispatch=tuple(entry.kernels), has_kernel=not is_helper, versions=versions.ranges_of(item))


def _joined_entries(item: Node, section: str, namespace: str, lines: Lines) -> list[ListedOp]:
    """The ops that the author meant, where YAML has run the names on several lines into one."""
    if item.kind != "scalar" or item.style or item.line == item.end_line or not lines.starts_item(item.line):
        return []
    entries: list[ListedOp] = []
    for line in range(item.line, item.end_line + 1):
        if not lines[line].strip():
            continue
        match = _JOINED_NAME.fullmatch(lines[line])
        if match is None:
            return []
        name = match[1]
        own = Node("scalar", name, (), line, match.start(1), line, match.end(1))
        entries.append(
            ListedOp(_full_name(name, namespace), name, section, lines.place_of(own), own, joined=bool(entries))
        )
    return entries


def _full_name(name: str, namespace: str) -> str:
    return name if "::" in name else f"{namespace}::{name}"
