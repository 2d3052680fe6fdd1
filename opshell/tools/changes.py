"""What an upgrade of PyTorch changes in ATen: for all ops, or for those that a backend yaml lists."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from opshell.core.errors import UnsupportedError
from opshell.core.precedence import EXPLICIT, IMPLICIT, NON_FUNCTIONAL
from opshell.tools.backend_yaml.listing import claims_in
from opshell.tools.backend_yaml.understanding import require_understood
from opshell.tools.coverage.report import BackendOps
from opshell.tools.stubs.plan import Kernel

if TYPE_CHECKING:
    from opshell.core.catalogue import Catalogue, OpFacts
    from opshell.tools.backend_yaml.model import BackendYaml


class SignatureChange(NamedTuple):
    op: str
    old: str  # the schemas, which are equal if only the C++ differs
    new: str
    old_cpp: str | None  # None if the op has a type whose C++ spelling opshell does not know
    new_cpp: str | None


class CompositeChange(NamedTuple):
    op: str
    old: str | None  # the composite key that has a kernel, if any has
    new: str | None


class Changes(NamedTuple):
    old: str  # where each version's ops were taken from
    new: str
    yaml: str | None
    added: list[str]  # of all ATen, with or without a yaml
    removed: list[str]
    changed: list[SignatureChange]
    composite: list[CompositeChange]
    needed: list[str]  # the ops that lost their composite kernel, and that no listed kernel serves
    unknown: list[str]  # the ops that the yaml lists, and that neither version has


def changes(old: Catalogue, new: Catalogue, doc: BackendYaml | None = None) -> Changes:
    before, after = set(old.native_names()), set(new.native_names())
    mine = symint = before | after
    backend = BackendOps("", new, mine)
    if doc is not None:
        require_understood(doc, old, new)
        mine = {claim.op for claim, entry in claims_in(doc) if entry.is_aten}
        symint = {entry.op for entry in doc.symint}
        backend = BackendOps.of_yaml(doc, new)
    kept = sorted(before & after)
    signatures = (_signature_change(old[op], new[op], symint=op in symint) for op in kept if op in mine)
    kinds = (CompositeChange(op, _composite_key(old[op]), _composite_key(new[op])) for op in kept)
    composite = [change for change in kinds if change.old != change.new]
    return Changes(
        old.origin,
        new.origin,
        doc.path if doc else None,
        added=sorted(after - before),
        removed=sorted((before - after) & mine),
        changed=[change for change in signatures if change is not None],
        composite=[change for change in composite if change.op in mine],
        needed=[change.op for change in composite if change.new is None and not backend.serves(change.op)],
        unknown=sorted(mine - before - after),
    )


def _signature_change(old: OpFacts, new: OpFacts, *, symint: bool) -> SignatureChange | None:
    if (old.schema_text, old.flags) == (new.schema_text, new.flags):
        return None
    change = SignatureChange(old.name, old.schema_text, new.schema_text, _cpp(old, symint), _cpp(new, symint))
    return change if change.old != change.new or change.old_cpp != change.new_cpp else None


def _cpp(op: OpFacts, symint: bool) -> str | None:
    """The kernel as a backend declares it."""
    try:
        return Kernel(op, symint and op.has_symint).signature()
    except UnsupportedError:
        return None


def _composite_key(op: OpFacts) -> str | None:
    """A structured op's composite kernel only calls its out= form, so it serves no backend by itself."""
    keys = (IMPLICIT, EXPLICIT) if op.structured else (IMPLICIT, EXPLICIT, NON_FUNCTIONAL)
    return next((key for key in keys if key in op.keys), None)
