"""The ops outside ATen that a yaml defines, and the C++ names of their kernels."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from opshell.core.catalogue import Catalogue, OpFacts
from opshell.core.errors import OpshellError
from opshell.core.op_names import op_name
from opshell.core.schema import parse_schema
from opshell.tools.backend_yaml.listing import Claim, claims_in
from opshell.tools.backend_yaml.model import BackendYaml, ListedOp
from opshell.tools.stubs.signatures import CPP_KEYWORDS, has_cpp_signature, is_cpp_name


class CustomOp(NamedTuple):
    facts: OpFacts
    kernels: dict[bool, str]  # the names in C++, by whether the kernel is for the autograd key


def read_custom_ops(
    docs: Iterable[BackendYaml], catalogue: Catalogue, taken: Collection[str]
) -> tuple[list[CustomOp], list[str]]:
    """The ops, and warnings. Their kernels get no name that is `taken`."""
    ops: dict[str, CustomOp] = {}
    wishes: dict[Claim, str] = {}
    unusable, unspellable = [], []
    for entry, at_autograd_key in (pair for doc in docs for pair in _kernels_in(doc)):
        if entry.op not in ops:
            try:
                ops[entry.op] = CustomOp(_facts(entry), {})
            except OpshellError as error:
                unusable.append(f"{entry.op} ({error.message})")
                continue
        if at_autograd_key is None:
            continue
        if has_cpp_signature(ops[entry.op].facts.schema):
            wishes.setdefault(Claim(entry.op, at_autograd_key), listed_kernel_name(entry, at_autograd_key))
        else:
            unspellable.append(entry.op)
    names = choose_kernel_names(wishes, catalogue, taken)
    for claim, name in names.items():
        ops[claim.op].kernels[claim.autograd] = name
    renamed = [f"{claim.op} ({names[claim]})" for claim, wish in wishes.items() if wish not in ("", names[claim])]
    warnings = [
        f"{text}: {', '.join(dict.fromkeys(found))}"
        for text, found in (
            ("these custom ops have no valid schema, and are left out", unusable),
            ("these custom ops are defined, but get no C++ stub, as opshell cannot spell their types", unspellable),
            ("these kernels are renamed, as their name in the yaml is taken or is no C++ name", renamed),
        )
        if found
    ]
    return sorted(ops.values(), key=lambda op: op.facts.name), warnings


def choose_kernel_names(
    wishes: Mapping[Claim, str], catalogue: Catalogue, taken: Collection[str] = ()
) -> dict[Claim, str]:
    """A C++ name for each kernel: the one in `wishes` if it is free, or else the op's, with its namespace if need be.

    A name that two ops could have goes to neither, and one that an ATen op could have goes to no custom op. Otherwise a
    new op in the yaml could take the name of a kernel that is written already, and would run that kernel.
    """
    names, used = {}, set(taken)
    for claim, wish in wishes.items():
        if is_cpp_name(wish) and wish not in used:
            names[claim] = wish
            used.add(wish)
    claimants = Counter(claim.kernel_name for claim in wishes)
    for claim in (claim for claim in wishes if claim not in names):
        name = claim.kernel_name
        is_atens = catalogue.overloads("aten::" + name.removesuffix("_symint").removesuffix("_out"))
        if claimants[name] > 1 or is_atens or name in used or name in CPP_KEYWORDS:
            name = f"{op_name(claim.op).namespace}_{name}"
        while name in used or name in CPP_KEYWORDS:
            name += "_"
        names[claim] = name
        used.add(name)
    return names


def listed_kernel_name(entry: ListedOp, at_autograd_key: bool) -> str:
    """The name that the entry's `dispatch:` gives the backend's kernel, if it gives one."""
    return next((entry.kernels[key] for key in entry.dispatch if key.startswith("Autograd") == at_autograd_key), "")


def _kernels_in(doc: BackendYaml) -> Iterator[tuple[ListedOp, bool | None]]:
    """Each kernel, and whether it is for the autograd key. None stands for an op that is only to be defined."""
    for claim, entry in claims_in(doc):
        if not entry.is_aten:
            is_composite = entry.dispatch == ("CompositeImplicitAutograd",)
            yield entry, None if is_composite else claim.autograd or entry.section.endswith("_autograd")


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
