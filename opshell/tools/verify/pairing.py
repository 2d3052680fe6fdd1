"""Which kernel a hop runs, and what that kernel can be compared with."""

from __future__ import annotations

from typing import NamedTuple

from opshell.core.errors import Place
from opshell.core.keys import BACKENDS, has_memory
from opshell.core.op_names import FALLBACK, op_name
from opshell.core.precedence import ALIASES, EXPLICIT, IMPLICIT
from opshell.core.records import Site, Source
from opshell.core.schema import returns_view
from opshell.engines.protocol import Engine
from opshell.engines.references import Reference
from opshell.tools.verify import leeway
from opshell.tools.verify.references import ReferenceFinder, Skip, is_built_in

IS_THE_REFERENCE = "it ran the built-in kernel, which is the reference"
IS_RANDOM = "its results are random"
_FELL_BACK = "it fell back to the CPU, which is the reference"
_ONLY_COMPOSITE = "it has only a composite kernel, so only the ops that it calls count"
_PASSES_ON = Skip("")


class Pair(NamedTuple):
    """A kernel under test, and its reference."""

    op: str
    key: str
    kernel_name: str  # the toy kernel of aten::relu
    reference_name: str  # the CPU's
    place: Place | None  # of the kernel
    reference: Reference
    written: frozenset[str]  # the arguments that it may write to
    outs: tuple[str, ...]  # those of them that it does not read, in the order of its results
    is_aten: bool
    is_view: bool  # it makes a view, and reads no element
    reads_storage: bool  # it may look at memory outside its tensors
    random_switch: str  # an argument that turns the op's randomness off when it is 0 or False


def _may_compute(key: str) -> bool:
    """Whether a kernel at this key may compute a result. A device may do that at its autograd key too."""
    backend = key.removeprefix("Autograd")
    return backend != "Meta" and (key in ALIASES[EXPLICIT] or backend in BACKENDS)


def why_untested(engine: Engine, site: Site) -> Skip | None:
    """The reason is empty for a hop that only passes the call on, or splits it into other calls."""
    op, key, (source, served_from) = site.op, site.key, _serving(engine, site)
    backend = key.removeprefix("Autograd")
    is_aten, is_stock = op_name(op).namespace == "aten", is_built_in(source)
    if source is None or not _may_compute(key) or (key == "AutogradCPU" and not is_aten):
        return _PASSES_ON
    if is_aten and not is_stock and served_from == IMPLICIT:
        return Skip(_ONLY_COMPOSITE)
    if backend != key and (served_from != key or is_stock or _borrows(source)):
        return _PASSES_ON
    if source.origin == "derived" or (is_stock and served_from not in (key, "fallback")):
        return _PASSES_ON
    if op_name(op).namespace in ("profiler", "prim", "prims"):
        return _PASSES_ON
    if source.origin == "builtin" or (is_stock and (key.endswith("CPU") or key == "Undefined")):
        return Skip(IS_THE_REFERENCE)
    return Skip(_FELL_BACK) if _borrows(source) else None


def pair_for(engine: Engine, finder: ReferenceFinder, site: Site) -> Pair | Skip:
    """For a site that `why_untested` has nothing against."""
    op, key, (source, served_from) = site.op, site.key, _serving(engine, site)
    backend, is_aten = key.removeprefix("Autograd"), op_name(op).namespace == "aten"
    if source is None or not engine.overloads(op_name(op).packet):
        return _PASSES_ON
    schema = engine.schema(op)
    is_random = "nondeterministic_seeded" in engine.describe(op).tags
    is_random |= any("Generator" in str(argument.type) for argument in schema.arguments)
    switch = leeway.random_switch(schema) if is_random and is_aten else ""
    if is_random and not switch:
        return Skip(IS_RANDOM)
    if key == "Undefined":
        return _PASSES_ON
    if not has_memory(backend):
        return Skip(f"its kernel is at {key}, and only dense tensors are compared")
    if why := leeway.why_incomparable(schema, is_aten):
        return Skip(why)
    found = finder.find(op, key, source)
    if isinstance(found, Skip):
        # A composite that is the same everywhere has no reference, but the ops that it calls may have.
        is_composite = (served_from or "").startswith("Composite")
        return Skip(_ONLY_COMPOSITE) if is_composite else found
    device = engine.find_backend(backend)
    name = "CPU" if backend == "CPU" else device.name if device else backend
    kernel = f"the {name} kernel of {op}" if served_from == key else f"{op} on {name}"
    names = {argument.name for argument in schema.arguments}
    written = {argument.name for argument in schema.arguments if argument.is_write}
    is_view = is_aten and returns_view(schema) and not _is_implicit(engine, op)
    return Pair(
        op,
        key,
        f"the {name} fallback for {op}" if served_from == "fallback" else kernel,
        found.name,
        Place(source.file, source.line) if source.file else None,
        found.reference,
        frozenset(written | (names & leeway.UNDECLARED_WRITES if is_aten else set())),
        tuple(argument.name for argument in schema.arguments if is_aten and argument.is_out),
        is_aten,
        is_view,
        is_view or "storage_offset" in names,
        switch,
    )


def _serving(engine: Engine, site: Site) -> tuple[Source | None, str | None]:
    """The kernel's source, and where it is served from."""
    hands_over = site.source is not None and site.source.label == "hands over to the fallback"
    if hands_over and (code := engine.kernel_code(FALLBACK, site.key)):
        return code.record, "fallback"
    return site.source, site.served_from


def _borrows(source: Source) -> bool:
    """Whether it is opshell's own way to the CPU's kernel."""
    return source.origin == "stand-in" or source.label == "cpu fallback"


def _is_implicit(engine: Engine, op: str) -> bool:
    """Such an op, as `reshape`, may return a view or a copy."""
    facts = engine.catalogue.get(op)
    return facts is not None and facts.is_composite_implicit
