"""`load FILE.yaml`: make the backend that a yaml describes live."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING, NamedTuple

from opshell.core import keys
from opshell.core.catalogue import Catalogue, bundled, load_catalogue
from opshell.core.errors import OpshellError
from opshell.core.kernel_source import KernelSource
from opshell.core.schema import parse_schema
from opshell.core.wording import count
from opshell.shell.commands import stand_ins
from opshell.shell.commands.backend import use_backend
from opshell.shell.commands.overwriting import note_loaded
from opshell.shell.workspace import registering
from opshell.shell.workspace.lookup import is_defined
from opshell.tools.backend_yaml import torchgen_rules as rules
from opshell.tools.backend_yaml.lint_form import form_problems
from opshell.tools.backend_yaml.listing import CUSTOM_OPS_SUFFIX, FORMAT, Claim, claims_in, read_header
from opshell.tools.backend_yaml.model import BackendYaml, ListedOp
from opshell.tools.backend_yaml.reader import read_backend_yaml
from opshell.tools.backend_yaml.understanding import left_out, require_understood
from opshell.tools.backend_yaml.wording import op_list, quoted

if TYPE_CHECKING:
    from opshell.engines.protocol import Backend
    from opshell.shell.workspace.state import Workspace


_NO_DEVICE_NAMES = ("torch", "aten", "native", "backend", "functions", "ops", "autogen")


class LoadedFile(NamedTuple):
    doc: BackendYaml
    served: frozenset[Claim]  # those that had a kernel after loading; `export` drops one that has lost it since


class Loaded(NamedTuple):
    """The files that were loaded for one backend."""

    main: LoadedFile | None = None
    custom: LoadedFile | None = None


def loaded_for(workspace: Workspace, backend: Backend) -> Loaded:
    return workspace.loaded_yaml.get(backend.key, Loaded())


def listed_ops(workspace: Workspace, backend: Backend) -> set[str]:
    """The ops that count as the backend's because a loaded file lists them, and which have not been removed since."""
    ops = set()
    for file in filter(None, loaded_for(workspace, backend)):
        ops |= {claim.op for claim in surviving_claims(workspace, backend, file) if _exists(workspace, claim.op)}
    return ops


def surviving_claims(workspace: Workspace, backend: Backend, file: LoadedFile) -> set[Claim]:
    lost = {claim for claim in file.served if not _has_kernel(workspace, backend, claim)}
    return {claim for claim, _ in claims_in(file.doc)} - lost


def custom_ops_path(path: str) -> str:
    return os.path.splitext(path)[0] + CUSTOM_OPS_SUFFIX


def load_yaml(workspace: Workspace, path: str) -> None:
    doc = _read(workspace, path)
    backend = _use_backend(workspace, doc)
    _load(workspace, backend, doc)
    if not _holds_custom_ops(doc) and os.path.isfile(custom_ops_path(path)):
        beside = _read(workspace, custom_ops_path(path))
        if _holds_custom_ops(beside):
            _load(workspace, backend, beside)
    workspace.notice(yaml_catalogue(workspace).notice)


def yaml_catalogue(workspace: Workspace) -> Catalogue:
    """The ops that a yaml may list. The embedded engine has the bundled ones, but a yaml is for the user's PyTorch."""
    return load_catalogue() if workspace.catalogue is bundled() else workspace.catalogue


def _read(workspace: Workspace, path: str) -> BackendYaml:
    doc = read_backend_yaml(path, yaml_catalogue(workspace))
    header = read_header(doc)
    if header and header.format > FORMAT:
        workspace.warn(f"{path} was written by a later opshell, in format {header.format}; this one knows {FORMAT}")
    if not (_holds_custom_ops(doc) and not doc.root.children):
        require_understood(doc, yaml_catalogue(workspace))
    return doc


def _holds_custom_ops(doc: BackendYaml) -> bool:
    return doc.root.kind == "list" and (doc.path.endswith(CUSTOM_OPS_SUFFIX) or bool(doc.custom and not doc.supported))


def _use_backend(workspace: Workspace, doc: BackendYaml) -> Backend:
    try:
        return use_backend(workspace, _backend_name(workspace, doc))
    except OpshellError as error:
        if doc.backend:
            error.place = doc.place_of("backend")
            error.hint = _hint_for_key(doc.backend) or error.hint
        raise


def _hint_for_key(name: str) -> str:
    """What to write in place of a dispatch key that is no device's."""
    key = keys.find_key(name)
    if key is None or key in keys.BACKENDS:
        return ""
    device = next((backend for backend in keys.BACKENDS if key.endswith(backend)), "PrivateUse1")
    if key == keys.autograd_key(device):
        return f"write `backend: {device}`, and list the ops for {key} under `autograd:`"
    return f"`load` needs a device's key, such as `backend: {device}`; `opshell lint` and `opshell stubs` do not"


def _backend_name(workspace: Workspace, doc: BackendYaml) -> str:
    header = read_header(doc)
    name = doc.backend or (doc.device if doc.device in keys.BACKENDS else None)
    if name is None and workspace.backend:
        return workspace.backend.name
    if name is None:
        # A vendor's file that names no backend is usually called after its device, as in mlu_functions.yaml.
        word = re.match(r"[A-Za-z]+", os.path.basename(doc.path))
        is_usable = word and word[0].lower() not in _NO_DEVICE_NAMES and keys.find_key(word[0]) is None
        name = word[0] if word and is_usable else "PrivateUse1"
    if name == "PrivateUse1":
        present = workspace.engine.find_backend(name)
        if present and present.name != keys.device_name(name):
            return present.name
        return header.device if header else name
    return name if keys.find_key(name) else name.lower()


def _load(workspace: Workspace, backend: Backend, doc: BackendYaml) -> None:
    loaded = loaded_for(workspace, backend)
    is_custom = _holds_custom_ops(doc)
    if previous := loaded.custom if is_custom else loaded.main:
        for op in sorted({claim.op for claim in previous.served}):
            stand_ins.detach(workspace, backend, op)

    entries: dict[Claim, ListedOp] = {}
    for claim, entry in claims_in(doc):
        entries.setdefault(claim, entry)
    usable = {claim: entry for claim, entry in entries.items() if _is_usable(workspace, entry)}
    for entry in doc.custom:
        if not entry.has_kernel:
            _is_usable(workspace, entry)  # it is defined all the same
    runs_through_cpu = backend.key != "CPU" and keys.has_memory(backend.key)
    served = [
        claim
        for claim in usable
        if runs_through_cpu and stand_ins.needs_stand_in(workspace, backend, claim.op, autograd=claim.autograd)
    ]
    for claim in sorted(served, key=lambda claim: not claim.autograd):
        stand_ins.attach(workspace, backend, claim.op, usable[claim].place, autograd=claim.autograd)

    file = LoadedFile(doc, frozenset(served))
    loaded = loaded._replace(custom=file) if is_custom else loaded._replace(main=file)
    workspace.assign("loaded_yaml", workspace.loaded_yaml | {backend.key: loaded})
    note_loaded(workspace, doc.path, doc.source.text)
    _report(workspace, backend, file, {claim.op for claim in usable})


def _is_usable(workspace: Workspace, entry: ListedOp) -> bool:
    """Whether the engine has the op, after defining it if the entry does that."""
    if _exists(workspace, entry.op):
        return True
    # The user's PyTorch may have an ATen op that the embedded engine lacks.
    facts = yaml_catalogue(workspace).get(entry.op) if workspace.catalogue is bundled() else None
    if facts is None and (entry.is_aten or not entry.schema):
        return False
    try:
        schema = facts.schema if facts else parse_schema(entry.full_schema)
        registering.define(workspace, schema, KernelSource("stand-in", entry.place.file, entry.place.line))
    except OpshellError as error:
        workspace.warn(f"{entry.place}: cannot define {quoted(entry.name)}: {error.message}", error.hint)
        return False
    return True


def _exists(workspace: Workspace, op: str) -> bool:
    if op.startswith("aten::") and op not in yaml_catalogue(workspace):
        return False
    return is_defined(workspace, op)


def _has_kernel(workspace: Workspace, backend: Backend, claim: Claim) -> bool:
    key = backend.autograd_key if claim.autograd else backend.key
    return _exists(workspace, claim.op) and stand_ins.underived_kernel(workspace, claim.op, key) is not None


def _report(workspace: Workspace, backend: Backend, file: LoadedFile, usable: set[str]) -> None:
    doc = file.doc
    kept = len(usable - {claim.op for claim in file.served})
    text = f"loaded {doc.path}: {backend.name} ({backend.key}) has {count(len(usable), 'op')} from it"
    if file.served:
        text += "; they run through the CPU until `impl` gives them kernels"
        text += f", but for {count(kept, 'memory, view and factory op')}, which are built in" if kept else ""
    workspace.notice(text)
    for note in left_out(doc, yaml_catalogue(workspace)):
        workspace.notice(note)

    hint = f"`opshell lint {doc.path}` tells more"
    unknown = dict.fromkeys(entry.name for claim, entry in claims_in(doc) if claim.op not in usable)
    if unknown:
        names = op_list(quoted(rules.short(name)) for name in unknown)
        workspace.warn(f"{doc.path} lists unknown ops, which were left out: {names}", hint)
    faults = [problem for problem in form_problems(doc, yaml_catalogue(workspace)) if problem.severity == "error"]
    if faults:
        others = f" (and {len(faults) - 1:,} more errors)" if len(faults) > 1 else ""
        workspace.warn(f"{faults[0].place}: {faults[0].message}{others}", hint)
