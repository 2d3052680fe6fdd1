"""Finding plugins, and running their `setup`."""

from __future__ import annotations

import ast
import importlib
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any

from opshell.core.errors import CommandError, OpshellError, UnsupportedError
from opshell.core.files import read_text
from opshell.shell.workspace.snippets import remember_source

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

    from opshell.shell.workspace.state import Workspace

GROUP = "opshell.backends"


def installed() -> dict[str, EntryPoint]:
    """The plugins that packages announce. None of them is imported."""
    from importlib.metadata import entry_points

    importlib.invalidate_caches()  # one may have been installed a moment ago
    return {entry.name: entry for entry in sorted(entry_points(group=GROUP), key=lambda entry: entry.name)}


def is_loaded(workspace: Workspace, name_or_path: str) -> bool:
    """A file that was edited since counts as another plugin."""
    text = workspace.plugin_texts.get(os.path.abspath(name_or_path))
    if text is None:
        return name_or_path in workspace.plugins
    file = workspace.files.by_path.get(os.path.realpath(name_or_path))
    return text == _read(name_or_path) and not (file and file.text is None)


def is_plugin_file(path: str) -> bool:
    """Whether the file has a `setup` that takes a session. Autograd's `setup(ctx, inputs, output)` is none."""
    try:
        tree = ast.parse(_read(path))
        names = compile(tree, path, "exec", dont_inherit=True).co_names
    except SyntaxError:
        return "setup" in _read(path)  # either way, loading it reports the error
    for node in tree.body:
        if isinstance(node, ast.FunctionDef) and node.name == "setup":
            return len(node.args.posonlyargs + node.args.args) - len(node.args.defaults) <= 1
    return "setup" in names


def load_named(workspace: Workspace, name: str) -> None:
    entries = installed()
    module = entries[name].module
    if module not in sys.modules:
        workspace.on_undo(lambda: _forget(module))
    _set_up(workspace, name, entries[name].load)
    workspace.assign("plugins", (*workspace.plugins, name))


def load_file(workspace: Workspace, path: str) -> None:
    text = _read(path)
    folder = os.path.dirname(os.path.abspath(path))
    if folder not in sys.path:
        sys.path.append(folder)  # as for a script: its neighbours can be imported, but hide no installed module
    with workspace.running_file(path):
        _set_up(workspace, path, lambda: _import(path, text))
    workspace.assign("plugins", tuple(dict.fromkeys((*workspace.plugins, os.path.abspath(path)))))
    workspace.assign("plugin_texts", workspace.plugin_texts | {os.path.abspath(path): text})


def _read(path: str) -> str:
    return read_text(path).text.replace("\r\n", "\n")


def _forget(module: str) -> None:
    """Let the next `load` import a plugin afresh: it may be mended by then, and may register as it is imported."""
    parts = [name for name in sys.modules if name == module or name.startswith(f"{module}.")]
    if all(str(getattr(sys.modules[name], "__file__", "")).endswith(".py") for name in parts):  # C cannot load twice
        for name in parts:
            del sys.modules[name]


def _import(path: str, text: str) -> ModuleType:
    # Its own name could hide a real module's, as `logging.py` would.
    module = ModuleType("opshell_plugin_" + os.path.splitext(os.path.basename(path))[0])
    module.__file__ = path
    sys.modules[module.__name__] = module
    remember_source(path, text)
    exec(compile(text, path, "exec", dont_inherit=True), vars(module))
    return module


def _set_up(workspace: Workspace, name: str, find: Callable[[], Any]) -> None:
    previous, workspace.origin = workspace.origin, "plugin"
    try:
        found = find()
        setup = getattr(found, "setup", None) if isinstance(found, ModuleType) else found
        if callable(setup):
            setup(workspace.host)
    except UnsupportedError as error:
        raise UnsupportedError(f"the plugin {name} cannot load, since {error.message}", hint=error.hint) from None
    except (Exception, SystemExit) as error:
        cause = error.message if isinstance(error, OpshellError) else f"{type(error).__name__}: {error}"
        first_line = cause.partition("\n")[0]
        raise CommandError(f"the plugin {name} failed, and was rolled back: {first_line}") from error
    finally:
        workspace.origin = previous
    if not callable(setup):
        raise CommandError(
            f"{name} is no plugin: it has no function setup(session)", hint="`opshell run FILE.py` runs plain Python"
        )
