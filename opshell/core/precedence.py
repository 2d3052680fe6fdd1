"""Which registration serves a runtime key: the one place that holds PyTorch's order of precedence."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from opshell.core.keys import BACKENDS, RUNTIME_KEYS
from opshell.core.records import Registration, Table, TableEntry
from opshell.core.wording import short_name

IMPLICIT = "CompositeImplicitAutograd"
EXPLICIT = "CompositeExplicitAutograd"
NON_FUNCTIONAL = "CompositeExplicitAutogradNonFunctional"


def _family(prefix: str, without: Collection[str] = ()) -> frozenset[str]:
    return frozenset(prefix + backend for backend in BACKENDS if backend not in without)


_LONE_BACKENDS = frozenset({"FPGA", "Vulkan", "Metal", "CustomRNGKeyId", "MkldnnCPU"})
_OTHER_BACKENDS = _LONE_BACKENDS | _family("Quantized") | _family("Sparse") | _family("SparseCsr")
_BACKEND_KEYS = _OTHER_BACKENDS | _family("")
_NESTED_KEYS = _family("NestedTensor")
_AUTOGRAD_KEYS = _family("Autograd") | {"AutogradOther", "AutogradNestedTensor"}
_MUTABLE_BACKEND_KEYS = _LONE_BACKENDS.union(*(_family(p, ("XLA", "Lazy")) for p in ("", "Quantized", "SparseCsr")))

# The runtime keys that each alias key stands for, in the order in which the aliases win.
ALIASES: dict[str, frozenset[str]] = {
    NON_FUNCTIONAL: _MUTABLE_BACKEND_KEYS | {"Undefined"},
    EXPLICIT: _BACKEND_KEYS | {"Undefined"},
    "CompositeImplicitAutogradNestedTensor": _NESTED_KEYS | {"AutogradNestedTensor"},
    IMPLICIT: _BACKEND_KEYS | _NESTED_KEYS | _AUTOGRAD_KEYS | {"Undefined"},
    "Autograd": _AUTOGRAD_KEYS,
    "FuncTorchBatchedDecomposition": frozenset({"FuncTorchBatched"}),
}

# The backends under each autograd key. PyTorch's own list lacks HIP, VE and MTIA.
_UNDER_AUTOGRAD: dict[str, frozenset[str]] = {
    **{f"Autograd{backend}": frozenset({backend}) for backend in BACKENDS if backend not in ("HIP", "VE", "MTIA")},
    "AutogradOther": _OTHER_BACKENDS,
    "AutogradNestedTensor": _NESTED_KEYS,
}


class Keys(NamedTuple):
    """The keys of one version of PyTorch. The defaults are those of the version that the embedded engine follows."""

    runtime: tuple[str, ...] = RUNTIME_KEYS
    aliases: Mapping[str, frozenset[str]] = ALIASES


_BUNDLED = Keys()


def candidates(key: str, registered: Collection[str], has_fallback: bool, keys: Keys = _BUNDLED) -> Iterator[str]:
    """What could serve a runtime key, the winner first: keys among `registered`, "ambiguous" or "fallback"."""
    if key in registered:
        yield key
    for alias, covered in keys.aliases.items():
        if alias not in registered or key not in covered:
            continue
        if alias != IMPLICIT:
            yield alias
        elif key == "AutogradOther" and not _OTHER_BACKENDS.isdisjoint(registered):
            yield "ambiguous"
        elif not _has_backend_kernel(key, registered):
            yield alias
    if has_fallback:
        yield "fallback"


def _has_backend_kernel(key: str, registered: Collection[str]) -> bool:
    """An implicit composite does not serve an autograd key if it would hide a kernel of the backend below."""
    return EXPLICIT in registered or not _UNDER_AUTOGRAD.get(key, frozenset()).isdisjoint(registered)


def build_table(
    op: str,
    schema: str,
    registrations: Iterable[Registration],
    fallbacks: Iterable[Registration],
    keys: Keys = _BUNDLED,
) -> Table:
    """The computed table. Within a key, registrations and fallbacks come newest first."""
    by_key, fallbacks_by_key = _by_key(registrations), _by_key(fallbacks)
    entries = {}
    for key in keys.runtime:
        order = list(candidates(key, by_key, key in fallbacks_by_key, keys))
        stack = [
            registration
            for name in order
            for registration in (fallbacks_by_key[key] if name == "fallback" else by_key.get(name, ()))
        ]
        if not order or order[0] == "ambiguous":
            entries[key] = TableEntry(key, order[0] if order else None, shadowed=tuple(stack))
        else:
            entries[key] = TableEntry(key, order[0], stack[0].fallthrough, stack[0].source, tuple(stack[1:]))
    return Table(op, schema, entries)


def _by_key(registrations: Iterable[Registration]) -> dict[str, list[Registration]]:
    grouped: dict[str, list[Registration]] = {}
    for registration in registrations:
        grouped.setdefault(registration.key, []).append(registration)
    return grouped


def fix_line(op: str, key: str) -> str:
    """The command that gives an op the kernel that it lacks."""
    return f"impl {short_name(op)} {EXPLICIT if key == 'Undefined' else key} CALLABLE"
