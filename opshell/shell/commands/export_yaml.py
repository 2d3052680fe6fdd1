"""What `export FILE.yaml` writes for a backend."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from opshell.core.errors import SchemaError
from opshell.core.files import TextFile
from opshell.core.schema import parse_schema
from opshell.shell.commands.load_yaml import LoadedFile, loaded_for, surviving_claims
from opshell.tools.backend_yaml import listing
from opshell.tools.backend_yaml import torchgen_rules as rules
from opshell.tools.backend_yaml.lint import refusals
from opshell.tools.backend_yaml.listing import Claim
from opshell.tools.backend_yaml.model import BackendYaml, Entry
from opshell.tools.backend_yaml.reader import parse_backend_yaml
from opshell.tools.backend_yaml.wording import op_list

if TYPE_CHECKING:
    from opshell.engines.protocol import Backend
    from opshell.shell.workspace.state import Workspace


class Caution(NamedTuple):
    text: str
    hint: str = ""


class YamlExport(NamedTuple):
    main: TextFile
    custom: TextFile | None  # None when the backend has no ops of other namespaces
    ops: frozenset[str]  # the ATen ops that `main` lists
    warnings: list[Caution]


def yaml_text(workspace: Workspace, backend: Backend | None = None) -> str:
    """The backend yaml as `export` would write it now. It changes nothing, and prints nothing."""
    return plan_export(workspace, backend or workspace.require_backend()).main.text


def given_claims(workspace: Workspace, backend: Backend) -> set[Claim]:
    """The kernels that the user or a plugin gave the backend."""
    return {
        Claim(found.op, found.key == backend.autograd_key)
        for found in workspace.engine.own_kernels()
        if found.key in (backend.key, backend.autograd_key)
        if found.op and found.source.is_authored and not found.fallthrough
    }


def plan_export(workspace: Workspace, backend: Backend) -> YamlExport:
    catalogue, loaded = workspace.catalogue, loaded_for(workspace, backend)
    given = given_claims(workspace, backend)
    native = {claim for claim in given if rules.is_native(claim.op, catalogue)}
    original = loaded.main.doc if loaded.main else None
    listed = surviving_claims(workspace, backend, loaded.main) if loaded.main else set()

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
        doc = parse_backend_yaml(TextFile(text), "")

    # A vendor's file defines ops of its own, and those stay there.
    in_main = {claim.op for claim in listed}
    custom = {claim for claim in given - native if claim.op not in in_main}
    return YamlExport(
        doc.source,
        _custom_ops(workspace, backend, custom, loaded.custom),
        frozenset(claim.op for claim in placement.claims),
        [*_placement_warnings(backend, placement), *_new_refusals(workspace, doc, original)],
    )


def _custom_ops(workspace: Workspace, backend: Backend, given: set[Claim], file: LoadedFile | None) -> TextFile | None:
    claims = given | surviving_claims(workspace, backend, file) if file else given

    def item(op: str) -> list[str]:
        return listing.func_item(op, str(workspace.engine.schema(op)), backend.key, claims)

    ops = {claim.op for claim in claims}
    if file is None:
        return TextFile(listing.new_custom_text(backend.name, [item(op) for op in sorted(ops)])) if ops else None
    before = dict(listing.claims_in(file.doc))
    changed = {claim.op for claim in claims ^ before.keys()}
    changed |= {claim.op for claim in file.served if claim in claims and _was_redefined(workspace, before[claim])}
    text = listing.with_custom_ops(file.doc, {op: item(op) for op in sorted(changed & ops)}, changed - ops)
    return None if text is None else file.doc.source._replace(text=text)


def _was_redefined(workspace: Workspace, entry: Entry) -> bool:
    if not entry.schema:
        return False
    try:
        return str(parse_schema(entry.full_schema)) != str(workspace.engine.schema(entry.op))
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


def _new_refusals(workspace: Workspace, doc: BackendYaml, original: BackendYaml | None) -> list[Caution]:
    if doc is original:
        return []
    old = {(found.code, found.op) for found in refusals(original, workspace.catalogue)} if original else set()
    new = [found for found in refusals(doc, workspace.catalogue) if (found.code, found.op) not in old]
    return [Caution(found.message, found.hint) for found in new if found.code != "vendor-format"]
