"""The safe changes of `opshell lint --fix`: none of them changes which kernels a backend has."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from opshell.tools.backend_yaml import torchgen_rules as rules
from opshell.tools.backend_yaml.edit import Editor
from opshell.tools.backend_yaml.lint_ops import repetitions, unknown_entries
from opshell.tools.backend_yaml.model import BackendYaml, ListedOp
from opshell.tools.backend_yaml.reader import with_text
from opshell.tools.backend_yaml.tree import YamlError

if TYPE_CHECKING:
    from opshell.core.catalogue import Catalogue


def fixed(doc: BackendYaml, catalogue: Catalogue) -> BackendYaml:
    """The file after all safe changes. Each kind of change is read back, and dropped if it altered the meaning."""
    steps: tuple[Callable[[BackendYaml, Editor, Catalogue], None], ...] = (
        _line_up_items,
        _drop_aten_prefixes,
        _comment_out_unknown_ops,
        _comment_out_repetitions,
        _comment_out_needless_symints,
        _mark_empty_sections,
    )
    for step in steps:
        editor = Editor(doc)
        step(doc, editor, catalogue)
        text = editor.text()
        if text == doc.source.text:
            continue
        try:
            changed = with_text(doc, text)
        except YamlError:
            continue
        if _meaning(changed, catalogue) == _meaning(doc, catalogue):
            doc = changed
    return doc


def _meaning(doc: BackendYaml, catalogue: Catalogue) -> object:
    entries = [entry for section in doc.sections for entry in section.entries]
    ops = {(entry.section, entry.op) for entry in entries if not entry.is_aten or rules.is_native(entry.op, catalogue)}
    ops -= {(entry.section, entry.op) for entry in _needless_symints(doc, catalogue)}
    return ops, doc.backend, doc.cpp_namespace, doc.class_name, doc.use_out_as_primary, doc.device_guard


def _line_up_items(doc: BackendYaml, editor: Editor, catalogue: Catalogue) -> None:
    for section in doc.sections:
        for entry in section.entries:
            if entry.joined and section.role != "other":
                editor.line_up(entry, section.entries[0])


def _drop_aten_prefixes(doc: BackendYaml, editor: Editor, catalogue: Catalogue) -> None:
    for entry in doc.entries("supported", "autograd", "symint"):
        if entry.section in rules.KEYS and entry.name == entry.op and rules.is_native(entry.op, catalogue):
            editor.rename(entry, rules.short(entry.op))


def _comment_out_unknown_ops(doc: BackendYaml, editor: Editor, catalogue: Catalogue) -> None:
    # A name with a space in it is a slip in the layout, and may hold real ops.
    unknown = {id(entry) for entry in unknown_entries(doc, catalogue) if len(entry.name.split()) == 1}
    _comment_out(doc, editor, unknown)


def _comment_out_repetitions(doc: BackendYaml, editor: Editor, catalogue: Catalogue) -> None:
    plain = {
        id(entry)
        for entry, first in repetitions(doc)
        if entry.section == first.section and len(entry.item.children) <= 2 and entry.schema == first.schema
    }
    _comment_out(doc, editor, plain)


def _comment_out_needless_symints(doc: BackendYaml, editor: Editor, catalogue: Catalogue) -> None:
    _comment_out(doc, editor, set(map(id, _needless_symints(doc, catalogue))))


def _needless_symints(doc: BackendYaml, catalogue: Catalogue) -> list[ListedOp]:
    return [entry for entry in doc.symint if entry.op in catalogue and not rules.takes_symint(entry.op, catalogue)]


def _comment_out(doc: BackendYaml, editor: Editor, chosen: set[int]) -> None:
    for section in doc.sections:
        entries = [entry for entry in section.entries if id(entry) in chosen and not doc.serves_other_versions(entry)]
        # With its last item gone, a bare list would be an empty file.
        if section.key or len(entries) < len(section.entries):
            editor.remove(section, entries, as_comment=True)


def _mark_empty_sections(doc: BackendYaml, editor: Editor, catalogue: Catalogue) -> None:
    for section in doc.sections:
        if section.name in rules.NEVER_NULL and section.value.type == "null":
            editor.mark_empty(section)
