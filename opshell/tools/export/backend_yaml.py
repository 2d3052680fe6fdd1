"""What `export FILE.yaml` writes for a backend."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from opshell.core.errors import SchemaError
from opshell.core.files import TextFile
from opshell.core.op_names import FALLBACK, op_name
from opshell.core.precedence import IMPLICIT
from opshell.core.records import Registration
from opshell.core.schema import parse_schema
from opshell.tools.backend_yaml import listing
from opshell.tools.backend_yaml import torchgen_rules as rules
from opshell.tools.backend_yaml.lint import refusals
from opshell.tools.backend_yaml.listing import Claim
from opshell.tools.backend_yaml.model import BackendYaml, ListedOp
from opshell.tools.backend_yaml.reader import parse_backend_yaml
from opshell.tools.backend_yaml.wording import op_list
from opshell.tools.stubs.custom_ops import choose_kernel_names, listed_kernel_name
from opshell.tools.stubs.output import Caution
from opshell.tools.stubs.project import SUPPORT_FILE

if TYPE_CHECKING:
    from opshell.core.catalogue import Catalogue
    from opshell.core.kernel_source import AttachedKernel
    from opshell.engines.protocol import Backend, Engine


class LoadedYaml(NamedTuple):
    """A file that the session loaded. The export changes it as little as it can."""

    doc: BackendYaml
    claims: Collection[Claim]  # those whose kernels have not been removed since
    served: Collection[Claim]  # those that had a kernel after loading


class Subject(NamedTuple):
    """The backend to export."""

    backend: Backend
    catalogue: Catalogue  # of the PyTorch that the yaml is for
    main: LoadedYaml | None = None
    custom: LoadedYaml | None = None


class YamlExport(NamedTuple):
    main: TextFile
    custom: TextFile | None  # None when the backend has no ops of other namespaces
    ops: frozenset[str]  # the ATen ops that `main` lists
    warnings: list[Caution]


def kernels_with_schemas(engine: Engine) -> list[AttachedKernel]:
    """A Library may register a kernel before its op is defined, and never define it."""
    return [found for found in engine.own_kernels() if _has_schema(engine, found.op)]


def without_schemas(engine: Engine) -> list[Caution]:
    ops = sorted({found.op for found in engine.own_kernels() if not _has_schema(engine, found.op)})
    return [Caution(f"the kernels of ops that nothing has defined are left out: {op_list(ops, 5)}")] if ops else []


def _has_schema(engine: Engine, op: str) -> bool:
    return op == FALLBACK or op in engine.overloads(op_name(op).packet)


def given_claims(engine: Engine, backend: Backend) -> set[Claim]:
    """The kernels that the user, a plugin or a C++ library gave the backend."""
    own = [found.registration for found in kernels_with_schemas(engine) if found.source.is_authored]
    return {
        Claim(found.op, found.key == backend.autograd_key)
        for found in (*own, *_library_kernels(engine, backend))
        if found.key in (backend.key, backend.autograd_key) and found.op and not found.fallthrough
        if not op_name(found.op).is_prototype
    }


def _library_kernels(engine: Engine, backend: Backend) -> Iterator[Registration]:
    """Nothing, unless a library has made the device. Only then is it worth looking at every op."""

    def of_library(op: str) -> list[Registration]:
        return [found for found in engine.describe(op).registrations if found.source.origin == "extension"]

    if any(found.key == backend.key for found in of_library("aten::empty.memory_format")):
        for op in engine.op_names():
            # What a project registers in its support file follows from its yaml, and is no kernel to list.
            yield from (found for found in of_library(op) if not found.source.file.endswith(SUPPORT_FILE))


def export_yaml(engine: Engine, subject: Subject, *, with_all_custom_ops: bool = False) -> YamlExport:
    """`with_all_custom_ops` also lists the session's ops that have no kernel for this backend."""
    backend, catalogue = subject.backend, subject.catalogue
    given = given_claims(engine, backend)
    native = {claim for claim in given if rules.is_native(claim.op, catalogue)}
    original = subject.main.doc if subject.main else None
    listed = subject.main.claims if subject.main else ()

    placement = listing.place(
        {claim for claim in listed if claim.op.startswith("aten::")},
        native,
        catalogue,
        wrappers=original is None or (not original.use_out_as_primary and original.root.get("supported") is not None),
    )
    if original:
        doc = listing.with_claims(original, placement.claims, backend.key)
    else:
        text = listing.new_backend_text(backend.name, backend.key, placement.claims)
        doc = parse_backend_yaml(TextFile(text), "", catalogue)

    # A vendor's file defines ops of its own, and those stay there.
    in_main = {claim.op for claim in listed}
    foreign = {claim for claim in given - native if claim.op not in in_main}
    unknown = sorted({claim.op for claim in foreign if op_name(claim.op).namespace == "aten"})
    custom = {claim for claim in foreign if claim.op not in unknown}
    if with_all_custom_ops:
        custom |= {Claim(op) for op in engine.own_ops() if op not in in_main and _is_to_list(op, custom)}
    custom_file, warnings = _custom_ops(engine, subject, custom, given)
    if original:
        gone = (
            entry for claim, entry in listing.claims_in(original) if entry.is_aten and claim not in placement.claims
        )
        warnings += _kept_as_comments(original, gone)
    warnings += [*without_schemas(engine), *_placement_warnings(backend, placement)]
    warnings += _new_refusals(catalogue, doc, original)
    if unknown:
        warnings.append(Caution(f"left out {op_list(unknown)}, which this PyTorch's native_functions.yaml lacks"))
    ops = frozenset(claim.op for claim in placement.claims)
    return YamlExport(doc.source, custom_file, ops, warnings)


def _is_to_list(op: str, listed: Collection[Claim]) -> bool:
    return Claim(op, autograd=True) not in listed and not op_name(op).is_prototype


def _custom_ops(
    engine: Engine, subject: Subject, wanted: set[Claim], given: set[Claim]
) -> tuple[TextFile | None, list[Caution]]:
    backend, file = subject.backend, subject.custom
    claims = wanted | set(file.claims) if file else wanted
    ops = {claim.op for claim in claims}
    before = dict(listing.claims_in(file.doc)) if file else {}
    wishes = {claim: listed_kernel_name(before[claim], claim.autograd) if claim in before else "" for claim in claims}
    names = choose_kernel_names(dict(sorted(wishes.items())), subject.catalogue)

    def item(op: str) -> list[str]:
        described, dispatch = engine.describe(op), {}
        is_composite = any(found.key == IMPLICIT for found in described.registrations)
        for key, claim in ((backend.key, Claim(op)), (backend.autograd_key, Claim(op, autograd=True))):
            if claim in claims:
                # A kernel for the device would hide the gradient of a composite op.
                is_listed = claim in before and (claim.autograd or IMPLICIT not in before[claim].dispatch)
                is_served_by_composite = is_composite and claim not in given and not is_listed
                dispatch[IMPLICIT if is_served_by_composite else key] = wishes[claim] or names[claim]
        return listing.func_item(str(engine.schema(op)), dispatch, [tag.rpartition(".")[2] for tag in described.tags])

    if file is None:
        return TextFile(listing.new_custom_text(backend.name, [item(op) for op in sorted(ops)])) if ops else None, []
    changed = {claim.op for claim in claims ^ before.keys()}
    changed |= {claim.op for claim in file.served if claim in claims and _was_redefined(engine, before[claim])}
    text = listing.with_custom_ops(file.doc, {op: item(op) for op in sorted(changed & ops)}, changed - ops)
    if text is None:
        return None, []
    old = (entry for entry in before.values() if entry.op in changed)
    return file.doc.source._replace(text=text), _kept_as_comments(file.doc, old)


def _kept_as_comments(doc: BackendYaml, removed: Iterable[ListedOp]) -> list[Caution]:
    ops = sorted({entry.op for entry in removed if listing.says_more(doc, entry)})
    text = f"these entries had comments, options or other kernels, and are kept as comments: {op_list(ops)}"
    return [Caution(text)] if ops else []


def _was_redefined(engine: Engine, entry: ListedOp) -> bool:
    if not entry.schema:
        return False
    try:
        return str(parse_schema(entry.full_schema)) != str(engine.schema(entry.op))
    except SchemaError:
        return True


def _placement_warnings(backend: Backend, placement: listing.Placement) -> list[Caution]:
    warnings = []
    if placement.merged:
        text = (
            f"listed {op_list(placement.merged)} under `supported`, not `autograd`: torchgen does not take "
            f"a group with kernels at both {backend.key} and {backend.autograd_key}"
        )
        warnings.append(Caution(text, f"register the {backend.autograd_key} kernels by hand, with TORCH_LIBRARY_IMPL"))
    if placement.siblings:
        text = f"also listed {op_list(placement.siblings)}, which torchgen fails to derive from the functional op"
        warnings.append(Caution(text, "the backend needs kernels for these too"))
    return warnings


def _new_refusals(catalogue: Catalogue, doc: BackendYaml, original: BackendYaml | None) -> list[Caution]:
    if doc is original:
        return []
    old = {(found.code, found.op) for found in refusals(original, catalogue)} if original else set()
    new = [found for found in refusals(doc, catalogue) if (found.code, found.op) not in old]
    return [Caution(found.message, found.hint) for found in new if found.code != "vendor-format"]
