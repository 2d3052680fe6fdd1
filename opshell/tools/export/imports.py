"""Which values a module can import, and which are the user's own and must be written out."""

from __future__ import annotations

import os
import sys
from typing import Any

from opshell.core.frames import PACKAGE_FOLDER, STANDARD_FOLDER

# Where people import these from, rather than where they are defined.
_PUBLIC_HOMES = ("builtins", "numpy", "numpy.linalg", "numpy.random", "operator", "torch", "torch.nn.functional")


def is_opshells(module: str) -> bool:
    return module.partition(".")[0] in ("opshell", "opshell_plugins")


def is_installed(module: str) -> bool:
    """Whether the module is Python's or an installed package's, and so can be counted on elsewhere."""
    package = module.partition(".")[0]
    if is_opshells(module) or package == "__main__":
        return False
    return package in sys.stdlib_module_names or "-packages" in (getattr(sys.modules.get(module), "__file__", "") or "")


def is_library_code(file: str) -> bool:
    """Whether the file is opshell's, Python's, numpy's or PyTorch's. Their code is imported, or not at all."""
    if "-packages" in file and not file.startswith(PACKAGE_FOLDER):
        return file.rpartition("-packages")[2].split(os.sep)[1] in ("numpy", "torch")
    return file.startswith((PACKAGE_FOLDER, STANDARD_FOLDER, "<frozen"))


def home_of(value: Any) -> tuple[str, str] | None:
    """The installed module that has this value, and the dotted name under which it does."""
    owner = getattr(value, "__objclass__", value)
    module = getattr(owner, "__module__", None) or type(value).__module__
    names = [
        name for name in (getattr(value, key, None) for key in ("__name__", "__qualname__")) if isinstance(name, str)
    ]
    names = names or [str(value).rpartition(".")[2]] * (module == "torch")  # a dtype, a layout, a memory format
    if not isinstance(module, str):
        return None
    public = module.removeprefix("_").partition("._")[0]
    for home in (public, *_PUBLIC_HOMES, module):
        for name in names:
            found: Any = sys.modules.get(home)
            for part in name.split("."):
                found = getattr(found, "__dict__", {}).get(part)
            if found is value and is_installed(home):
                return home, name
    return None
