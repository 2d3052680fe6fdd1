"""`export FILE`: the backend yaml, a module for plain PyTorch, or a C++ project."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from opshell.core import keys
from opshell.core.errors import CommandError, OpshellError
from opshell.core.files import TextFile
from opshell.core.wording import count
from opshell.shell.commands.export_yaml import subject_of
from opshell.shell.commands.load_yaml import custom_ops_path, loaded_for
from opshell.shell.commands.overwriting import check_replaceable, known_files, write_file
from opshell.tools.backend_yaml import torchgen_rules as rules
from opshell.tools.backend_yaml.listing import CUSTOM_OPS_SUFFIX
from opshell.tools.backend_yaml.wording import op_list
from opshell.tools.export.backend_yaml import export_yaml, given_claims

if TYPE_CHECKING:
    from opshell.engines.protocol import Backend
    from opshell.shell.commands.invocation import Invocation
    from opshell.shell.workspace.state import Workspace
    from opshell.tools.export.python import SessionCode


def run(workspace: Workspace, invocation: Invocation) -> None:
    path = os.path.expanduser(invocation.word("FILE"))
    force = invocation.has("--force")
    extension = os.path.splitext(path)[1].lower()
    if invocation.has("--project"):
        _export_project(workspace, _chosen_backend(workspace, invocation.word("--backend")), path, force)
    elif extension in (".yaml", ".yml"):
        _export_yaml(workspace, _chosen_backend(workspace, invocation.word("--backend")), path, force)
    elif extension != ".py":
        hint = "`save FILE.ops` writes the session as a script" if extension == ".ops" else ""
        hint = hint if extension else f"`export --project {path}` writes the backend as a C++ project"
        raise CommandError(f"export writes a .yaml or a .py file, and {path} is neither", hint=hint)
    elif invocation.has("--backend"):
        raise CommandError("--backend is for a .yaml file; a .py module holds the kernels of every key")
    else:
        _export_python(workspace, path, force)


def _chosen_backend(workspace: Workspace, name: str) -> Backend:
    if name:
        return workspace.find_backend(name)
    if workspace.backend:
        return workspace.backend
    backends = filter(None, map(workspace.engine.find_backend, keys.BACKENDS))
    with_kernels = [backend for backend in backends if given_claims(workspace.engine, backend)]
    if len(with_kernels) != 1:
        hint = "choose one with `backend NAME`, or with `export --backend KEY FILE`"
        raise CommandError("there is no current backend to export", hint=hint)
    return with_kernels[0]


def _export_yaml(workspace: Workspace, backend: Backend, path: str, force: bool) -> None:
    subject = subject_of(workspace, backend)
    plan = export_yaml(workspace.engine, subject)
    is_for_custom_ops = path.endswith(CUSTOM_OPS_SUFFIX)
    if is_for_custom_ops:
        if plan.custom is None:
            raise CommandError(f"{backend.name} has no kernels for ops outside ATen, so there is nothing for {path}")
        files = {path: plan.custom}
    else:
        files = {custom_ops_path(path): plan.custom} if plan.custom else {}
        files[path] = plan.main
    _write(workspace, files, force, _loaded_paths(workspace, backend))
    if plan.custom:
        workspace.notice(f"wrote {next(iter(files))}: the ops outside ATen, for which torchgen's format has no room")
    if not is_for_custom_ops:
        workspace.notice(f"wrote {path}: {count(len(plan.ops), 'op')} of {backend.name} ({backend.key})")
        workspace.notice(subject.catalogue.notice)
    for warning in plan.warnings:
        workspace.warn(*warning)
    if is_for_custom_ops:
        return
    if plan.custom is None:
        _clear_old_custom_ops(workspace, custom_ops_path(path))
    absent = rules.lacking(rules.MEMORY_OPS | rules.VIEW_OPS, plan.ops)
    if absent and not rules.is_in_tree(backend.key, subject.catalogue):
        workspace.notice(f"a real device also needs these memory and view ops, built in here: {op_list(absent)}")


def _clear_old_custom_ops(workspace: Workspace, path: str) -> None:
    """A file left from an earlier export would bring its ops back at the next `load`."""
    if not os.path.isfile(path):
        return
    try:
        if os.path.realpath(path) in known_files(workspace):
            check_replaceable(workspace, path, keep_edits=True)
            os.remove(path)
            workspace.notice(f"removed {path}: the backend has none of its ops any more")
            return
    except (OSError, OpshellError):
        pass
    workspace.warn(f"{path} was left as it is, although the backend has no kernels for ops outside ATen")


def _export_python(workspace: Workspace, path: str, force: bool) -> None:
    from opshell.tools.export.python import session_module

    module = session_module(workspace.engine, _code_of(workspace))
    _write(workspace, {path: TextFile(module.text)}, force, set())
    workspace.notice(f"wrote {path}: {module.summary}")
    for warning in module.warnings:
        workspace.warn(warning)


def _export_project(workspace: Workspace, backend: Backend, folder: str, force: bool) -> None:
    from opshell.tools.export.project import export_project
    from opshell.tools.stubs import output

    project = export_project(workspace.engine, _code_of(workspace), subject_of(workspace, backend), folder, force=force)
    loaded_paths = _loaded_paths(workspace, backend)
    _check(workspace, project.files, force, loaded_paths)
    output.write(project.stubs, folder)
    _write(workspace, project.files, force, loaded_paths)
    workspace.notice(f"wrote the project {folder}: {project.summary}")
    for warning in project.warnings:
        workspace.warn(*warning)
    workspace.notice(output.how_to_install(folder, project.plan))


def _code_of(workspace: Workspace) -> SessionCode:
    from opshell.tools.export.python import SessionCode

    return SessionCode(workspace.engine_names, workspace.namespace, workspace.kernels)


def _loaded_paths(workspace: Workspace, backend: Backend) -> set[str]:
    return {os.path.realpath(file.doc.path) for file in loaded_for(workspace, backend) if file}


def _check(workspace: Workspace, files: dict[str, TextFile], force: bool, loaded_paths: set[str]) -> None:
    for path in files:
        if os.path.isdir(path):
            raise CommandError(f"cannot write {path}: it is a folder")
        if not force:
            check_replaceable(workspace, path, keep_edits=os.path.realpath(path) in loaded_paths)


def _write(workspace: Workspace, files: dict[str, TextFile], force: bool, loaded_paths: set[str]) -> None:
    _check(workspace, files, force, loaded_paths)
    for path, file in files.items():
        write_file(workspace, path, file, includes_loaded=os.path.realpath(path) in loaded_paths)
