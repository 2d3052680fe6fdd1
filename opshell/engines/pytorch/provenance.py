"""Who wrote a kernel: the user's own function and line, whoever registered it and whenever."""

from __future__ import annotations

import os
from collections.abc import Callable
from types import FunctionType
from typing import Any

from opshell.core.frames import PACKAGE_FOLDER
from opshell.core.kernel_source import KernelSource, Via, located
from opshell.core.precedence import ALIASES, candidates
from opshell.core.records import Origin, Source
from opshell.engines.pytorch import private
from opshell.engines.pytorch.private import kernel_objects, wrappers

LIBRARY_FILES = (private.TORCH_FOLDER + "library.py", private.TORCH_FOLDER + "_library" + os.sep)


def as_written(op: str, source: KernelSource) -> KernelSource:
    """The user's function behind a kernel. It is found late, since a custom op gets its backward after its kernels."""
    kernel = source.function
    if kernel is None or source.origin == "pytorch":
        return source
    twin = vars(kernel).get("via") if isinstance(kernel, FunctionType) else None  # from `register_functional_op`
    if isinstance(twin, Via):
        return source._replace(function=None, via=twin)
    function, via = wrappers.behind_kernel(kernel) or (wrappers.unwrapped(kernel), source.via)
    source = source._replace(function=function, via=via)
    named = wrappers.vmap_rule(function) or function
    if named is not None and not wrappers.is_wrapper(named):
        return source if _is_foreign(found := located(source, named)) else found
    # PyTorch added this kernel by itself, so the op's own function is the nearest thing that the user wrote.
    definition = private.custom_op_function(op)
    if definition is None:
        return source._replace(label="torch.library")
    return located(source, definition)._replace(label="custom_op")


def found_in_dispatcher(op: str, key: str, dumped: Source) -> KernelSource | None:
    """The newest kernel at a key, which opshell did not see being registered. None unless it is Python's."""
    kernel = newest_callable(op, key)
    if kernel is None:
        return None
    found = as_written(op, KernelSource("user", dumped.file, dumped.line, "", kernel, Via("Library")))
    return found._replace(origin=origin_of(found.file))


def newest_callable(op: str, key: str) -> Callable[..., Any] | None:
    """The Python callable on top at exactly this key, as it was registered."""
    registered = private.registered_keys(op)
    for runtime_key in sorted(ALIASES.get(key, (key,))) if key in registered else ():
        if runtime_key in private.KEYS and next(candidates(runtime_key, registered, False), None) == key:
            try:
                return kernel_objects.python_callable(op, runtime_key)
            except RuntimeError:  # the op has no schema yet, or this PyTorch has no table entry for that key
                continue
    return None


def origin_of(python_file: str) -> Origin:
    if python_file.startswith(private.TORCH_FOLDER):
        return "pytorch"
    return "extension" if "site-packages" in python_file or "dist-packages" in python_file else "user"


def _is_foreign(source: KernelSource) -> bool:
    """A kernel such as `torch.nn.functional.relu` is the user's by the line that registered it."""
    return source.file.startswith((private.TORCH_FOLDER, PACKAGE_FOLDER))
