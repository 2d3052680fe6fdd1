"""`load WHAT`"""

from __future__ import annotations

import importlib.util
import os
import re
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

from opshell.core.errors import CommandError, UsageError
from opshell.core.files import read_text
from opshell.core.op_names import op_name
from opshell.core.suggest import did_you_mean, nearest
from opshell.core.wording import count
from opshell.shell.commands.invocation import Invocation
from opshell.shell.commands.overwriting import note_loaded
from opshell.shell.workspace import modules, plugins, registering, shared_libraries
from opshell.shell.workspace.history import LoadedScript
from opshell.shell.workspace.loads import loading
from opshell.shell.workspace.state import Workspace
from opshell.shell.workspace.user_files import UserFile, python_file_of
from opshell.shell.workspace.user_imports import find_in, import_for_user, is_reserved
from opshell.tools.session_records import Reloaded

MAX_NESTING = 32
_SUFFIXES = (".ops", ".py", ".yaml", ".yml", *shared_libraries.SUFFIXES)


def file_of(workspace: Workspace, invocation: Invocation) -> str:
    """The file or the package's folder that the command reads; none for the name of a plugin or a module."""
    what = invocation.word("WHAT")
    if not (what.lower().endswith(_SUFFIXES) or os.path.dirname(what)):
        return ""
    path = workspace.input_path(what)
    return path if os.path.exists(path) or not _is_submodule(workspace, what) else ""


def _is_submodule(workspace: Workspace, what: str) -> bool:
    """`myext.ops` looks like the name of a script."""
    spec, parts = _find_package(workspace, what), what.split(".")[1:]
    stems = [os.path.join(folder, *parts) for folder in (spec and spec.submodule_search_locations) or ()]
    return any(os.path.isfile(f"{stem}.py") or os.path.isdir(stem) for stem in stems)


def run(workspace: Workspace, invocation: Invocation) -> Reloaded | None:
    what, path = invocation.word("WHAT"), file_of(workspace, invocation)
    if path.lower().endswith((".yaml", ".yml")):
        from opshell.shell.commands.load_yaml import load_yaml

        load_yaml(workspace, path)
    elif path.lower().endswith(shared_libraries.SUFFIXES):
        _load_shared_library(workspace, path)
    elif plugins.is_loaded(workspace, path or what):
        _loaded_already(workspace, f"the plugin {what}")
    elif path.lower().endswith(".ops") or (path.lower().endswith(".py") and plugins.is_plugin_file(path)):
        load_script_or_plugin(workspace, path)
        workspace.notice(f"loaded {what}")
    elif not path and what in plugins.installed():
        with workspace.files.libraries.destroying_on_undo(workspace.on_undo), loading(workspace, what):
            plugins.load_named(workspace, what)
        workspace.notice(f"loaded {what}")
    else:
        return _load_module(workspace, what, path)
    return None


def load_script_or_plugin(workspace: Workspace, path: str) -> None:
    _refuse_cycle(workspace, path)
    text, real_path, files = read_text(path).text, os.path.realpath(path), workspace.files
    earlier = files.by_path.get(real_path)
    lost_libraries = earlier is not None and _make_room(workspace, earlier, is_edited=earlier.text != text)

    def undo() -> None:
        files.by_path.pop(real_path, None)
        if earlier is not None:
            files.by_path[real_path] = earlier._replace(text=None) if lost_libraries else earlier
        if lost_libraries:
            workspace.warn(f"what {path} registered through Library before is gone too", "`reload` runs the file again")
        if earlier is None or lost_libraries:
            files.libraries.destroy({path})

    workspace.on_undo(undo)
    is_script = path.lower().endswith(".ops")
    with loading(workspace, real_path):
        if is_script:
            _run_script(workspace, path, text)
        else:
            plugins.load_file(workspace, path)
    files.by_path[real_path] = UserFile("script" if is_script else "plugin", path, text)


def _make_room(workspace: Workspace, earlier: UserFile, is_edited: bool) -> bool:
    """Remove what the file's last run registered and this run would clash with. Says whether a Library went.

    An op can be defined only once, and a kernel that was deleted from the file must not go on serving.
    """
    lost_libraries = workspace.files.libraries.destroy({earlier.name}, only_defining=not is_edited)
    for kernel in reversed(workspace.engine.own_kernels()) if is_edited else ():
        newest = workspace.engine.kernel_code(kernel.op, kernel.key)
        if newest is not None and newest.file == earlier.name and newest.record.is_authored:
            registering.detach(workspace, kernel.op, kernel.key)
    return lost_libraries


def _run_script(workspace: Workspace, path: str, text: str) -> None:
    script = LoadedScript(path, text)
    try:
        workspace.host.run_file(path)
    except BaseException:
        workspace.notice(f"{os.path.basename(path)} stopped, and its changes are rolled back")
        raise
    note_loaded(workspace, path, text)
    workspace.loaded_scripts.append(script)
    workspace.on_undo(lambda: setattr(script, "undone", True))


def _refuse_cycle(workspace: Workspace, path: str) -> None:
    running = [os.path.realpath(file) for file in workspace.running_files]
    if os.path.realpath(path) in running:
        cycle = [*workspace.running_files[running.index(os.path.realpath(path)) :], path]
        raise CommandError(f"these files load each other for ever: {' → '.join(map(os.path.basename, cycle))}")
    if len(running) >= MAX_NESTING:
        raise CommandError(f"loads are nested deeper than the limit of {MAX_NESTING}")


def _loaded_already(workspace: Workspace, what: str) -> None:
    workspace.count_as_change()
    workspace.notice(f"{what} is loaded already")


def _load_shared_library(workspace: Workspace, path: str) -> None:
    workspace.require_engine("pytorch", "a compiled library")
    if not os.path.isfile(path):
        raise UsageError(f"cannot read {path}: there is no such file")
    libraries = workspace.files.shared_libraries
    if os.path.realpath(path) in libraries.rebuilt():
        raise CommandError(shared_libraries.rebuilt_message(path), hint=shared_libraries.RESTART_HINT)
    if libraries.is_loaded(path):
        _loaded_already(workspace, path)
        return
    before = set(workspace.engine.op_names())
    try:
        workspace.names.ops.load_library(path)
    except OSError as error:
        if isinstance(error.__cause__, CommandError):
            raise error.__cause__ from None
        raise CommandError(f"cannot load {path}: {error.__cause__ or error}") from None
    workspace.on_undo(lambda: workspace.warn(f"{path} stays loaded, since a process cannot unload a library"))
    workspace.notice(f"loaded {path}{_new_ops(workspace, before)}")


def _load_module(workspace: Workspace, what: str, path: str) -> Reloaded | None:
    files, engine = workspace.files, workspace.engine
    if os.path.isdir(path):
        path = os.path.join(path, "__init__.py")
    name = _module_name(path) if path else what
    known = os.path.realpath(path or python_file_of(name))
    if known in files.modules():
        from opshell.shell.commands.reload import reload_files

        reloaded = reload_files(workspace, [known]) if known in files.edited() else None
        if reloaded is None:
            _loaded_already(workspace, what)
        _bind_module(workspace, files.by_path[known].module)
        return reloaded
    if not path and not _find_package(workspace, name):
        hint = "`plugins` lists the plugins; a file ends in .py, .ops, .yaml or .so"
        hint = did_you_mean(nearest(name, plugins.installed())) or hint
        raise CommandError(f"there is no plugin or module {name}", hint=hint)
    ops, kernels = set(engine.op_names()), len(engine.own_kernels())
    with loading(workspace, known):
        module = _import_file(workspace, path, name) if path else import_for_user(name)
        summary = _new_ops(workspace, ops)
        has_code = any(getattr(value, "__module__", None) == name for value in list(vars(module).values()))
        registers = summary or len(engine.own_kernels()) != kernels
        if path and not (registers or has_code or re.search(r"\bimport\b", read_text(path).text)):
            raise CommandError(
                f"{path} registers nothing, and has no function setup(session)",
                hint="`opshell run FILE.py` runs plain Python",
            )
        _bind_module(workspace, name)
    workspace.notice(f"loaded {what}{summary}")
    if not registers and "torch" in vars(module):
        workspace.knows_of_embedded = False  # its ops went to PyTorch, which is worth saying again
    return None


def _import_file(workspace: Workspace, path: str, name: str) -> ModuleType:
    if package := name.rpartition(".")[0]:
        import_for_user(package)  # which may import the file
    if os.path.realpath(python_file_of(name)) == os.path.realpath(path):
        return sys.modules[name]
    return modules.import_file(workspace, path, name)


def _module_name(path: str) -> str:
    """The name under which `import` would find the file, unless another module has that name."""
    read_text(path)
    folder, own = os.path.split(os.path.splitext(os.path.abspath(path))[0].removesuffix(os.sep + "__init__"))
    root, parts = folder, [own]
    while _is_package(root) and not os.path.samefile(root, "."):
        root, package = os.path.split(root)
        parts.insert(0, package)
    if _is_free(root, parts):
        folder, name = root, ".".join(parts)
    else:
        name = f"opshell_module_{own.replace('.', '_')}"
    if folder not in sys.path and not os.path.samefile(folder, "."):
        sys.path.append(folder)  # its neighbours can be imported, but hide no installed module
    return name


def _is_package(folder: str) -> bool:
    return os.path.isfile(os.path.join(folder, "__init__.py")) and os.path.basename(folder).isidentifier()


def _is_free(root: str, parts: list[str]) -> bool:
    """Whether these parts can be the name of a module in this folder, without taking the place of another."""
    top = parts[0]
    if is_reserved(top) or not all(part.isidentifier() for part in parts):
        return False
    other = python_file_of(top) if top in sys.modules else _origin(importlib.util.find_spec(top))
    return other is None or os.path.realpath(other) == os.path.realpath(_origin(find_in(root, top)) or root)


def _origin(spec: ModuleSpec | None) -> str | None:
    return spec.origin if spec else None


def _find_package(workspace: Workspace, name: str) -> ModuleSpec | None:
    """The outermost package of a dotted name, if it can hold ops. Nothing is imported."""
    package = name.partition(".")[0]
    if not all(part.isidentifier() for part in name.split(".")) or package in sys.stdlib_module_names:
        return None
    if package in sys.modules:
        return getattr(sys.modules[package], "__spec__", None) or ModuleSpec(package, None)
    return workspace.files.imports.find(package) or importlib.util.find_spec(package)


def _bind_module(workspace: Workspace, name: str) -> None:
    package = name.partition(".")[0]
    workspace.namespace.setdefault(package.removeprefix("opshell_module_"), sys.modules[package])


def _new_ops(workspace: Workspace, before: set[str]) -> str:
    new = [op for op in workspace.engine.op_names() if op not in before]
    namespaces = ", ".join(dict.fromkeys(f"{op_name(op).namespace}::" for op in new))
    return f": {count(len(new), 'op')} in {namespaces}" if new else ""
