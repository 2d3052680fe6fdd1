"""The ops of any PyTorch version's `native_functions.yaml`, with the ops and kernels that its build adds."""

from __future__ import annotations

from collections.abc import Iterator

from opshell.core.catalogue import forms
from opshell.core.catalogue.entries import FunctionEntry, read_entries
from opshell.core.catalogue.facts import NAMESPACE, Group, OpFacts
from opshell.core.catalogue.table import bundled
from opshell.core.errors import SchemaError, UsageError
from opshell.core.schema import Schema, parse_schema, returns_view

_RENAMED_KEYS = {"Math": "CompositeImplicitAutograd", "DefaultBackend": "CompositeExplicitAutograd"}
_STRUCTURED_KEYS = {"CPU", "CUDA", "MPS", "XPU", "MTIA"}
_INHERITED_TAGS = {"nondeterministic_seeded", "view_copy"}


def derive_ops(path: str) -> list[OpFacts]:
    declared: dict[str, OpFacts] = {}
    generated: dict[str, OpFacts] = {}
    for entry in read_entries(path):
        op = _declared_op(entry)
        if not op.name.startswith(NAMESPACE):
            continue
        if declared.setdefault(op.name, op) is not op:
            raise UsageError(f"cannot read {path}: it declares {op.name} twice", place=entry.place)
        generated |= {made.name: made for made in _generated_ops(op, entry)}
    ops = [*declared.values(), *(op for name, op in generated.items() if name not in declared)]
    # The order in which a call tries overloads is not the file's, so follow the bundled version as far as it goes.
    ranks = {name: rank for rank, name in enumerate(bundled())}
    ops = sorted(_with_relatives(ops), key=lambda op: ranks.get(op.name, len(ranks)))
    return list(map(_with_runtime_keys, ops))


def _read_schema(text: str, entry: FunctionEntry) -> Schema:
    text = text.strip()
    try:
        return parse_schema(text if "::" in text.partition("(")[0] else NAMESPACE + text, lenient=True)
    except SchemaError as error:
        message = f"cannot read a schema of {entry.place.file}: {error.message}"
        raise UsageError(message, hint=error.hint, place=entry.place) from None


def _declared_op(entry: FunctionEntry) -> OpFacts:
    schema = _read_schema(entry.text("func"), entry)
    structured = entry.flag("structured") or "structured_delegate" in entry.fields
    keys = {_RENAMED_KEYS.get(key, key) for key in entry.words("dispatch")}
    if "ufunc_inner_loop" in entry.fields:
        keys |= {"CPU", "CUDA"}
    if "dispatch" not in entry.fields and not structured:
        keys.add("CompositeImplicitAutograd")
    flags = {
        "structured": structured,
        "method": "method" in entry.words("variants"),
        "const_ref": entry.flag("use_const_ref_for_mutable_tensors"),
        "no_guard": not entry.flag("device_guard", default=True),
        "no_check": entry.text("device_check") == "NoCheck",
        "manual": entry.flag("manual_kernel_registration"),
    }
    return _op(schema, keys, set(entry.words("tags")), {flag for flag, is_set in flags.items() if is_set})


def _generated_ops(op: OpFacts, entry: FunctionEntry) -> Iterator[OpFacts]:
    if op.is_composite_implicit and "core" not in op.tags:
        return  # PyTorch's build ignores `autogen` on these
    tags = _INHERITED_TAGS.intersection(op.tags) | {"generated"}
    flags = {"const_ref"}.intersection(op.flags) | {"no_guard", "no_check"}
    for word in entry.words("autogen"):
        name = _read_schema(f"{word}() -> ()", entry).full_name
        is_out = name.endswith((".out", "_out"))
        if is_out and not op.schema.arguments and op.kind == "inplace":
            raise UsageError(f"cannot derive {name}: {op.name} has no argument to write to", place=entry.place)
        derive = forms.out_form if is_out else forms.functional_form
        yield _op(derive(op.schema, name), {"CompositeExplicitAutograd"}, tags, flags)


def _op(schema: Schema, keys: set[str], tags: set[str], flags: set[str]) -> OpFacts:
    kind = forms.kind_of(schema)
    tags = tags | {"pt2_compliant_tag"} | ({kind} & {"inplace", "out"})
    if _is_view(schema, tags):
        flags = flags | {"view"}
    return OpFacts(schema.full_name, str(schema), kind, tuple(keys), tags=tuple(tags), flags=tuple(flags))


def _is_view(schema: Schema, tags: set[str]) -> bool:
    if "inplace_view" in tags and schema.name not in ("aten::resize_", "aten::resize_as_"):
        return True
    aliases = (each.alias_info for each in schema.arguments if each.alias_info)
    return returns_view(schema) or any("*" in alias.after_set for alias in aliases)


def _with_relatives(ops: list[OpFacts]) -> Iterator[OpFacts]:
    families: dict[tuple[str, str], list[OpFacts]] = {}
    for op in ops:
        families.setdefault((forms.base_name(op.schema), forms.shared_signature(op.schema)), []).append(op)
    for (base, signature), family in families.items():
        copy_base = base.replace("_inverse", "_scatter") if base.endswith("_inverse") else f"{base}_copy"
        copies = [op.name for op in families.get((copy_base, signature), ()) if op.kind == "functional"]
        for op in _grouped(family):
            yield op._replace(view_copy=copies[0]) if copies and op.is_view and op.kind != "inplace" else op


def _grouped(family: list[OpFacts]) -> Iterator[OpFacts]:
    by_kind = {op.kind: op for op in family}
    names = {kind: op.name for kind, op in by_kind.items()}
    group = None
    if "functional" in names and "out" in names:
        group = Group(names["functional"], names.get("inplace"), names["out"], names.get("mutable"))
    for op in family:
        keys = set(op.keys)
        if group and op.structured:
            keys |= _STRUCTURED_KEYS.intersection(by_kind["out"].keys) | {"Meta"}
            if op.kind != "out":
                keys.add("CompositeExplicitAutogradNonFunctional")
        functional = None if op.kind == "functional" else names.get("functional")
        yield op._replace(keys=tuple(keys), group=group if op is by_kind[op.kind] else None, functional=functional)


def _with_runtime_keys(op: OpFacts) -> OpFacts:
    """The file is silent on these. Take the bundled version's if it has the op in the same form, else the usual."""
    known = bundled().get(op.name)
    if known and known.is_composite_implicit == op.is_composite_implicit:
        keys, fallthroughs = known.runtime_keys, known.fallthrough_keys
    else:
        usual = {
            "Autograd": not op.is_composite_implicit,
            "ADInplaceOrView": not op.is_composite_implicit and (op.is_view or op.kind != "functional"),
            "BackendSelect": bool(forms.tensor_options(op.schema)),
        }
        keys, fallthroughs = tuple(key for key, has_kernel in usual.items() if has_kernel), ()
    return op._replace(
        runtime_keys=tuple(key for key in keys if key not in op.keys),
        fallthrough_keys=tuple(key for key in fallthroughs if key not in op.keys),
    )
