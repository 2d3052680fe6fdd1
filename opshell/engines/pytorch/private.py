"""The one module that touches PyTorch's private API. Importing it checks that every piece is there.

The other modules take `torch` from here too, so that a missing PyTorch is reported in one place.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any

from opshell.errors import UsageError

try:
    import torch as torch
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise UsageError('this needs PyTorch, which is not installed: run pip install "opshell[torch]"') from None

TESTED_VERSIONS = ("2.13.0",)

# Registrations that give this as their file are opshell's plumbing, and appear in no table.
HIDDEN_FILE = "<opshell plumbing>"


def _need(path: str) -> Any:
    try:
        return functools.reduce(getattr, path.split("."), torch)
    except AttributeError:
        raise UsageError(
            f"PyTorch {torch.__version__} has no torch.{path}, which opshell needs",
            hint=f"opshell is tested with PyTorch {' and '.join(TESTED_VERSIONS)}",
        ) from None


# Keys and key sets
DispatchKey = _need("_C.DispatchKey")
DispatchKeySet = _need("_C.DispatchKeySet")
parse_key = _need("_C._dispatch_key_parse")
key_name = _need("_C._dispatch_key_name")  # also right for the keys that the Python enum lacks
tensor_keys = _need("_C._dispatch_keys")
keys_below = _need("_C._dispatch_keyset_full_after")
included_keys = _need("_C._dispatch_tls_local_include_set")
excluded_keys = _need("_C._dispatch_tls_local_exclude_set")
ExcludeKeys = _need("_C._ExcludeDispatchKeyGuard")
IncludeKey = _need("_C._IncludeDispatchKeyGuard")
ForceKeys = _need("_C._ForceDispatchKeyGuard")
EnablePythonDispatcher = _need("_C._EnablePythonDispatcher")
DisablePythonDispatcher = _need("_C._DisablePythonDispatcher")
DisableTorchFunction = _need("_C.DisableTorchFunction")

# Ops and their tables
OpOverload = _need("_ops.OpOverload")
all_op_names = _need("_C._dispatch_get_all_op_names")
find_op = _need("_C._dispatch_find_schema_or_throw")
parse_schema = _need("_C.parse_schema")
dump = _need("_C._dispatch_dump")
dump_table = _need("_C._dispatch_dump_table")
has_fallback = _need("_C._dispatch_has_backend_fallback")
has_computed_kernel = _need("_C._dispatch_has_computed_kernel_for_dispatch_key")
computed_kernel = _need("_C._dispatch_get_computed_kernel_for_dispatch_key")  # has .call_boxed(keys, *args, **kwargs)
set_missing_kernel_callback = _need("_C._dispatch_set_report_error_callback")

# (kind, namespace, key, file, line) -> an object with define, impl, fallback and reset, which opshell does not watch.
open_library = _need("_C._dispatch_library")


def key_names(keys: Any) -> tuple[str, ...]:
    """The members of a key set, highest priority first."""
    members = repr(keys).removeprefix("DispatchKeySet(").removesuffix(")")
    return tuple(reversed(members.split(", "))) if members else ()


def overload(op: str) -> Any:
    """The `torch.ops` overload with this full name."""
    namespace, _, rest = op.partition("::")
    name, _, overload_name = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), name), overload_name or "default")


def schema_of(op: str) -> Any:
    """PyTorch's FunctionSchema for a full name. Raises RuntimeError when there is none."""
    name, _, overload_name = op.partition(".")
    return find_op(name, overload_name).schema()


# C++ wraps the 1 of `x + 1` in a tensor, which reaches Python as a plain number, and boxed calls refuse to take it
# back. They do take numbers for Tensors while an op of the prims namespace runs, so such calls are made inside one.
TRAMPOLINE = "prims::_opshell_allow_numbers"
_pending = threading.local()


def _run_pending() -> None:
    box = _pending.box
    box.append(box[0]())


_trampoline_library = open_library("FRAGMENT", "prims", "", HIDDEN_FILE, 0)
_trampoline_library.define(f"{TRAMPOLINE}() -> ()", "", ())
_trampoline_library.impl(TRAMPOLINE, "CompositeExplicitAutograd", _run_pending, False)
_enter_trampoline = _need("ops.prims._opshell_allow_numbers.default._op_dk")


def allowing_numbers(call: Callable[[], Any]) -> Any:
    """Run a `call_boxed` or a `redispatch` that passes a Python number where the schema has a Tensor."""
    box = _pending.box = [call]
    try:
        _enter_trampoline(DispatchKey.CompositeExplicitAutograd)
    finally:
        _pending.box = None
    return box[1]
