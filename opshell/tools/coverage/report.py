"""What a backend covers: the ops that it has, those that decompose, and those that it lacks."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from opshell.core.catalogue.facts import OVERRIDEABLE
from opshell.core.precedence import EXPLICIT, IMPLICIT, NON_FUNCTIONAL

if TYPE_CHECKING:
    from opshell.core.catalogue import Catalogue
    from opshell.core.records import Hop

_COMPOSITES = frozenset((IMPLICIT, EXPLICIT, NON_FUNCTIONAL))
_WRITTEN_FOR_THE_BACKEND = ("user", "plugin", "derived")


class Usage(NamedTuple):
    calls: int = 0
    total_ns: int = 0


class CoverageReport(NamedTuple):
    """Against a call or a program, the ops stand in order of calls and then time. Against ATen, all counts are 0."""

    backend: str
    subject: str  # the call or the program; empty for ATen
    native: Mapping[str, Usage]
    composite: Mapping[str, Usage]
    missing: Mapping[str, Usage]
    builtin: Mapping[str, Usage]  # not in a yaml, but served by opshell's device: creating, filling, copying, viewing
    core: frozenset[str]  # the ops of core ATen
    to_write: tuple[str, ...]  # the missing ops under their yaml names, the most needed first; then the built-in ones
    notes: tuple[str, ...] = ()


class BackendOps(NamedTuple):
    """The ops that a backend has kernels for, at its key and at its autograd key."""

    name: str
    catalogue: Catalogue
    supported: Collection[str]
    autograd: Collection[str] = ()

    def provider(self, op: str) -> str | None:
        """The op whose kernel at the backend's key serves this one: itself, or another of its group."""
        if op in self.supported:
            return op
        facts = self.catalogue.get(op)
        if facts is None or facts.group is None or facts.kind == "mutable":
            return None
        if facts.group.functional in self.supported:
            return facts.group.functional
        return facts.group.out if facts.structured and facts.group.out in self.supported else None

    def yaml_name(self, op: str) -> str:
        facts = self.catalogue.get(op)
        return op if facts is None or facts.group is None or facts.kind == "mutable" else facts.group.functional

    def needs_kernel(self, op: str) -> bool:
        """Whether an op's composite kernel only looks like one. A structured op's just calls its out= form."""
        facts = self.catalogue.get(op)
        if facts is None or facts.is_composite_implicit:
            return False
        return op in OVERRIDEABLE or (facts.structured and NON_FUNCTIONAL in facts.keys)


def against_aten(ops: BackendOps, notes: Iterable[str] = ()) -> CoverageReport:
    """Sort every ATen op. One that decomposes may still lead to a missing one; only running it tells."""
    native, composite, missing = {}, {}, {}
    for op in sorted(ops.catalogue.native_names()):
        if ops.provider(op) or op in ops.autograd:
            native[op] = Usage()
        elif _has_no_kernel(op, ops) or _leans_on_missing_sibling(op, ops):
            missing[op] = Usage()
        else:
            composite[op] = Usage()
    core = frozenset(ops.catalogue.with_tag("core"))
    names = sorted({ops.yaml_name(op) for op in missing}, key=lambda op: (op not in core, op))
    return CoverageReport(ops.name, "", native, composite, missing, {}, core, tuple(names), tuple(notes))


def _has_no_kernel(op: str, ops: BackendOps) -> bool:
    return _COMPOSITES.isdisjoint(ops.catalogue[op].keys) or ops.needs_kernel(op)


def _leans_on_missing_sibling(op: str, ops: BackendOps) -> bool:
    """Within a group, an explicit composite such as `abs` just calls the form that backends write, `abs.out`."""
    facts = ops.catalogue[op]
    if facts.group is None or facts.is_composite_implicit:
        return False
    return any(
        _has_no_kernel(sibling, ops) and not ops.provider(sibling) and sibling not in ops.autograd
        for sibling in facts.group.members
    )


class Tally:
    """Sorts the hops that a device took, with a fallback serving whatever it lacks."""

    def __init__(self, ops: BackendOps, key: str, autograd_key: str, *, has_builtins: bool) -> None:
        self._ops = ops
        self._key, self._autograd_key = key, autograd_key
        self._native: dict[str, Usage] = {}
        self._composite: dict[str, Usage] = {}
        self._missing: dict[str, Usage] = {}
        self._builtin = self._native if has_builtins else {}

    def add(self, hops: Iterable[Hop], times: int = 1, seen_as: Callable[[Hop], Hop] | None = None) -> None:
        pending = [(hop, "") for hop in hops]
        while pending:
            hop, within = pending.pop()
            hop = seen_as(hop) if seen_as else hop
            inner = self._sort(hop, times, within) if hop.site.key in (self._key, self._autograd_key) else within
            if inner is not None:
                pending.extend((child, inner) for child in hop.children)

    def _sort(self, hop: Hop, times: int, within: str) -> str | None:
        """Count a hop. `within` is the counted op whose kernel made it; gives its children's, or None to skip them."""
        op, key, _, served_from, source, _ = hop.site
        is_composite = served_from in _COMPOSITES
        origin = source.origin if source and served_from != "fallback" else None
        if key == self._autograd_key and op in self._ops.autograd:
            provider: str | None = op
        elif key == self._autograd_key and not is_composite:
            return within
        else:
            provider = self._ops.provider(op)

        if provider is not None:
            if provider != within:
                _count(self._native, provider, hop, times)
            return provider if origin in _WRITTEN_FOR_THE_BACKEND else None
        if served_from in (None, "fallback", "ambiguous") or self._lacks_real_kernel(hop):
            name = self._ops.yaml_name(op)
            if name != within:
                _count(self._missing, name, hop, times)
            # On the way to its out= form, a structured op may call others: indexing with a mask calls `nonzero`.
            return name if is_composite else None
        if not within:
            _count(self._composite if is_composite else self._builtin, op, hop, times)
        return within if is_composite else None

    def _lacks_real_kernel(self, hop: Hop) -> bool:
        op, _, _, served_from, source, _ = hop.site
        origin = source.origin if source else "pytorch"
        if served_from in _COMPOSITES:
            return origin not in _WRITTEN_FOR_THE_BACKEND and self._ops.needs_kernel(op)
        return origin == "builtin" and op in OVERRIDEABLE  # opshell's device hands these to its fallback

    def report(self, subject: str, notes: Iterable[str] = ()) -> CoverageReport:
        # `abs` is no decomposition for calling `abs.out`.
        reached = {self._ops.yaml_name(op) for op in (*self._native, *self._missing)}
        composite = {op: usage for op, usage in self._composite.items() if self._ops.yaml_name(op) not in reached}
        builtin = {} if self._builtin is self._native else self._builtin
        native, composite, missing, builtin = map(_ranked, (self._native, composite, self._missing, builtin))
        core = frozenset(self._ops.catalogue.with_tag("core"))
        to_write = (*missing, *builtin)
        return CoverageReport(
            self._ops.name, subject, native, composite, missing, builtin, core, to_write, tuple(notes)
        )


def _count(usages: dict[str, Usage], op: str, hop: Hop, times: int) -> None:
    calls, total_ns = usages.get(op, Usage())
    usages[op] = Usage(calls + times, total_ns + hop.total_ns * times)


def _ranked(usages: dict[str, Usage]) -> dict[str, Usage]:
    return dict(sorted(usages.items(), key=lambda item: item[1], reverse=True))
