"""`reload [MODULE]`"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Sequence
from types import FunctionType

from opshell.core.errors import CommandError, OpshellError, Place
from opshell.core.suggest import did_you_mean, nearest
from opshell.shell.commands.invocation import Invocation
from opshell.shell.commands.load import load_script_or_plugin
from opshell.shell.workspace import kernel_changes, modules, shared_libraries
from opshell.shell.workspace.code_reading import codes_in
from opshell.shell.workspace.history import quoted
from opshell.shell.workspace.state import Workspace
from opshell.shell.workspace.user_files import UserFile, python_file_of, shown_path
from opshell.shell.workspace.user_imports import is_reserved
from opshell.tools.session_records import Reloaded


def run(workspace: Workspace, invocation: Invocation) -> Reloaded | None:
    """It always counts as a change, so that `undo` takes back the same line when the session is replayed."""
    rebuilt = workspace.files.shared_libraries.rebuilt()
    if rebuilt:
        raise CommandError(shared_libraries.rebuilt_message(rebuilt[0]), hint=shared_libraries.RESTART_HINT)
    workspace.count_as_change()
    named = invocation.look_up("MODULE", lambda name: _files_named(workspace, name))
    paths = named[0] if named else workspace.files.edited()
    if not paths:
        retry = "; `restart` tries again what failed in the last replay"
        has_failed = any(entry.has_failed for entry in workspace.history)
        workspace.notice("no file has changed since the session ran it" + retry * has_failed)
        return None
    return reload_files(workspace, paths)


def reload_files(workspace: Workspace, paths: Sequence[str]) -> Reloaded:
    """Modules go first, since scripts and plugins import them."""
    engine, files = workspace.engine, workspace.files
    before = kernel_changes.snapshot(engine)
    chosen = modules.with_dependents(workspace, paths)
    others = {
        path: file
        for path, file in files.by_path.items()
        if path not in chosen and (path in paths or _is_plugin_of(file, chosen.values()))
    }
    try:
        modules.reload_modules(workspace, chosen)
    except Exception:
        workspace.notice("the reload failed, so the old code runs again")
        raise
    for path, file in others.items():
        _run_again(workspace, path, file)
    after = kernel_changes.snapshot(engine)
    reloaded, hiding = {file.name: path for path, file in (chosen | others).items()}, []
    for (op, key), old in before.items():
        new = after.get((op, key))
        if key and new and new.place.file in reloaded and old.place.file in workspace.inputs.keys() - reloaded.keys():
            workspace.warn(f"the reloaded kernel of {op} at {key} hides the one from {old.place}")
            hiding.append(shown_path(reloaded[new.place.file]))
    _warn_of_old_code(workspace, [files.by_path[path] for path in chosen])
    edited_first = dict.fromkeys((*paths, *chosen, *others))
    changes = kernel_changes.changes(before, after)
    return Reloaded(tuple(map(shown_path, edited_first)), changes, tuple(dict.fromkeys(hiding)))


def _is_plugin_of(file: UserFile, reloaded: Iterable[UserFile]) -> bool:
    """A plugin's imports are its own, so they do not follow a reload as the names of the session and its scripts do."""
    return file.kind == "plugin" and any(modules.imports(file, each.module) for each in reloaded)


def _run_again(workspace: Workspace, path: str, file: UserFile) -> None:
    name = file.name if os.path.realpath(file.name) == path else path
    if file.kind != "program":
        load_script_or_plugin(workspace, name)
    elif name.lower().endswith(".py"):
        workspace.files.libraries.destroy({file.name})
        workspace.host.run_file(name)
    # The history holds the program's old statements, so the new ones need a line of their own there.
    elif not workspace.host.interact(f"load {quoted(name)}"):
        raise OpshellError(f"{name} was not reloaded")


def _files_named(workspace: Workspace, name: str) -> list[str]:
    """A file, a module, or a package with those of its modules that were edited."""
    files = workspace.files
    path = os.path.realpath(workspace.input_path(name))
    if path in files.by_path:
        return [path]
    module = getattr(workspace.namespace.get(name), "__name__", name)
    if is_reserved(module):
        raise CommandError(f"{module} cannot be reloaded, since opshell itself may use it")
    if module in sys.modules:
        if not (file := python_file_of(module)):
            raise CommandError(
                f"{module} is not a Python file, so it cannot be reloaded", hint="`restart` loads it anew"
            )
        files.by_path.setdefault(os.path.realpath(file), UserFile("module", file, None, module))
        parts = [each for each in files.edited() if files.by_path[each].module.startswith(f"{module}.")]
        return [os.path.realpath(file), *parts]
    known = [file.module or shown_path(each) for each, file in files.by_path.items()]
    hint = did_you_mean(nearest(name, known)) or f"`load {name}` loads it"
    raise CommandError(f"this session has run no module or file {name}", hint=hint)


def _warn_of_old_code(workspace: Workspace, files: Sequence[UserFile]) -> None:
    """Warn of kernels that keep their old code. A closure has no name by which its new version could be found."""
    current = {
        file.name: set(codes_in(compile(file.text or "", file.name, "exec", dont_inherit=True))) for file in files
    }
    for op, key in dict.fromkeys((kernel.op, kernel.key) for kernel in workspace.engine.own_kernels()):
        kernel = workspace.engine.kernel_code(op, key)
        if kernel is not None and isinstance(kernel.function, FunctionType):
            code = kernel.function.__code__
            if code.co_filename in current and code not in current[code.co_filename]:
                workspace.warn(
                    f"the kernel of {op} at {key} still runs the old code of {shown_path(code.co_filename)}",
                    f"attach it again, as at {Place(kernel.file, kernel.line)}",
                )
