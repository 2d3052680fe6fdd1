"""The checks on the ops that a backend yaml lists."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Literal

from opshell.core.errors import SchemaError
from opshell.core.records import Problem
from opshell.core.suggest import did_you_mean, nearest_ops
from opshell.tools.backend_yaml import torchgen_rules as rules
from opshell.tools.backend_yaml.model import BackendYaml, ListedOp, Section, is_true
from opshell.tools.backend_yaml.torchgen_rules import short
from opshell.tools.backend_yaml.wording import REFUSED, op_list, quoted

if TYPE_CHECKING:
    from opshell.core.catalogue import Catalogue
    from opshell.core.schema import Schema

# Searching for near names is by far the slowest step, so a file of nothing but unknown ops must not pay for each.
_MAX_SUGGESTIONS = 60


def op_problems(doc: BackendYaml, catalogue: Catalogue) -> Iterator[Problem]:
    supported = _first_of_each(doc.supported)
    autograd = _first_of_each(doc.autograd)
    yield from _unknown(doc, catalogue)
    for entry, first in repetitions(doc):
        where = "" if first.section == entry.section else f", under {quoted(first.section)}"
        message = f"{quoted(entry.name)} is already listed on line {first.place.line}{where}"
        yield Problem("duplicate-op", "warning", message, "drop one of the two", entry.op, entry.place)
    yield from _split_groups(supported, autograd, catalogue)
    yield from _composites(supported, catalogue)
    yield from _symint(doc, {**supported, **autograd}, catalogue)
    yield from _schemas(doc, catalogue)
    if not doc.use_out_as_primary and any(section.name in rules.KEYS for section in doc.sections):
        yield from _wrappers(supported, catalogue)
        yield from _wrappers(autograd, catalogue)
    if supported or doc.backend:
        yield from _basic_ops(doc, {**supported, **autograd})


def unknown_entries(doc: BackendYaml, catalogue: Catalogue) -> list[ListedOp]:
    """The entries that list a kernel for an ATen op that does not exist."""
    sections = [section for section in doc.sections if _lists_kernels(section, catalogue)]
    entries = (entry for section in sections for entry in section.entries)
    return [
        entry for entry in entries if entry.is_aten and entry.has_kernel and not rules.is_native(entry.op, catalogue)
    ]


def repetitions(doc: BackendYaml) -> Iterator[tuple[ListedOp, ListedOp]]:
    """Each entry that repeats one of the same list, with the first."""
    seen: dict[tuple[str, str], ListedOp] = {}
    for section in doc.sections:
        scope = section.name if section.role in ("custom", "other") else section.role
        for entry in (entry for entry in section.entries if entry.has_kernel):
            first = seen.setdefault((scope, entry.op), entry)
            if first is not entry:
                yield entry, first


def _first_of_each(entries: Sequence[ListedOp]) -> dict[str, ListedOp]:
    return {entry.op: entry for entry in reversed(entries)}


def _lists_kernels(section: Section, catalogue: Catalogue) -> bool:
    if section.role != "other":
        return section.role in ("supported", "autograd")
    # Under a key of unknown meaning, a list that is mostly ATen ops is taken to be one of ATen ops.
    known = sum(entry.op in catalogue for entry in section.entries)
    return not section.is_exclusion and 2 * known >= len(section.entries)


def _unknown(doc: BackendYaml, catalogue: Catalogue) -> Iterator[Problem]:
    own = {entry.name: entry for entry in doc.entries("custom")}
    # torchgen passes over `ir_gen`, so there an unknown op is no more than a warning.
    overlooked = [entry for entry in doc.entries("ir_gen") if not rules.is_native(entry.op, catalogue)]
    for number, entry in enumerate([*unknown_entries(doc, catalogue), *overlooked]):
        # A file that does not serve this version of PyTorch may well be right for those that it does serve.
        is_error = entry.section != "ir_gen" and doc.target.is_served
        severity: Literal["error", "warning"] = "error" if is_error else "warning"
        if " - " in entry.name and entry.item.end_line > entry.item.line:
            message = f"the next item is over-indented, so YAML joins it to this one: {quoted(entry.name)}"
            yield Problem("over-indented", severity, message, "line it up with the other items", None, entry.place)
            continue
        if entry.name in own:
            hint = f"it is the backend's own op, defined on line {own[entry.name].place.line}"
        elif entry.op in catalogue:
            hint = "PyTorch defines it in C++, and not in native_functions.yaml, so torchgen does not know it"
        else:
            hint = _suggestion(entry, catalogue) if number < _MAX_SUGGESTIONS else ""
        if doc.serves_other_versions(entry):
            hint = "; ".join(filter(None, (hint, "if it is an op of another PyTorch, give the entry that range")))
        hint = hint or "it may have been removed from PyTorch; `--fix` comments it out"
        yield Problem("unknown-op", severity, f"unknown op {quoted(entry.name)}", hint, entry.op, entry.place)


def _suggestion(entry: ListedOp, catalogue: Catalogue) -> str:
    return did_you_mean(map(short, nearest_ops(entry.name[:100], catalogue.native_names())))


def _split_groups(
    supported: dict[str, ListedOp], autograd: dict[str, ListedOp], catalogue: Catalogue
) -> Iterator[Problem]:
    for op, entry in autograd.items():
        members = (op, *rules.group_of(op, catalogue))
        other = next((supported[member] for member in members if member in supported), None)
        if other is None or not rules.is_native(op, catalogue):
            continue
        subject = "also" if other.op == op else f"{short(other.op)}, of the same group, is"
        message = f"{short(op)} is under `autograd`, but {subject} under `{other.section}` on line {other.place.line}"
        hint = "keep the functional, in-place and out= forms of an op in one of the two lists"
        yield Problem("split-group", "error", message, hint, op, entry.place)


def _composites(supported: dict[str, ListedOp], catalogue: Catalogue) -> Iterator[Problem]:
    for op, entry in supported.items():
        is_composite = rules.is_native(op, catalogue) and catalogue[op].is_composite_implicit
        has_gradient = any(is_true(entry.item.get(switch)) for switch in ("custom_autograd", "autograd"))
        has_gradient = has_gradient or any(key.startswith("Autograd") for key in entry.dispatch)
        if is_composite and entry.is_dense and not has_gradient:
            message = f"{short(op)} is CompositeImplicitAutograd: with a kernel of its own it loses its gradient"
            hint = "drop it and let it decompose, or list it under `autograd`"
            yield Problem("composite-op", "warning", message, hint, op, entry.place)


def _symint(doc: BackendYaml, listed: dict[str, ListedOp], catalogue: Catalogue) -> Iterator[Problem]:
    makes_code = bool(doc.supported)  # without such an op torchgen stops before it looks at signatures
    own = {entry.op for entry in doc.custom}
    for entry in (entry for entry in doc.symint if entry.op not in own):
        facts = catalogue.get(entry.op)
        if entry.op not in listed:
            message = f"{quoted(entry.name)} is under `symint`, but not under `supported` or `autograd`"
            hint = "list it there too, or drop it here" if facts else "ATen has no such op"
            yield Problem("symint-not-listed", "warning", message, hint, entry.op, entry.place)
        if facts and not rules.takes_symint(entry.op, catalogue):
            message = f"{short(entry.op)} is under `symint`, but takes no SymInt"
            is_refused = makes_code and entry.op in listed and entry.name == listed[entry.op].name
            severity: Literal["error", "warning"] = "error" if is_refused else "warning"
            yield Problem("symint-not-needed", severity, message, "drop it here", entry.op, entry.place)


def _wrappers(listed: dict[str, ListedOp], catalogue: Catalogue) -> Iterator[Problem]:
    for op, entry in listed.items():
        if absent := [member for member in rules.unwrappable(op, catalogue) if member not in listed]:
            message = f"{short(op)} is listed without {op_list(absent)}, which {REFUSED}: it cannot derive that op"
            yield Problem("no-wrapper", "warning", message, f"list {op_list(absent)} too", op, entry.place)


def _basic_ops(doc: BackendYaml, listed: dict[str, ListedOp]) -> Iterator[Problem]:
    keys = (section.key for section in doc.sections if section.role == "supported" and section.key)
    key = next(keys, None)
    place = doc.lines.place_of(key) if key else doc.lines.place(doc.root.line, doc.root.column)
    for kind, needed in (("memory", rules.MEMORY_OPS), ("view", rules.VIEW_OPS)):
        if absent := rules.lacking(needed, listed):
            message = f"a device needs {kind} ops that are not listed: {op_list(absent)}"
            hint = "the CPU fallback cannot serve them; list them, unless they are registered elsewhere"
            yield Problem(f"missing-{kind}-op", "warning", message, hint, place=place)


def _schemas(doc: BackendYaml, catalogue: Catalogue) -> Iterator[Problem]:
    for entry in doc.entries("supported", "autograd", "custom"):
        if not entry.schema:
            continue
        from opshell.core.schema import parse_schema

        try:
            schema = parse_schema(entry.schema, lenient=entry.op in catalogue)  # an older ATen has older types
        except SchemaError as error:
            place = entry.place
            if error.place and place.text.startswith(entry.schema, place.column - 1):
                place = place._replace(column=place.column + error.place.column - 1, width=error.place.width)
            message = f"the schema of {quoted(entry.name)} does not parse: {error.message}"
            yield Problem("bad-schema", "warning", message, error.hint, entry.op, place)
            continue
        facts = catalogue.get(entry.op)
        if facts and _signature(schema) != _signature(facts.schema):
            message = f"the schema of {short(entry.op)} is not PyTorch's"
            hint = f"PyTorch has {short(facts.schema_text)}"
            yield Problem("schema-mismatch", "warning", message, hint, entry.op, entry.place)


def _signature(schema: Schema) -> object:
    """What a kernel depends on: the types, but not the names or the defaults."""
    sides = (schema.arguments, schema.returns)
    return [[str(argument.type).replace("SymInt", "int") for argument in side] for side in sides]
