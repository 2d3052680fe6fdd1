"""An engine in a new Python process, for work that a fork of this one cannot do."""

from __future__ import annotations

import os
import pickle
import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module

from opshell.core.catalogue import load_catalogue
from opshell.core.op_names import op_name
from opshell.engines.protocol import Engine
from opshell.engines.pytorch import memory, tables
from opshell.engines.pytorch.private import torch


def engine_with(modules: Sequence[str] = (), libraries: Sequence[str] = ()) -> Engine:
    from opshell.engines.pytorch.engine import PyTorchEngine

    for module in modules:
        import_module(module)
    for library in libraries:
        torch.ops.load_library(library)
    return PyTorchEngine(load_catalogue(), for_session=False)


def recipe(op: str, imports: Sequence[str], function: object) -> Callable[[], Engine] | None:
    """None if a kernel of the op, the device or the function exists only in this process."""
    by_file = {
        vars(module).get("__file__"): name for name, module in list(sys.modules.items()) if hasattr(module, "__dict__")
    }
    files = {each.source.file for each in tables.registrations(op) if each.source.origin not in ("pytorch", "builtin")}
    homes = [by_file.get(file, "__main__") for file in files if os.path.splitext(file)[1] in ("", ".py", ".ops")]
    if "__main__" in (*homes, getattr(function, "__module__", "")) or memory.device is not None:
        return None
    try:
        pickle.dumps(function)
    except (pickle.PicklingError, AttributeError, TypeError):
        return None
    # A package that is named like its namespace most often loads the compiled kernels.
    package = [name for name in [op_name(op).namespace] if name in sys.modules]
    return partial(engine_with, [*imports, *package, *homes], sorted(torch.ops.loaded_libraries))
