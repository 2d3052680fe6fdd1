"""Importing a module of ops, and running it again in place after an edit."""

from __future__ import annotations

import ast
import contextlib
import importlib.util
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from types import CodeType, FunctionType, ModuleType
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary, WeakSet

from opshell.core.errors import CommandError
from opshell.shell.workspace.lookup import is_op_handle
from opshell.shell.workspace.reimporting import reimport
from opshell.shell.workspace.snippets import keep_sources, remember_source
from opshell.shell.workspace.user_files import UserFile, module_text, shown_path

if TYPE_CHECKING:
    from opshell.shell.workspace.state import Workspace

# By module and dotted name, the functions of earlier runs that something still refers to.
_older_functions: WeakKeyDictionary[ModuleType, dict[str, WeakSet[FunctionType]]] = WeakKeyDictionary()


def import_file(workspace: Workspace, path: str, name: str) -> ModuleType:
    """The module starts with the session's names, without which it could not reach the embedded dispatcher."""
    workspace.files.note_imports()  # its package comes before it
    spec = importlib.util.spec_from_file_location(name, os.path.abspath(path))
    assert spec is not None and spec.origin is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    file = workspace.files.by_path[os.path.realpath(path)] = UserFile("module", spec.origin, module_text(path), name)
    try:
        code = _compile(file, path)
        vars(module).update(workspace.engine_names)
        exec(code, vars(module))
    except BaseException:
        del sys.modules[name], workspace.files.by_path[os.path.realpath(path)]
        raise
    package, _, child = name.rpartition(".")
    if package:
        setattr(sys.modules[package], child, module)
    return module


def forget(workspace: Workspace, files: Mapping[str, UserFile]) -> None:
    """Take back what these modules registered, and let the next import run them afresh."""
    workspace.files.libraries.destroy({file.name for file in files.values()})
    for path, file in files.items():
        sys.modules.pop(file.module, None)
        workspace.files.by_path.pop(path, None)
        drop_bytecode(file)


def drop_bytecode(file: UserFile) -> None:
    """Python would take it for current after an edit that kept the size and came within the same second."""
    with contextlib.suppress(OSError):
        os.unlink(importlib.util.cache_from_source(file.name))


def with_dependents(workspace: Workspace, paths: Iterable[str]) -> dict[str, UserFile]:
    """These modules, those that import them and those that share a Library with them, in the order of their import."""
    modules = workspace.files.modules()
    chosen = {path for path in paths if path in modules}
    waiting = list(chosen)
    while waiting:
        current = modules[waiting.pop()]
        sharing = workspace.files.libraries.sharing_with(current.name)
        for path, file in modules.items():
            if path not in chosen and (file.name in sharing or imports(file, current.module)):
                chosen.add(path)
                waiting.append(path)
    return {path: file for path, file in modules.items() if path in chosen}


def reload_modules(workspace: Workspace, files: Mapping[str, UserFile]) -> None:
    """Run the modules as they are on disk. If one fails, and on `undo`, their old texts run again."""
    edited = {path: file._replace(text=module_text(path)) for path, file in files.items()}
    for path, file in edited.items():
        compile(_text_of(file, path), file.name, "exec", dont_inherit=True)  # a syntax error takes nothing away
        drop_bytecode(file)
    originals = {path: dict(vars(sys.modules[file.module])) for path, file in files.items()}

    def go_back() -> None:
        known = {path: file for path, file in files.items() if file.text is not None and file.module in sys.modules}
        try:
            _run_again(workspace, known, originals or None)
        except Exception as error:  # as when it builds a C++ source that was edited too
            names = ", ".join(map(shown_path, known))
            workspace.warn(
                f"the old text of {names} failed too, so some of its kernels may be gone: {error}",
                "`restart` replays the session with the files as they are now",
            )

    workspace.on_undo(go_back)
    try:
        _run_again(workspace, edited, originals)
    except BaseException as error:
        keep_sources(error, [file.name for file in edited.values()])  # the old texts come back before it is reported
        raise
    originals.clear()  # so that the old values can be freed


def _run_again(
    workspace: Workspace, files: Mapping[str, UserFile], originals: Mapping[str, dict[str, Any]] | None
) -> None:
    """`originals` holds each module's names as the session last saw them, which a failed run may have changed."""
    modules = {path: sys.modules[file.module] for path, file in files.items()}
    originals = originals or {path: dict(vars(module)) for path, module in modules.items()}
    handles = {name: str(value) for name, value in workspace.namespace.items() if is_op_handle(value)}
    for path, file in files.items():
        workspace.files.libraries.adopt(file.name, originals[path].values())
    _take_back(workspace, {file.name for file in files.values()})
    for path, file in files.items():
        names = vars(modules[path])
        for name in [name for name, value in names.items() if not _outlasts_reload(workspace, file, name, value)]:
            del names[name]
    reimport({file.module: _compile(file, path) for path, file in files.items()})
    for path, file in files.items():
        workspace.files.by_path[path] = file
        _update_functions(modules[path], originals[path])
        _rebind(workspace.namespace, originals[path], vars(modules[path]))
    _look_up_again(workspace, handles)


def _take_back(workspace: Workspace, files: set[str]) -> None:
    engine = workspace.engine
    workspace.files.libraries.destroy(files)
    # The embedded `custom_op`, `register_fake` and `register_autograd` use no Library.
    for kernel in reversed(engine.own_kernels()):
        code = engine.kernel_code(kernel.op, kernel.key)
        if code is not None and code.file in files and code.via is not None and code.via.api != "Library":
            engine.remove_kernel(kernel.op, kernel.key)
    for op in engine.own_ops():
        if engine.describe(op).source.file in files:
            engine.remove_op(op)


def _outlasts_reload(workspace: Workspace, file: UserFile, name: str, value: object) -> bool:
    """A function that was deleted from the file must not go on working."""
    is_submodule = value is sys.modules.get(f"{file.module}.{name}", file)
    return name.startswith("__") or is_submodule or workspace.engine_names.get(name, file) is value


def _text_of(file: UserFile, path: str) -> str:
    if file.text is None:
        raise CommandError(f"cannot read {path} as Python")
    return file.text


def _compile(file: UserFile, path: str) -> CodeType:
    remember_source(file.name, _text_of(file, path))
    return compile(_text_of(file, path), file.name, "exec", dont_inherit=True)


def imports(file: UserFile, module: str) -> bool:
    """Whether the Python file has an `import` that takes the module, or a name from it."""
    if file.text is None or module.rpartition(".")[2] not in file.text:
        return False
    package = getattr(sys.modules.get(file.module), "__package__", None) or ""
    for node in ast.walk(ast.parse(file.text)):
        if isinstance(node, ast.Import) and any(f"{alias.name}.".startswith(f"{module}.") for alias in node.names):
            return True
        if isinstance(node, ast.ImportFrom) and (package or not node.level):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            parts = (f"{source}.{alias.name}" for alias in node.names)
            if any(module == (part if part in sys.modules else source) for part in parts):
                return True
    return False


def _update_functions(module: ModuleType, old_names: Mapping[str, object]) -> None:
    """Give the old functions and methods the new code, since kernels and objects of the session still hold them."""
    older = _older_functions.setdefault(module, {})
    for name, function in _functions(old_names, module):
        older.setdefault(name, WeakSet()).add(function)
    for name, new in _functions(vars(module), module):
        for old in older.get(name, ()):
            if old.__code__.co_freevars == new.__code__.co_freevars and set(new.__code__.co_freevars) <= {"__class__"}:
                old.__code__, old.__defaults__, old.__kwdefaults__ = new.__code__, new.__defaults__, new.__kwdefaults__


def _functions(names: Mapping[str, object], module: ModuleType, owner: str = "") -> Iterator[tuple[str, FunctionType]]:
    for name, value in list(names.items()):
        if isinstance(value, type) and value.__module__ == module.__name__ and not owner:
            yield from _functions(vars(value), module, f"{name}.")
        while isinstance(value, FunctionType | staticmethod | classmethod):
            if isinstance(value, FunctionType) and value.__globals__ is vars(module):
                yield owner + name, value
            name, value = f"{name}.wrapped", getattr(value, "__wrapped__", None)


def _rebind(namespace: dict[str, Any], old: Mapping[str, object], new: Mapping[str, object]) -> None:
    """Follow `from module import name`. A renamed import is found by identity, which is reliable only for callables."""
    callables = {id(value): name for name, value in old.items() if callable(value)}
    for name, value in list(namespace.items()):
        source = name if name in old and old[name] is value else callables.get(id(value), "__")
        if source in new and not source.startswith("__"):
            namespace[name] = new[source]


def _look_up_again(workspace: Workspace, handles: Mapping[str, str]) -> None:
    """Point variables that hold an op at its new definition. `handles` has each one's `ns.name[.overload]`."""
    for name, path in handles.items():
        handle = workspace.names.ops
        with contextlib.suppress(AttributeError, RuntimeError):
            for part in path.split("."):
                handle = getattr(handle, part)
            workspace.namespace[name] = handle
