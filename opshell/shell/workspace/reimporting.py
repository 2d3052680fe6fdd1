"""Running modules again in place, in the order that their own `import` statements ask for."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Mapping
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType


def reimport(codes: Mapping[str, CodeType]) -> None:
    """Run each module's code in its existing namespace. One that another imports runs at that `import`."""
    modules = {name: sys.modules.pop(name) for name in codes}
    parents = {}
    for name, module in modules.items():
        package, _, child = name.rpartition(".")
        parent = modules.get(package) or sys.modules.get(package)
        if parent is not None and vars(parent).get(child) is module:
            parents[name] = vars(parent)
            del parents[name][child]  # or `from . import child` would take it without running it
    importer = _Importer(modules, codes)
    sys.meta_path.insert(0, importer)
    try:
        for name in codes:
            importlib.import_module(name)
    finally:
        sys.meta_path.remove(importer)
        for name, module in modules.items():  # those that failed, or were not reached
            sys.modules.setdefault(name, module)
            parents.get(name, {}).setdefault(name.rpartition(".")[2], module)


class _Importer(Loader):
    def __init__(self, modules: Mapping[str, ModuleType], codes: Mapping[str, CodeType]) -> None:
        self._modules, self._codes = modules, codes
        self._specs = {name: module.__spec__ for name, module in modules.items()}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in self._modules else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return self._modules[spec.name]

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        name = module.__spec__.name
        module.__spec__ = self._specs[name]
        exec(self._codes[name], vars(module))
