"""`export FILE`: the backend yaml, or a module for plain PyTorch."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from opshell.core import keys
from opshell.core.errors import CommandError, OpshellError
from opshell.core.files import TextFile, write_atomically
from opshell.core.wording import count
from opshell.shell.commands.export_yaml import given_claims, plan_export
from opshell.shell.commands.load_yaml import custom_ops_path, loaded_for
from opshell.shell.commands.overwriting import check_replaceable, known_files
from opshell.tools.backend_yaml import torchgen_rules as rules
from opshell.tools.backend_yaml.listing import CUSTOM_OPS_SUFFIX
from opshell.tools.backend_yaml.wording import op_list

if TYPE_CHECKING:
    from opshell.engines.protocol import Backend
    from opshell.shell.commands.invocation import Invocation
    from opshell.shell.workspace.state import Workspace


def run(workspace: Workspace, invocation: Invocation) -> None:
    path = os.path.expanduser(invocation.word("FILE"))
    force = invocation.has("--force")
    extension = os.path.splitext(path)[1].lower()
    if extension in (".yaml", ".yml"):
        _export_yaml(workspace, _chosen_backend(workspace, invocation.word("--backend")), path, force)
    elif extension != ".py":
        hint = "`save FILE.ops` writes the session as a script" if extension == ".ops" else ""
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
    with_kernels = [backend for backend in backends if given_claims(workspace, backend)]
    if len(with_kernels) != 1:
        hint = "choose one with `backend NAME`, or with `export --backend KEY FILE`"
        raise CommandError("there is no current backend to export", hint=hint)
    return with_kernels[0]


def _export_yaml(workspace: Workspace, backend: Backend, path: str, force: bool) -> None:
    plan = plan_export(workspace, backend)
    loaded = loaded_for(workspace, backend)
    if path.endswith(CUSTOM_OPS_SUFFIX):
        if plan.custom is None:
            raise CommandError(f"{backend.name} has no kernels for ops outside ATen, so there is nothing for {path}")
        files = {path: plan.custom}
    else:
        files = {custom_ops_path(path): plan.custom} if plan.custom else {}
        files[path] = plan.main
    _write(workspace, files, force, {os.path.realpath(file.doc.path) for file in loaded if file})
    if plan.custom:
        workspace.notice(f"wrote {next(iter(files))}: the ops outside ATen, for which torchgen's format has no room")
    if path.endswith(CUSTOM_OPS_SUFFIX):
        return

    workspace.notice(f"wrote {path}: {count(len(plan.ops), 'op')} of {backend.name} ({backend.key})")
    for warning in plan.warnings:
        workspace.warn(*warning)
    if plan.custom is None:
        _clear_old_custom_ops(workspace, custom_ops_path(path))
    absent = rules.lacking(rules.MEMORY_OPS | rules.VIEW_OPS, plan.ops)
    if absent and not rules.is_in_tree(backend.key, workspace.catalogue):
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
    from opshell.shell.commands.export_python import session_module

    module = session_module(workspace)
    _write(workspace, {path: TextFile(module.text)}, force, set())
    workspace.notice(f"wrote {path}: {module.summary}")
    for warning in module.warnings:
        workspace.warn(warning)


def _write(workspace: Workspace, files: dict[str, TextFile], force: bool, loaded_paths: set[str]) -> None:
    for path in files:
        if os.path.isdir(path):
            raise CommandError(f"cannot write {path}: it is a folder")
        if not force:
            check_replaceable(workspace, path, keep_edits=os.path.realpath(path) in loaded_paths)
    for path, file in files.items():
        write_atomically(path, file.encode(file.text))
        known_files(workspace)[os.path.realpath(path)] = file.text
