"""Which kernels a yaml lists, and the yaml that lists a given set of them."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import yaml

from opshell.core.errors import CommandError
from opshell.core.files import SIGNATURE
from opshell.core.op_names import op_name
from opshell.tools.backend_yaml import torchgen_rules as rules
from opshell.tools.backend_yaml.edit import Editor
from opshell.tools.backend_yaml.model import NAME_KEYS, BackendYaml, ListedOp, Section
from opshell.tools.backend_yaml.reader import read_backend_yaml, with_text
from opshell.tools.backend_yaml.tree import YamlError

if TYPE_CHECKING:
    from opshell.core.catalogue import Catalogue

FORMAT = 1
CUSTOM_OPS_SUFFIX = ".custom_ops.yaml"
_HEADER = re.compile(SIGNATURE + r" \(format (\d{1,9})\) for the device (\w+)\.")


class Claim(NamedTuple):
    """A kernel that a backend has: its op, and whether it is at the autograd key or at the backend's own."""

    op: str
    autograd: bool = False

    @property
    def kernel_name(self) -> str:
        """The kernel's name in C++, unless the yaml gives one."""
        return op_name(self.op).unqualified.replace(".", "_") + "_autograd" * self.autograd


class Header(NamedTuple):
    format: int
    device: str


class Placement(NamedTuple):
    """Where torchgen lets a backend's kernels be listed."""

    claims: set[Claim]
    merged: list[str]  # ops with an autograd kernel that go under `supported`, as their group has kernels at both keys
    siblings: list[str]  # ops with no kernel, listed because torchgen cannot derive them


def header_line(device: str) -> str:
    return f"{SIGNATURE} (format {FORMAT}) for the device {device}."


def read_header(doc: BackendYaml) -> Header | None:
    match = _HEADER.match(doc.lines[0])
    return Header(int(match[1]), match[2]) if match else None


def custom_ops_beside(doc: BackendYaml) -> BackendYaml | None:
    """The file `STEM.custom_ops.yaml`, if there is one."""
    path = os.path.splitext(doc.path)[0] + CUSTOM_OPS_SUFFIX
    return read_backend_yaml(path, doc.catalogue) if os.path.isfile(path) else None


def claims_in(doc: BackendYaml) -> Iterator[tuple[Claim, ListedOp]]:
    """Each kernel that the file lists, with its entry."""
    for section in doc.sections:
        for entry in section.entries:
            yield from ((claim, entry) for claim in _claims_of(entry, section))


def _claims_of(entry: ListedOp, section: Section) -> list[Claim]:
    if section.role not in ("supported", "autograd", "custom") or not entry.has_kernel:
        return []
    if section.role == "autograd" or not entry.dispatch:
        return [Claim(entry.op, section.role == "autograd")]
    keys = [key for key in entry.dispatch if not key.startswith(rules.LAYOUTS)]
    return sorted({Claim(entry.op, key.startswith("Autograd")) for key in keys})


def place(listed: Collection[Claim], given: Collection[Claim], catalogue: Catalogue, *, wrappers: bool) -> Placement:
    """Add the given kernels to those listed. A group that gains nothing stays as it is, whatever torchgen thinks."""
    claims, merged, siblings = {*listed, *given}, [], []
    for group in sorted({rules.group_of(claim.op, catalogue) for claim in given if claim not in listed}):
        if any(Claim(op) in claims for op in group):
            moved = [op for op in group if Claim(op, autograd=True) in claims]
            claims -= {Claim(op, autograd=True) for op in moved}
            claims |= set(map(Claim, moved))
            merged += moved
        for claim in claims & {Claim(group[0]), Claim(group[0], autograd=True)} if wrappers else ():
            absent = [op for op in rules.unwrappable(claim.op, catalogue) if claim._replace(op=op) not in claims]
            claims |= {claim._replace(op=op) for op in absent}
            siblings += absent
    return Placement(claims, merged, siblings)


def new_backend_text(device: str, key: str, claims: Collection[Claim]) -> str:
    lines = [header_line(device), f"backend: {key}", f"cpp_namespace: torch_{device}"]
    supported, autograd = _names(claims, autograd=False), _names(claims, autograd=True)
    lines += ["supported:" if supported else "supported: []", *(f"  - {name}" for name in supported)]
    if autograd:
        lines += ["autograd:", *(f"  - {name}" for name in autograd)]
    return "\n".join(lines) + "\n"


def new_custom_text(device: str, items: Sequence[Sequence[str]]) -> str:
    paragraphs = ["- " + "\n  ".join(item) for item in items]
    return "\n\n".join([header_line(device), *paragraphs]) + "\n"


def func_item(func: str, dispatch: dict[str, str], tags: Sequence[str] = ()) -> list[str]:
    """The lines of a `- func:` entry, without the dash."""
    fields = {"func": func, "dispatch": dispatch, **({"tags": list(tags)} if tags else {})}
    return yaml.safe_dump(fields, sort_keys=False, width=1 << 30).splitlines()


def says_more(doc: BackendYaml, entry: ListedOp) -> bool:
    """Whether a `- func:` entry has a comment, an option, or a kernel for another backend or layout.

    opshell could not write those again, so it comments such an entry out where it would delete a plain one.
    """
    item = entry.item
    if item.kind != "map":
        return False
    options = {key.text for key, _ in item.pairs()} - {*NAME_KEYS, "dispatch", "tags"}
    has_other_kernels = any(key not in entry.dispatch or key.startswith(rules.LAYOUTS) for key in entry.kernels)
    has_comment = any("#" in doc.lines[line] for line in range(item.line, item.end_line + 1))
    return bool(options) or has_other_kernels or has_comment


def with_claims(doc: BackendYaml, claims: Collection[Claim], key: str) -> BackendYaml:
    """The file, changed as little as can be so that it lists just these ATen kernels."""
    present = {claim for claim, entry in claims_in(doc) if entry.is_aten}
    editor = Editor(doc)
    for autograd in (False, True):
        if names := _names(set(claims) - present, autograd=autograd):
            _add(doc, editor, names, key, autograd=autograd)
    doc = _without(_reread(doc, editor), present - set(claims))
    if {claim for claim, entry in claims_in(doc) if entry.is_aten} != set(claims):
        raise _cannot_edit(doc)
    return doc


def with_custom_ops(doc: BackendYaml, items: Mapping[str, Sequence[str]], dropped: Collection[str]) -> str | None:
    """A bare list with new entries for some ops, and without the old entries of others.

    None if no entry would be left, and nothing that the user has added.
    """
    (section,) = doc.sections
    old = [entry for entry in section.entries if entry.op in items or entry.op in dropped]
    editor = Editor(doc)
    if dropped and not items and len(old) == len(section.value.children):
        has_comments = "#" in doc.source.text[doc.lines.offset(1 if read_header(doc) else 0) :]
        if not has_comments and not any(says_more(doc, entry) for entry in old):
            return None
        _remove(doc, editor, section, old)
        editor.mark_empty(section)
        return _reread(doc, editor).source.text
    if items:
        editor.add(section, list(items.values()))
    grown = _reread(doc, editor)
    editor = Editor(grown)
    was_there = {(entry.op, entry.schema, entry.dispatch) for entry in old}
    (section,) = grown.sections
    stale = [entry for entry in section.entries if (entry.op, entry.schema, entry.dispatch) in was_there]
    _remove(grown, editor, section, stale)
    return _reread(grown, editor).source.text


def _remove(doc: BackendYaml, editor: Editor, section: Section, entries: Sequence[ListedOp]) -> None:
    for as_comment in (False, True):
        editor.remove(section, [each for each in entries if says_more(doc, each) == as_comment], as_comment=as_comment)


def _names(claims: Collection[Claim], *, autograd: bool) -> list[str]:
    return sorted(rules.short(claim.op) for claim in claims if claim.autograd == autograd)


def _add(doc: BackendYaml, editor: Editor, names: Sequence[str], key: str, *, autograd: bool) -> None:
    role = "autograd" if autograd else "supported"
    if autograd and doc.root.kind == "list":
        items = [func_item(name, {f"Autograd{key}": Claim(name, autograd=True).kernel_name}) for name in names]
        editor.add(doc.sections[0], items)
        return
    candidates = (section for section in doc.sections if section.role == role and section.name != "full_codegen")
    section = next((found for found in candidates if not found.key or found.key.text in (found.name, "aten")), None)
    if section is None:
        editor.add_section(role, names)
    else:
        editor.add(section, [_item_like(doc, section, name, key) for name in names])


def _item_like(doc: BackendYaml, section: Section, name: str, key: str) -> list[str]:
    """The lines of an entry for an ATen op, in the form that the list's other entries have."""
    name_keys = [entry.name_key for entry in section.entries]
    if not name_keys or not all(name_keys):
        return [name]
    name_key = max(name_keys, key=name_keys.count)
    facts = doc.catalogue.get(f"aten::{name}") if doc.catalogue and section.spells_out_schemas else None
    if facts is None:
        return [f"{name_key}: {name}"]
    if doc.device and section.key is None:
        return func_item(rules.short(facts.schema_text), {key: Claim(name).kernel_name})
    return yaml.safe_dump({name_key: rules.short(facts.schema_text)}, width=1 << 30).splitlines()


def _without(doc: BackendYaml, gone: set[Claim]) -> BackendYaml:
    editor = Editor(doc)
    for section in doc.sections:
        entries = [entry for entry in section.entries if gone.intersection(_claims_of(entry, section))]
        _remove(doc, editor, section, entries)
        emptied = entries and len(entries) == len(section.value.children) and section.value.style != "flow"
        if emptied and section.name in rules.NEVER_NULL:
            editor.mark_empty(section)
    return _reread(doc, editor)


def _reread(doc: BackendYaml, editor: Editor) -> BackendYaml:
    text = editor.text()
    try:
        return doc if text == doc.source.text else with_text(doc, text)
    except YamlError:
        raise _cannot_edit(doc) from None


def _cannot_edit(doc: BackendYaml) -> CommandError:
    return CommandError(
        f"the lists of {doc.path} cannot be changed line by line",
        hint="mend what `opshell lint` reports, write any YAML aliases out, and load it again",
    )
