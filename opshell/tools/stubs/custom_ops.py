"""The ops outside ATen that a yaml defines, as facts from which C++ can be written."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from opshell.core.catalogue import OpFacts
from opshell.core.errors import OpshellError
from opshell.core.op_names import op_name
from opshell.core.schema import parse_schema
from opshell.tools.backend_yaml.listing import claims_in
from opshell.tools.backend_yaml.model import BackendYaml, ListedOp
from opshell.tools.stubs.signatures import has_cpp_signature, is_cpp_name


class CustomOp(NamedTuple):
    facts: OpFacts
    kernels: dict[bool, str]  # the names in C++, by whether the kernel is for the autograd key


def read_custom_ops(docs: Iterable[BackendYaml], taken: Collection[str]) -> tuple[list[CustomOp], list[str]]:
    """The ops, and warnings. Their kernels get no name that is `taken`."""
    ops: dict[str, CustomOp] = {}
    names, unusable, unspellable = set(taken), [], []
    for entry, at_autograd_key in (pair for doc in docs for pair in _kernels_in(doc)):
        if entry.op not in ops:
            try:
                ops[entry.op] = CustomOp(_facts(entry), {})
            except OpshellError as error:
                unusable.append(f"{entry.op} ({error.message})")
                continue
        op = ops[entry.op]
        if at_autograd_key is None or at_autograd_key in op.kernels:
            continue
        if not has_cpp_signature(op.facts.schema):
            unspellable.append(entry.op)
            continue
        op.kernels[at_autograd_key] = kernel_name(entry.op, at_autograd_key, names, _wish(entry, at_autograd_key))
        names.add(op.kernels[at_autograd_key])
    warnings = [
        f"{text}: {', '.join(dict.fromkeys(found))}"
        for text, found in (
            ("these custom ops have no valid schema, and are left out", unusable),
            ("these custom ops are defined, but get no C++ stub, as opshell cannot spell their types", unspellable),
        )
        if found
    ]
    return sorted(ops.values(), key=lambda op: op.facts.name), warnings


def kernel_name(op: str, at_autograd_key: bool, taken: Collection[str], wish: str = "") -> str:
    """A C++ name for a kernel: the op's own if that is free, and otherwise one with the namespace in front."""
    name = op_name(op)
    own = name.unqualified.replace(".", "_") + "_autograd" * at_autograd_key
    chosen = next((each for each in (wish, own) if is_cpp_name(each) and each not in taken), f"{name.namespace}_{own}")
    while chosen in taken:
        chosen += "_"
    return chosen


def kernel_names(entry: ListedOp) -> dict[str, str]:
    """What an entry's `dispatch:` says, key by key."""
    dispatch = entry.item.get("dispatch")
    pairs = dispatch.pairs() if dispatch and dispatch.kind == "map" else ()
    return {key.strip(): kernel.text for keys, kernel in pairs for key in keys.text.split(",")}


def _kernels_in(doc: BackendYaml) -> Iterator[tuple[ListedOp, bool | None]]:
    """Each kernel, and whether it is for the autograd key. None stands for an op that is only to be defined."""
    for claim, entry in claims_in(doc):
        if not entry.is_aten:
            is_composite = entry.dispatch == ("CompositeImplicitAutograd",)
            yield entry, None if is_composite else claim.autograd or entry.section.endswith("_autograd")


def _wish(entry: ListedOp, at_autograd_key: bool) -> str:
    names = kernel_names(entry)
    return next((names[key] for key in entry.dispatch if key.startswith("Autograd") == at_autograd_key), "")


def _facts(entry: ListedOp) -> OpFacts:
    if not entry.schema:
        raise OpshellError("only its name is listed")
    if not is_cpp_name(op_name(entry.op).namespace):
        raise OpshellError("its namespace is no C++ name")
    schema = parse_schema(entry.full_schema)
    tags = entry.item.get("tags")
    words = [tag.text for tag in tags.children or (tags,)] if tags else []
    words = [word for word in words if re.fullmatch(r"[a-z]\w*", word, re.ASCII)]
    return OpFacts(entry.op, str(schema), "functional", tags=tuple(words), flags=("not_native",))
