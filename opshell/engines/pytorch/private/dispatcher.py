"""Keys, tables, libraries and op handles."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

from opshell.core.op_names import op_name
from opshell.engines.pytorch.private.lookup import HIDDEN_FILE, need, need_place, torch

# The way back from what engines change in PyTorch besides their registrations. The last engine to close takes it.
changes = contextlib.ExitStack()


def replace(owner: Any, name: str, value: object) -> None:
    """Set an attribute until the last engine closes."""
    if getattr(owner, name) is not value:
        changes.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)


format_values = need("_tensor_str._tensor_str")  # (tensor, indent) -> the text between "tensor(" and the dtype
FORMAT_VALUES = need_place("_tensor_str._tensor_str")

# Keys and key sets
DispatchKey = need("_C.DispatchKey")
DispatchKeySet = need("_C.DispatchKeySet")
parse_key = need("_C._dispatch_key_parse")
key_name = need("_C._dispatch_key_name")  # also right for the keys that the Python enum lacks
tensor_keys = need("_C._dispatch_keys")
_every_key = need("_C._dispatch_keyset_full")
keys_below = need("_C._dispatch_keyset_full_after")
included_keys = need("_C._dispatch_tls_local_include_set")
excluded_keys = need("_C._dispatch_tls_local_exclude_set")
ExcludeKeys = need("_C._ExcludeDispatchKeyGuard")
IncludeKey = need("_C._IncludeDispatchKeyGuard")
ForceKeys = need("_C._ForceDispatchKeyGuard")
EnablePythonDispatcher = need("_C._EnablePythonDispatcher")
DisablePythonDispatcher = need("_C._DisablePythonDispatcher")
DisableTorchFunction = need("_C.DisableTorchFunction")

# Ops and their tables
OpOverload = need("_ops.OpOverload")
all_op_names = need("_C._dispatch_get_all_op_names")
find_op = need("_C._dispatch_find_schema_or_throw")
parse_schema = need("_C.parse_schema")
dump = need("_C._dispatch_dump")
dump_table = need("_C._dispatch_dump_table")
has_kernel = need("_C._dispatch_has_kernel_for_dispatch_key")
has_fallback = need("_C._dispatch_has_backend_fallback")
has_computed_kernel = need("_C._dispatch_has_computed_kernel_for_dispatch_key")
computed_kernel = need("_C._dispatch_get_computed_kernel_for_dispatch_key")  # has .call_boxed(keys, *args, **kwargs)
set_missing_kernel_callback = need("_C._dispatch_set_report_error_callback")

# (kind, namespace, key, file, line) -> an object with define, impl, fallback and reset, which opshell does not watch.
open_library = need("_C._dispatch_library")


# By number, since PyTorch cannot parse the names of some of its keys.
KEYS = {key_name(key): key for key in map(DispatchKey, reversed(range(256))) if "UNKNOWN" not in key_name(key)}


def key_names(keys: Any) -> tuple[str, ...]:
    """The members of a key set, highest priority first."""
    members = repr(keys).removeprefix("DispatchKeySet(").removesuffix(")")
    return tuple(reversed(members.split(", "))) if members else ()


def key_set(*names: str) -> Any:
    return functools.reduce(DispatchKeySet.add, (KEYS[name] for name in names), DispatchKeySet(DispatchKey.Undefined))


@contextlib.contextmanager
def unobserved(*but_for: str) -> Iterator[None]:
    """Calls inside go straight to the backend, past modes, transforms, autograd, the tracer and all but these keys."""
    with DisableTorchFunction(), ForceKeys(*_unobserved_keys(but_for)):
        yield


@functools.cache
def _unobserved_keys(but_for: tuple[str, ...]) -> tuple[Any, Any]:
    layers = (_every_key() - keys_below(DispatchKey.Python)).add(DispatchKey.PythonDispatcher)
    return key_set("BackendSelect"), layers - key_set(*but_for)


def overload(op: str) -> Any:
    """The `torch.ops` overload with this full name."""
    name = op_name(op)
    return getattr(getattr(getattr(torch.ops, name.namespace), name.name), name.overload or "default")


def handle_of(op: str) -> Any:
    """The dispatcher's own handle for a full name. Raises RuntimeError when there is none."""
    return find_op(op_name(op).packet, op_name(op).overload)


def schema_of(op: str) -> Any:
    """PyTorch's FunctionSchema for a full name. Raises RuntimeError when there is none."""
    return handle_of(op).schema()


def registered_keys(op: str) -> set[str]:
    """The keys, alias keys too, at which an op has a kernel."""
    try:
        return {name for name, key in KEYS.items() if has_kernel(op, key)}
    except RuntimeError:  # the dispatcher does not know the name
        return set()


def names_behind(value: object) -> list[str]:
    """The full names of an overload, a packet's overloads or a `custom_op`. Empty for anything else."""
    value = value._opoverload if isinstance(value, _CustomOp) else value
    if isinstance(value, _Packet):
        return overloads_of(value._qualified_op_name)
    return [value.name()] if isinstance(value, OpOverload) else []


# C++ wraps the 1 of `x + 1` in a tensor, which reaches Python as a plain number, and boxed calls refuse to take it
# back. They do take numbers for Tensors while an op of the prims namespace runs, so such calls are made inside one.
TRAMPOLINE = "prims::_opshell_allow_numbers"
_pending = threading.local()


def _run_pending() -> None:
    box = _pending.box
    box.append(box[0]())


_takes_numbers = need("_C._should_allow_numbers_as_tensors")
_call_boxed = need("_C._dispatch_call_boxed")


@functools.cache
def _trampoline() -> Callable[[Any], None]:
    library = open_library("FRAGMENT", "prims", "", HIDDEN_FILE, 0)
    library.define(f"{TRAMPOLINE}() -> ()", "", ())
    library.impl(TRAMPOLINE, "CompositeExplicitAutograd", _run_pending, False)
    changes.callback(library.reset)
    changes.callback(_trampoline.cache_clear)
    enter: Callable[[Any], None] = _find_overload(TRAMPOLINE, "")[1]
    return enter


def allowing_numbers(call: Callable[[], Any]) -> Any:
    """Run a `call_boxed` or a `redispatch` that passes a Python number where the schema has a Tensor."""
    box = _pending.box = [call]
    try:
        _trampoline()(DispatchKey.CompositeExplicitAutograd)
    finally:
        _pending.box = None
    return box[1]


class _Redirected:
    """Is called where an overload had its C++ function. An overload hashes as that does, and may be a dict's key."""

    def __init__(self, op: Any, function: Callable[..., Any]) -> None:
        self.function, self._hash = function, hash(op)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.function, name)

    def __hash__(self) -> int:
        return self._hash


def take_numbers(op: Any, has_numbers: Callable[..., bool]) -> None:
    """Make calling an overload take numbers for Tensors, as only add, mul and a few more do."""
    strict = op._op
    if isinstance(strict, _Redirected) or _takes_numbers(op._opname):
        return

    def call(*args: Any, **kwargs: Any) -> Any:
        if has_numbers(args, kwargs):
            return allowing_numbers(lambda: _call_boxed(op._handle, *args, **kwargs))
        return strict(*args, **kwargs)

    replace(op, "_op", _Redirected(op, call))


# Libraries and handles
defined_in_python = need("library._defs")
_Namespace = need("_ops._OpNamespace")
_Packet = need("_ops.OpOverloadPacket")
_CustomOp = need("library.CustomOpDef")
_custom_ops = need("_library.custom_ops.OPDEFS")
_refresh_packet = need("_ops._refresh_packet")
_find_overload = need("_C._get_operation_overload")
_schemas_named = need("_C._jit_get_schemas_for_operator")


def replace_open_library(opener: Callable[..., Any]) -> None:
    """Every `torch.library.Library` made from now on registers through what `opener` returns."""
    replace(torch._C, "_dispatch_library", opener)


def destroy_with(library: Any, other: Any) -> None:
    """Make one `torch.library.Library` go when another does."""
    library._registration_handles.append(SimpleNamespace(destroy=other._destroy))


def replace_computed_kernel(lookup: Callable[[str, Any], Any]) -> None:
    """`torch.library.get_kernel` gives what `lookup(op, key)` returns from now on."""
    replace(torch._C, "_dispatch_get_computed_kernel_for_dispatch_key", lookup)


def dispatcher_handle(op: Any) -> Any:
    """An overload's C++ side, whose `redispatch_boxed(keys, *args, **kwargs)` reserves no keyword."""
    return op._handle


def kernel_at(op: str, key: str) -> Callable[..., Any]:
    """The kernel that is registered to exactly this key."""
    return functools.partial(overload(op)._op_dk, KEYS[key])


def overloads_of(name: str, with_script: bool = False) -> list[str]:
    """The full names of the overloads of `ns::name` that the dispatcher has, and if asked those of TorchScript."""
    names = []
    for schema in _schemas_named(name) if "::" in name else ():
        with contextlib.suppress(RuntimeError):
            if not with_script:
                find_op(name, schema.overload_name)
            names.append(f"{name}.{schema.overload_name}".rstrip("."))
    return list(dict.fromkeys(names))


def script_signature(op: str) -> str:
    """What TorchScript's registry, which is behind `torch.ops`, files a defined op under. Asking makes it do so."""
    schema = schema_of(op)
    _schemas_named(schema.name)
    arguments = [(str(argument.type), argument.name, argument.kwarg_only) for argument in schema.arguments]
    return repr((schema.name, arguments, [str(result.type) for result in schema.returns]))


def definition_place(op: str) -> str:
    """As the dumps word it: `registered at FILE:LINE`."""
    return str(handle_of(op).debug())


def tags_of(op: str) -> tuple[str, ...]:
    found = _find_overload(op_name(op).packet, op_name(op).overload)
    return tuple(tag.name for tag in found[2]) if found else ()


def hiding_attribute(op: str) -> str | None:
    """The attribute, if any, that `torch.ops` has for a purpose of its own where it would put this op."""
    namespace, name, overload_name = op_name(op)
    holder = getattr(torch.ops, namespace)
    if not isinstance(holder, _Namespace):
        return f"torch.ops.{namespace}"
    if hasattr(_Namespace, name) or name in vars(_Namespace(namespace)):
        return f"torch.ops.{namespace}.{name}"
    if hasattr(_Packet, overload_name) or overload_name in ("_op", "_dir", "_overload_names", "_qualified_op_name"):
        return f"torch.ops.{namespace}.{op_name(op).unqualified}"
    return None


def cached_packet(name: str) -> Any:
    """The packet that `torch.ops` holds for `ns::name` just now, or None."""
    namespace, base, _ = op_name(name)
    packet = vars(getattr(torch.ops, namespace)).get(base)
    return packet if isinstance(packet, _Packet) else None


def cache_packet(name: str, packet: Any) -> None:
    """Make `torch.ops` give this packet for `ns::name`, or with None look the name up afresh."""
    namespace, base, _ = op_name(name)
    _cache_attribute(getattr(torch.ops, namespace), base, packet)


def _cache_attribute(holder: Any, name: str, value: Any) -> None:
    vars(holder).pop(name, None)
    if name in holder._dir:
        holder._dir.remove(name)
    if value is not None:
        setattr(holder, name, value)
        holder._dir.append(name)


def take_overload(packet: Any, overload_name: str) -> Any:
    """Make a packet forget an overload. Returns it, or None if it was never looked up."""
    op = vars(packet).get(overload_name)
    if not isinstance(op, OpOverload):
        return None
    _cache_attribute(packet, overload_name, None)
    return op


def disarm_overload(op: Any, refuse: Callable[..., Any]) -> None:
    """Replace an overload's pointers into C++."""
    op._op, op._op_dk = _Redirected(op, refuse), refuse
    op._handle = SimpleNamespace(redispatch_boxed=refuse, schema=refuse, debug=refuse)


def rearm_overload(op: Any) -> None:
    """Point a disarmed overload at the op that now has its name."""
    fresh = overload(op.name())
    op._op, op._op_dk, op._handle = _Redirected(op, fresh._op), fresh._op_dk, fresh._handle


def disarm_packet(packet: Any, refuse: Callable[..., Any]) -> None:
    packet._op, packet._overload_names = _Redirected(packet, refuse), []


def refresh_packet(packet: Any) -> bool:
    """Point a packet at the overloads that its name has now. False when there are none."""
    try:
        _refresh_packet(packet)
    except (AssertionError, RuntimeError):
        return False
    return True


def custom_op_function(op: str) -> Callable[..., Any] | None:
    """The function that `custom_op` made this op of, if it did."""
    return getattr(_custom_ops.get(op), "_init_fn", None) if _custom_ops else None
