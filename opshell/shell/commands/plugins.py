"""`plugins`"""

from __future__ import annotations

import ast
import os
from importlib.machinery import ModuleSpec, PathFinder
from importlib.metadata import EntryPoint
from importlib.util import find_spec

from opshell.core.errors import OpshellError
from opshell.core.files import read_text
from opshell.shell.commands.invocation import Invocation
from opshell.shell.workspace.plugins import installed
from opshell.shell.workspace.state import Workspace
from opshell.tools.results import PluginList, PluginRow


def run(workspace: Workspace, invocation: Invocation) -> PluginList:
    rows = [_installed_row(entry, name in workspace.plugins) for name, entry in installed().items()]
    rows += [
        PluginRow(os.path.basename(path), path, "", True, _first_line_of_docstring(text))
        for path, text in workspace.plugin_texts.items()
    ]
    return PluginList(tuple(rows))


def _installed_row(entry: EntryPoint, loaded: bool) -> PluginRow:
    package = f"{entry.dist.name} {entry.dist.version}" if entry.dist else ""
    description = _first_line_of_docstring(_source_of(entry.value.partition(":")[0].strip()))
    if not description and entry.dist and "Summary" in entry.dist.metadata:
        description = entry.dist.metadata["Summary"]
    return PluginRow(entry.name, entry.value, package, loaded, description)


def _source_of(module: str) -> str:
    try:
        spec = _find_without_importing(module)
        return read_text(spec.origin).text if spec and spec.origin and spec.origin.endswith(".py") else ""
    except (ImportError, KeyError, OpshellError, ValueError):  # `load` will say what is wrong with it
        return ""


def _find_without_importing(module: str) -> ModuleSpec | None:
    """`find_spec` itself would import the packages around the module."""
    top, *parts = module.split(".")
    spec = find_spec(top)
    for part in parts:
        if spec is None or not spec.submodule_search_locations:
            return None
        spec = PathFinder.find_spec(part, list(spec.submodule_search_locations))
    return spec


def _first_line_of_docstring(source: str) -> str:
    try:
        return (ast.get_docstring(ast.parse(source)) or "").partition("\n")[0]
    except (SyntaxError, ValueError, RecursionError):
        return ""
