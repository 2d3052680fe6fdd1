"""What `export --project DIR` writes: the backend's yaml, a C++ project for it, and the session's Python kernels."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, NamedTuple

from opshell.core import keys
from opshell.core.errors import CommandError
from opshell.core.files import TextFile
from opshell.core.op_names import FALLBACK
from opshell.core.wording import count
from opshell.tools.backend_yaml.listing import CUSTOM_OPS_SUFFIX, new_custom_text
from opshell.tools.backend_yaml.reader import parse_backend_yaml
from opshell.tools.backend_yaml.wording import op_list
from opshell.tools.export.backend_yaml import Subject, export_yaml, kernels_with_schemas
from opshell.tools.export.module import FIRST_LINE, Prototypes
from opshell.tools.export.python import ForProject, NothingToExport, SessionCode, session_module
from opshell.tools.stubs import output, project
from opshell.tools.stubs.generate import Request, plan_for, problems_of
from opshell.tools.stubs.output import Caution
from opshell.tools.stubs.plan import Plan

if TYPE_CHECKING:
    from opshell.engines.protocol import Engine

# A Python kernel gets its arguments through these ops, so they cannot have Python kernels themselves.
_RUNTIME_OPS = {f"aten::{name}" for name in (*project.MEMORY_AND_VIEW_OPS, "_to_copy", "copy_")}
_NO_PROTOTYPES = f'{FIRST_LINE}\n"""The session had no Python kernels."""\n'


class ProjectExport(NamedTuple):
    files: dict[str, TextFile]  # by path, those that come from the session
    stubs: output.Output  # those that follow from the yaml
    plan: Plan
    summary: str
    warnings: list[Caution]


def export_project(engine: Engine, code: SessionCode, subject: Subject, folder: str, *, force: bool) -> ProjectExport:
    """Works out what to write, and writes nothing."""
    _check_folder(folder, force)
    backend, catalogue = subject.backend, subject.catalogue
    listed = export_yaml(engine, subject, with_all_custom_ops=True)
    main, custom = (os.path.join(folder, backend.name + suffix) for suffix in (".yaml", CUSTOM_OPS_SUFFIX))
    doc = parse_backend_yaml(listed.main, main, catalogue)
    custom_file = listed.custom or TextFile(new_custom_text(backend.name, []) + "[]\n")
    request = Request(folder, True, backend.key, doc.cpp_namespace or f"torch_{backend.name}")
    if problems := problems_of(doc, catalogue, request):
        raise CommandError(problems[0].message, hint=problems[0].hint, place=problems[0].place)
    plan, warnings = plan_for(doc, catalogue, request, parse_backend_yaml(custom_file, custom, catalogue))
    if backend.name != keys.device_name(backend.key):
        plan = plan._replace(device=backend.name)
        if (name := project.device_name(plan)) != backend.name:
            warnings.append(Caution(f"the project's device is called {name}, since it cannot be called {backend.name}"))
    files = {main: listed.main, **({custom: custom_file} if listed.custom or os.path.exists(custom) else {})}

    authored = {(found.op, found.key) for found in kernels_with_schemas(engine) if found.source.is_authored}
    for_project = _for_project(plan, authored)
    prototype = os.path.join(folder, project.package_name(plan), "prototype.py")
    try:
        module = session_module(engine, code, for_project)
        files[prototype] = TextFile(module.text)
        warnings += map(Caution, module.warnings)
    except NothingToExport as error:
        files |= {prototype: TextFile(_NO_PROTOTYPES)} if os.path.exists(prototype) else {}
        warnings += (
            [Caution(f"{error.message}, so the project has no prototypes")] if for_project.prototypes.kernels else []
        )

    stubs = output.prepare(plan, folder, as_project=True)
    warnings += [*_left_out(engine, plan, authored), *_beyond_the_device(engine, plan, authored)]
    warnings += [*listed.warnings, *stubs.warnings]
    kernels = count(len(plan.kernels), "kernel")
    summary = f"{kernels} in {project.KERNEL_FILE}, {len(for_project.prototypes.kernels)} with a Python prototype"
    summary += f", and {count(len(plan.custom_ops), 'custom op')}" if plan.custom_ops else ""
    return ProjectExport(files, stubs, plan, summary, warnings)


def _check_folder(folder: str, force: bool) -> None:
    if output.is_first_release(folder):
        hint = "export to a new folder, and copy your kernels.cpp there"
        raise CommandError(f"{folder} holds a project of opshell 0.1, which cannot take Python kernels", hint=hint)
    # A Makefile or a README of the user's would be kept, and the project's own would be missing.
    visible = [name for name in os.listdir(folder) if not name.startswith(".")] if os.path.isdir(folder) else []
    if visible and not output.holds_project(folder) and not force:
        hint = "name a new folder, or add the project to this one with --force"
        raise CommandError(f"{folder} is not empty, and holds no project", hint=hint)


def _for_project(plan: Plan, authored: set[tuple[str, str]]) -> ForProject:
    registrations = (plan.backend, plan.autograd)
    stubs = {(kernel.op.name, each.key) for each in registrations for kernel in each.kernels}
    derived = {(op.name, each.key) for each in registrations for op, _ in each.derived}
    served = {(FALLBACK, plan.backend.key), *((op, plan.backend.key) for op in _RUNTIME_OPS), *(derived - authored)}
    return ForProject(Prototypes(project.prototype_namespace(plan), (stubs & authored) - served), served)


def _left_out(engine: Engine, plan: Plan, authored: set[tuple[str, str]]) -> list[Caution]:
    key, warnings = plan.backend.key, []
    if ops := sorted(op for op in _RUNTIME_OPS if (op, key) in authored):
        warnings.append(Caution(f"the project's runtime serves {op_list(ops)}, in place of the session's kernels"))
    fallback = engine.kernel_code(FALLBACK, key) if (FALLBACK, key) in authored else None
    if fallback and fallback.function is not None:
        warnings.append(Caution(f"the project's CPU fallback serves in place of the session's fallback ({fallback})"))
    return warnings


def _beyond_the_device(engine: Engine, plan: Plan, authored: set[tuple[str, str]]) -> list[Caution]:
    """Every `import torch` loads the installed package, so these would change programs that never use the device."""
    own = set(engine.own_ops())
    others = {
        op or f"the {key} fallback" for op, key in authored if op not in own and not key.endswith(plan.backend.key)
    }
    text = f"the package will also change {op_list(sorted(others), limit=5)} for other devices, at every `import torch`"
    return [Caution(text, "if you do not want that, `remove` those kernels and export again")] if others else []
