"""How much of a yaml was understood. A tool that counts or loads its ops must say what it has left out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from opshell.core.errors import CommandError, Place
from opshell.core.wording import count
from opshell.tools.backend_yaml.listing import claims_in
from opshell.tools.backend_yaml.model import EXCLUSION_LISTS, BackendYaml
from opshell.tools.backend_yaml.torchgen_rules import KEYS
from opshell.tools.backend_yaml.tree import Node
from opshell.tools.backend_yaml.versions import ALL
from opshell.tools.backend_yaml.wording import op_list, quoted

if TYPE_CHECKING:
    from opshell.core.catalogue import Catalogue


def require_understood(doc: BackendYaml, *catalogues: Catalogue) -> None:
    """Raise unless at least half of the items in the file's lists name an op that opshell can use."""
    hint = f"`opshell lint {doc.path}` tells more"
    understood = 0
    missed: list[tuple[Place, str]] = []
    for section in doc.sections:
        if section.role not in ("supported", "autograd", "custom"):
            continue
        for entry in section.entries:
            if not entry.is_aten or any(entry.op in catalogue for catalogue in catalogues):
                understood += 1
            else:
                missed.append((entry.place, f"{quoted(entry.name)} is not an op of {catalogues[0].origin}"))
        missed += [(doc.lines.place_of(item), "this item names no op") for item in section.strays]
        if section.value.kind != "list" and section.value.type != "null":
            cause = f"{quoted(section.name)} is not a list"
            missed += [(doc.lines.place_of(section.value), cause)] * max(len(section.value.children) // 2, 1)
    if understood:  # a file with only unknown keys gets the plainer message below
        missed += _under_unknown_keys(doc, catalogues)
    if len(missed) > understood:
        place, cause = min(missed)
        message = f"{len(missed):,} of the {len(missed) + understood:,} items of {doc.path} were not understood"
        if len(missed) == 1:
            message = f"the only item of {doc.path} was not understood"
        raise CommandError(f"{message}: {cause}", hint=hint, place=place)
    if any(claims_in(doc)) or doc.custom:
        return
    if any(section.other_versions for section in doc.sections):
        raise CommandError(f"no entry of {doc.path} is for {doc.target}", hint=hint)
    for key, _ in _unknown_keys(doc):
        message = f"{doc.path} lists no ops in a form that opshell understands: {quoted(key.text)} is an unknown key"
        raise CommandError(message, hint="list the ops under `supported:`", place=doc.lines.place_of(key))
    if not doc.backend:
        raise CommandError(f"{doc.path} is no backend yaml: it names no backend, and lists no ops")


def left_out(doc: BackendYaml, catalogue: Catalogue) -> list[str]:
    """A sentence for each part of the file that does not count as the backend's, though nothing is wrong with it."""
    notes = version_notes(doc)
    if idle := [entry.op for entry in doc.entries("supported") if not entry.has_kernel]:
        backend = doc.backend or doc.device or "the backend"
        notes.append(f"{doc.path} names {op_list(idle, 5)} without a kernel for {backend}")
    for key, value in _unknown_keys(doc):
        if items := _items_with_ops(value, [catalogue]):
            ops = count(len(items), "op")
            notes.append(f"{doc.path} has {ops} under the unknown key {quoted(key.text)}, which opshell does not count")
    return notes


def version_notes(doc: BackendYaml) -> list[str]:
    others = sum(len(section.other_versions) for section in doc.sections)
    if not others and doc.target.is_served:
        return []
    reason = "" if doc.target.is_served else ", as its `all_version` lacks the version in use"
    skipped = f"; entries for other versions were passed over: {others:,}" if others else ""
    return [f"{doc.path} was read for {doc.target}{reason}{skipped}"]


def _unknown_keys(doc: BackendYaml) -> Iterator[tuple[Node, Node]]:
    """Each key whose list or mapping is not read, with that value."""
    known = {*KEYS, ALL, *EXCLUSION_LISTS, *(section.name for section in doc.sections if section.role != "other")}
    pairs = doc.root.pairs() if doc.root.kind == "map" else ()
    return ((key, value) for key, value in pairs if key.text not in known and value.children)


def _under_unknown_keys(doc: BackendYaml, catalogues: Sequence[Catalogue]) -> Iterator[tuple[Place, str]]:
    for key, value in _unknown_keys(doc):
        cause = f"{quoted(key.text)} is an unknown key"
        yield from ((doc.lines.place_of(key), cause) for _ in _items_with_ops(value, catalogues))


def _items_with_ops(value: Node, catalogues: Sequence[Catalogue]) -> list[Node]:
    """The items of a list, or the keys of a mapping, if at least half of them hold the name of an ATen op."""

    def holds_op(item: Node) -> bool:
        names = (part.text.partition("(")[0].strip().removeprefix("aten::") for part in (item, *item.children))
        return any(f"aten::{name}" in catalogue for name in names for catalogue in catalogues)

    items = list(value.children) if value.kind == "list" else [key for key, _ in value.pairs()]
    return items if 2 * sum(map(holds_op, items)) >= len(items) else []
