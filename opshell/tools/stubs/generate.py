"""From a backend yaml to the files of an output folder."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from opshell.core.catalogue import Catalogue
from opshell.core.errors import OpshellError
from opshell.core.records import Problem
from opshell.tools.backend_yaml import torchgen_rules as rules
from opshell.tools.backend_yaml.lint import refusals
from opshell.tools.backend_yaml.listing import claims_in, custom_ops_beside
from opshell.tools.backend_yaml.model import BackendYaml
from opshell.tools.backend_yaml.wording import op_list
from opshell.tools.stubs import output
from opshell.tools.stubs.output import Caution
from opshell.tools.stubs.plan import Plan, make_plan, with_custom_ops

# torchgen refuses a file for these, though what it asks for is clear.
_HARMLESS = ("no-wrapper", "deep-namespace", "empty-section", "encoding")
# A vendor's generator has rules of its own. Only these faults leave it unclear which ops the file lists.
_UNCLEAR = ("empty-file", "duplicate-key", "over-indented", "bad-value")


class Request(NamedTuple):
    folder: str
    as_project: bool = False
    backend: str = ""  # with `namespace`, in place of the file's own settings
    namespace: str = ""

    @property
    def takes_any_dialect(self) -> bool:
        return bool(self.backend or self.namespace)


def problems_of(doc: BackendYaml, catalogue: Catalogue, request: Request) -> list[Problem]:
    """The reasons to write nothing."""
    problems = [problem for problem in refusals(doc, catalogue) if problem.code not in _HARMLESS]
    if request.takes_any_dialect:
        return [problem for problem in problems if problem.code in _UNCLEAR and problem.severity == "error"]
    if any(problem.code in ("vendor-format", "missing-key") for problem in problems):
        hint = "to read a vendor's file, give --backend KEY and --cpp-namespace NAME"
        problems[-1] = problems[-1]._replace(hint=hint)
    return problems


def plan_for(
    doc: BackendYaml, catalogue: Catalogue, request: Request, custom_doc: BackendYaml | None = None
) -> tuple[Plan, list[Caution]]:
    """`custom_doc` stands in for the file of custom ops that may lie beside `doc`."""
    warnings = _check_vendors_file(doc, catalogue, request) if request.takes_any_dialect else []
    plan = make_plan(doc, catalogue, request.backend, request.namespace)
    # Stubs that go into an existing project are that project's, with or without --project.
    is_project = request.as_project or output.has_project_header(request.folder)
    if request.as_project:
        _require_device(plan, doc, request)
    if is_project and not output.is_first_release(request.folder):
        custom_doc = custom_doc or custom_ops_beside(doc)
        plan, texts = with_custom_ops(plan, [doc, custom_doc] if custom_doc else [doc], catalogue)
        warnings += map(Caution, texts)
    elif doc.custom:
        text = f"the ops outside ATen are left out: {op_list([entry.op for entry in doc.custom], limit=5)}"
        warnings.append(Caution(text, "a new project, made with --project, defines them"))
    device = doc.backend if doc.backend and doc.backend not in rules.BACKEND_KEYS else ""  # as in `backend: NPU`
    return plan._replace(is_project=is_project, device=device), warnings


def _check_vendors_file(doc: BackendYaml, catalogue: Catalogue, request: Request) -> list[Caution]:
    """Raises if no stubs can be made from it. Otherwise it gives a warning for each part that is left out."""
    from opshell.tools.backend_yaml.understanding import left_out, require_understood
    from opshell.tools.stubs.project import OUT_OF_TREE_KEYS

    require_understood(doc, catalogue)
    key = request.backend or doc.backend
    if not key or not (request.namespace or doc.cpp_namespace):
        setting, flag = ("cpp_namespace", "--cpp-namespace NAME") if key else ("backend", "--backend KEY")
        raise OpshellError(f"{doc.path} has no `{setting}`", hint=f"give {flag}", place=doc.place_of(setting))
    if key not in OUT_OF_TREE_KEYS and not {key, f"Autograd{key}"} <= rules.BACKEND_KEYS:
        hint = "a device of your own uses `--backend PrivateUse1`, whatever its name is"
        raise OpshellError(f"{key} is not the dispatch key of a device", hint=hint)
    listed = dict.fromkeys(claim.op for claim, entry in claims_in(doc) if entry.is_aten)
    unknown: Sequence[str] = [op for op in listed if not rules.is_native(op, catalogue)]
    text = f"this PyTorch does not have {len(unknown)} of the listed ops, which are left out: {op_list(unknown)}"
    cautions = [Caution(text, f"`opshell lint {doc.path}` names them all")] if unknown else []
    return [*map(Caution, left_out(doc, catalogue)), *cautions]


def _require_device(plan: Plan, doc: BackendYaml, request: Request) -> None:
    from opshell.tools.stubs.project import OUT_OF_TREE_KEYS

    if plan.backend.key not in OUT_OF_TREE_KEYS:
        message = f"a project makes a device, and {plan.backend.key} is not a key that PyTorch leaves to others"
        place = None if request.backend or not doc.path else doc.place_of("backend")
        raise OpshellError(message, hint="use the backend PrivateUse1", place=place)
