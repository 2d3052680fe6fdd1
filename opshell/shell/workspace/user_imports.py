"""Lets the user's own `import` find the working directory, which is not on `sys.path`.

On `sys.path`, a stray `yaml.py` or `random.py` would run as soon as opshell, numpy or PyTorch imported that name.
"""

from __future__ import annotations

import importlib
import linecache
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import FrameType, ModuleType
from typing import Any

from opshell.core.frames import PACKAGE_FOLDER, STANDARD_FOLDER, is_standard

# A process has one module of each name, so the user's file would take the place of these for opshell too.
OWN_PACKAGES = {
    *("opshell", "opshell_plugins", "numpy", "ml_dtypes", "yaml", "torch", "torchgen"),
    *("rich", "textual", "prompt_toolkit", "pygments", "wcwidth", "typing_extensions"),
}


def is_users_file(path: str) -> bool:
    """Whether a file is one that the user may edit: it belongs neither to Python, nor to an installed package."""
    is_installed = "site-packages" in path or "dist-packages" in path
    return not (is_installed or path.startswith((PACKAGE_FOLDER, STANDARD_FOLDER, "<")))


def is_users_frame(frame: FrameType) -> bool:
    """Whether the code is neither the standard library's, nor opshell's, nor that of a package that opshell uses."""
    file = frame.f_code.co_filename
    module = str(frame.f_globals.get("__name__", ""))
    package = module.partition(".")[0]
    if file.startswith(PACKAGE_FOLDER) or package in OWN_PACKAGES or is_standard(package, file):
        return False
    # Generated code has a name in angle brackets, as typed code has, but it does not run in the session's namespace.
    return not file.startswith("<") or (module == "__main__" and file in linecache.cache)


def is_reserved(module: str) -> bool:
    package = module.partition(".")[0]
    return package in sys.stdlib_module_names or package in OWN_PACKAGES


def import_for_user(name: str) -> ModuleType:
    return importlib.import_module(name)


def find_in(folder: str, name: str) -> ModuleSpec | None:
    sys.path_importer_cache.pop(folder, None)  # the file may have been made a moment ago
    return PathFinder.find_spec(name, [folder])


class UserImports:
    """A finder that stands first in `sys.meta_path` while a statement runs."""

    def __init__(self, namespace: dict[str, Any], script_folders: Sequence[str]) -> None:
        self._namespace = namespace
        self._script_folders = script_folders
        self.requested: list[str] = []  # every module that was looked for, until somebody empties the list
        self.folders: set[str] = set()  # those in which it has found a module

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        self.requested.append(name)
        if path is not None or is_reserved(name) or not self._is_asked_by_user(sys._getframe(1)):
            return None
        return self.find(name)

    def find(self, name: str) -> ModuleSpec | None:
        """The module beside the running script, or else in the working directory."""
        for folder in (*self._script_folders[-1:], working_directory()):
            spec = find_in(folder, name) if folder else None
            if spec is None or (spec.origin is None and self._is_installed(name)):
                continue  # as in Python, a folder without `__init__.py` hides no installed module
            if spec.origin is None:
                spec.submodule_search_locations = [os.path.join(folder, name)]
            self.folders.add(folder)
            return spec
        return None

    def _is_installed(self, name: str) -> bool:
        others = (finder for finder in sys.meta_path if not isinstance(finder, UserImports))
        return any(finder.find_spec(name, None) for finder in others)

    def _is_asked_by_user(self, frame: FrameType | None) -> bool:
        while frame is not None and str(frame.f_globals.get("__name__")).startswith(("importlib", "_frozen_importlib")):
            frame = frame.f_back
        if frame is None:
            return False
        is_typed = frame.f_globals is self._namespace or frame.f_code is import_for_user.__code__
        return is_typed or is_users_file(frame.f_code.co_filename)


def working_directory() -> str:
    """Empty if it has been deleted."""
    try:
        return os.getcwd()
    except OSError:
        return ""
