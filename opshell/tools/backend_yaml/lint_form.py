"""The checks on a backend yaml's form: its keys, its settings, and the shape of its lists."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

from opshell.core.records import Problem
from opshell.core.suggest import did_you_mean, nearest
from opshell.tools.backend_yaml import torchgen_rules as rules
from opshell.tools.backend_yaml.model import BackendYaml, Section
from opshell.tools.backend_yaml.reader import is_by_namespace
from opshell.tools.backend_yaml.tree import Node
from opshell.tools.backend_yaml.wording import REFUSED, quoted

if TYPE_CHECKING:
    from opshell.core.catalogue import Catalogue

_MAX_SUGGESTIONS = 100
_EXAMPLES = {"backend": "PrivateUse1", "cpp_namespace": "my_backend"}


def form_problems(doc: BackendYaml, catalogue: Catalogue) -> Iterator[Problem]:
    for first, again in doc.tree.repeated_keys:
        message = f"the key {quoted(again.text)} is repeated; it first stands on line {first.line + 1}"
        yield Problem("duplicate-key", "error", message, "merge the two", place=doc.lines.place_of(again))
    if doc.root.kind == "list":
        message = f"the file is a bare list of ops, which {REFUSED}"
        hint = "torchgen wants `backend:`, `cpp_namespace:`, and the ops' names under `supported:`"
        yield Problem("vendor-format", "warning", message, hint, place=doc.lines.place(doc.root.line, doc.root.column))
    else:
        yield from _keys(doc)
        yield from _backend(doc, catalogue)
        yield from _cpp_names(doc)
    for section in doc.sections:
        if section.role != "other":
            yield from _shape(doc, section)
            yield from _spelling(doc, section)


def encoding_problems(doc: BackendYaml) -> Iterator[Problem]:
    if doc.source.encoding != "utf-8":
        message = f"the file is saved as {doc.source.encoding.upper()}, which {REFUSED}"
        yield Problem("encoding", "warning", message, "save it as UTF-8", place=doc.lines.place(0, 0))


def _keys(doc: BackendYaml) -> Iterator[Problem]:
    for number, (key, value) in enumerate(doc.root.pairs()):
        place = doc.lines.place_of(key)
        if key.text not in rules.KEYS:
            may_be_a_slip = number < _MAX_SUGGESTIONS and not key.text.startswith("custom")
            hint = did_you_mean(nearest(key.text[:100], rules.KEYS, 1)) if may_be_a_slip else ""
            message = f"unknown key {quoted(key.text)}, which {REFUSED}"
            yield Problem("unknown-key", "warning", message, hint or "fine if your own generator reads it", place=place)
        elif key.text in rules.SWITCHES and value.type != "bool":
            message = f"`{key.text}` must be true or false"
            hint = "write it without quotes" if value.style in ("'", '"') else f"write `{key.text}: true`"
            yield Problem("bad-value", "error", message, hint, place=doc.lines.place_of(value))
        elif key.text in ("supported", "autograd", "full_codegen") and is_by_namespace(value):
            message = f"`{key.text}` has a list for each namespace, which {REFUSED}"
            yield Problem("vendor-format", "warning", message, "torchgen wants one list, of ATen ops", place=place)
    for name in rules.REQUIRED:
        setting = doc.root.get(name)
        if setting is None or setting.type == "null":
            message = f"the file gives no `{name}`, so {REFUSED} it"
            yield Problem(
                "missing-key", "warning", message, f"add `{name}: {_EXAMPLES[name]}`", place=doc.place_of(name)
            )


def _backend(doc: BackendYaml, catalogue: Catalogue) -> Iterator[Problem]:
    value = doc.root.get("backend")
    if value is None or value.type == "null":
        return
    place = doc.place_of("backend")
    private = "an out-of-tree device uses PrivateUse1"
    if value.text not in rules.BACKEND_KEYS:
        hint = did_you_mean(key for key in rules.BACKEND_KEYS if key.lower() == value.text.lower()) or private
        message = f"the backend {quoted(value.text)} is no dispatch key, so {REFUSED} it"
        yield Problem("unknown-backend", "warning", message, hint, place=place)
    elif rules.is_in_tree(value.text, catalogue):
        message = f"{value.text} is an in-tree backend, with kernels in PyTorch itself, so {REFUSED} it"
        yield Problem("in-tree-backend", "warning", message, private, place=place)
    elif doc.autograd and f"Autograd{value.text}" not in rules.BACKEND_KEYS:
        message = f"there is no key Autograd{value.text} for the ops under `autograd`, so {REFUSED} them"
        yield Problem("unknown-backend", "warning", message, private, place=place)


def _cpp_names(doc: BackendYaml) -> Iterator[Problem]:
    for setting in ("cpp_namespace", "class_name"):
        value = doc.root.get(setting)
        if value is None or value.type == "null":
            continue
        parts = value.text.split("::") if setting == "cpp_namespace" else [value.text]
        if value.type != "str" or not all(map(rules.CPP_NAME.fullmatch, parts)):
            hint = "use letters, digits and underscores" if value.type == "str" else f"YAML reads it as {value.type}"
            yield Problem("bad-name", "warning", f"`{setting}` is no C++ name", hint, place=doc.place_of(setting))
        elif len(parts) > rules.MAX_NAMESPACE_DEPTH:
            message = f"`cpp_namespace` has {len(parts)} levels, which {REFUSED}"
            yield Problem("deep-namespace", "warning", message, "use two at most", place=doc.place_of(setting))


def _shape(doc: BackendYaml, section: Section) -> Iterator[Problem]:
    value, name = section.value, section.name
    if value.kind != "list" and section.key and section.role != "ir_gen":
        place = doc.lines.place_of(section.key)
        if value.type != "null" and (value.text or value.children or name != "full_codegen"):
            hint = "put each op on a line of its own, after a dash and a space"
            yield Problem("bad-value", "error", f"{quoted(name)} must be a list of ops", hint, place=place)
        elif name in rules.NEVER_NULL:
            message = f"`{name}` has nothing under it, which {REFUSED}"
            yield Problem("empty-section", "warning", message, f"write `{name}: []`, or drop the line", place=place)
    for item in section.strays:
        message = "this item is empty" if item.kind == "scalar" else "this item names no op"
        hint = "write an op's name, such as `- add.Tensor`"
        if item.kind == "map" and len(item.children) == 2 and item.children[1].type == "null":
            hint = "drop the colon"
        yield Problem("bad-value", _severity(section, item), message, hint, place=doc.lines.place_of(item))


def _severity(section: Section, item: Node) -> Literal["error", "warning"]:
    """torchgen never looks into `ir_gen`, and into `symint` only far enough to make a set of it."""
    overlooked = section.role == "ir_gen" or (section.role == "symint" and item.kind == "scalar")
    return "warning" if overlooked else "error"


def _spelling(doc: BackendYaml, section: Section) -> Iterator[Problem]:
    for before, entry in zip(section.entries, section.entries[1:], strict=False):
        if entry.joined:
            fault = "is over-indented" if doc.lines.starts_item(entry.item.line) else "is indented and has no dash"
            message = f"{quoted(entry.name)} {fault}, so YAML joins it to {quoted(before.name)}, the item before"
            hint = "line it up with the other items"
            yield Problem("over-indented", _severity(section, entry.item), message, hint, entry.op, entry.place)
    if section.name not in rules.KEYS or section.role == "ir_gen":
        return  # the key, or the bare list, has been reported as a whole
    spelled_out = [entry for entry in section.entries if entry.item.kind == "map" or entry.schema]
    if spelled_out:
        first = spelled_out[0]
        form = f"a `- {first.name_key}:` entry" if first.name_key else "a whole schema"
        others = f", like {len(spelled_out) - 1:,} more in this list" if len(spelled_out) > 1 else ""
        message = f"{quoted(first.name)} is given as {form}{others}, which {REFUSED}"
        yield Problem("vendor-format", "warning", message, "torchgen wants only the name", first.op, first.place)
    for entry in section.entries:
        if "::" in entry.name:
            message = f"{quoted(entry.name)} names its namespace, which {REFUSED}"
            hint = "drop the `aten::`" if entry.is_aten else "torchgen takes only ATen ops"
            yield Problem("vendor-format", "warning", message, hint, entry.op, entry.place)
