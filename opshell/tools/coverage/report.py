"""What a backend covers: the ops that it has, those that decompose, and those that it lacks."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from opshell.core.catalogue.facts import OVERRIDEABLE
from opshell.core.errors import OpshellError
from opshell.core.precedence import EXPLICIT, IMPLICIT, NON_FUNCTIONAL
from opshell.tools.backend_yaml.listing import claims_in, custom_ops_beside
from opshell.tools.backend_yaml.torchgen_rules import group_of

if TYPE_CHECKING:
    from opshell.core.catalogue import Catalogue
    from opshell.tools.backend_yaml.model import BackendYaml

COMPOSITES = frozenset((IMPLICIT, EXPLICIT, NON_FUNCTIONAL))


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
    # With --shapes, for each native and missing op, how often it gets each kind of tensor arguments.
    shapes: Mapping[str, Mapping[tuple[str, ...], int]] | None = None
    # Of several recorded programs, the native and missing ops that each one needs, with its calls.
    programs: Mapping[str, Mapping[str, int]] | None = None


class BackendOps(NamedTuple):
    """The ops that a backend has kernels for, at its key and at its autograd key."""

    name: str
    catalogue: Catalogue
    supported: Collection[str]
    autograd: Collection[str] = ()
    derives_forms: bool = True  # whether a functional op's kernel serves the in-place and out= forms too

    @classmethod
    def of_yaml(cls, doc: BackendYaml, catalogue: Catalogue) -> BackendOps:
        """What the stubs of this file would register."""
        listed = list(claims_in(doc))
        with suppress(OpshellError):  # the ops of a damaged file show as missing
            if beside := custom_ops_beside(doc):
                listed += [(claim, entry) for claim, entry in claims_in(beside) if not entry.is_aten]
        claims = {claim for claim, entry in listed if entry.is_aten or entry.dispatch != (IMPLICIT,)}
        supported = {claim.op for claim in claims if not claim.autograd}
        autograd = {claim.op for claim in claims if claim.autograd}
        if not doc.use_out_as_primary:
            groups = [group_of(op, catalogue) for op in autograd]
            autograd |= {op for group in groups if group[0] in autograd for op in group} - supported
        return cls(doc.backend or doc.device or doc.path, catalogue, supported, autograd, not doc.use_out_as_primary)

    def provider(self, op: str) -> str | None:
        """The op whose kernel at the backend's key serves this one: itself, or another of its group."""
        if op in self.supported:
            return op
        facts = self.catalogue.get(op)
        if facts is None or facts.group is None or facts.kind == "mutable":
            return None
        if self.derives_forms and facts.group.functional in self.supported:
            return facts.group.functional
        return facts.group.out if facts.structured and facts.group.out in self.supported else None

    def serves(self, op: str) -> bool:
        return self.provider(op) is not None or op in self.autograd

    def yaml_name(self, op: str) -> str:
        """The op to list, so that this one is served."""
        facts = self.catalogue.get(op)
        if facts is None or facts.group is None or facts.kind == "mutable":
            return op
        if self.derives_forms:
            return facts.group.functional
        return facts.group.out if facts.structured else op

    def needs_kernel(self, op: str) -> bool:
        """Whether the op's composite kernel is no decomposition: it only raises, or only calls the out= form."""
        facts = self.catalogue.get(op)
        if facts is None or facts.is_composite_implicit:
            return False
        return op in OVERRIDEABLE or (facts.structured and NON_FUNCTIONAL in facts.keys)


def against_aten(ops: BackendOps, notes: Iterable[str] = ()) -> CoverageReport:
    """Sort every ATen op. One that decomposes may still lead to a missing one; only running it tells."""
    native, composite, missing = {}, {}, {}
    for op in sorted(ops.catalogue.native_names()):
        if ops.serves(op):
            native[op] = Usage()
        elif _has_no_kernel(op, ops) or _calls_missing_form(op, ops):
            missing[op] = Usage()
        else:
            composite[op] = Usage()
    core = frozenset(ops.catalogue.with_tag("core"))
    names = sorted({ops.yaml_name(op) for op in missing}, key=lambda op: (op not in core, op))
    return CoverageReport(ops.name, "", native, composite, missing, {}, core, tuple(names), tuple(notes))


def _has_no_kernel(op: str, ops: BackendOps) -> bool:
    return COMPOSITES.isdisjoint(ops.catalogue[op].keys) or ops.needs_kernel(op)


def _calls_missing_form(op: str, ops: BackendOps) -> bool:
    """Within a group, an explicit composite such as `abs` just calls the form that backends write, `abs.out`."""
    facts = ops.catalogue[op]
    if facts.group is None or facts.is_composite_implicit:
        return False
    return any(_has_no_kernel(sibling, ops) and not ops.serves(sibling) for sibling in facts.group.members)
