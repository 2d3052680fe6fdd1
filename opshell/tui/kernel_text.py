"""A kernel as text: its source for reading, and a script that registers it again."""

from __future__ import annotations

import inspect
import textwrap

from opshell.core.kernel_source import KernelSource
from opshell.core.keys import has_memory
from opshell.core.op_names import op_name
from opshell.core.records import TableEntry
from opshell.core.wording import bare_name, short_name
from opshell.engines.protocol import serving_code
from opshell.shell.workspace.signatures import parameter_list
from opshell.shell.workspace.state import Workspace


def kernel_source(workspace: Workspace, source: KernelSource) -> str:
    """Empty when there is no Python to show."""
    typed = _as_typed(workspace, source)
    return typed if typed.startswith("lambda") else _definition(source) or typed


def kernel_script(workspace: Workspace, op: str, entry: TableEntry) -> str:
    """The user's own kernel as it was written, or else the start of one to take this key."""
    source = serving_code(workspace.engine, op, entry)
    if source is None or source.origin != "user" or source.function is None:
        return _new_kernel(workspace, op, entry.key)
    if source.via and (source.via.api != "Library" or source.via.with_keyset):
        return _new_kernel(workspace, op, entry.key)  # its function does not take the op's arguments as `impl` would
    command, definition = _command(workspace, op, entry), _definition(source)
    if source.label == "block" and definition:
        return command + ":\n" + definition.partition("\n")[2]
    name = getattr(source.function, "__name__", "")
    expression = _as_typed(workspace, source)
    if definition and expression in ("", name) and _is_defined_here(workspace, source.function):
        return f"{definition}\n\n{command} {name}"
    return f"{command} {expression}" if expression else _new_kernel(workspace, op, entry.key)


def _as_typed(workspace: Workspace, source: KernelSource) -> str:
    return next((text for function, text in list(workspace.typed.items()) if function is source.function), "")


def _definition(source: KernelSource) -> str:
    try:
        return textwrap.dedent(inspect.getsource(source.function)).rstrip() if source.function else ""
    except (OSError, TypeError, SyntaxError):
        return ""


def _is_defined_here(workspace: Workspace, function: object) -> bool:
    """Whether running its `def` again in the session gives the same function."""
    is_top_level = getattr(function, "__qualname__", "").isidentifier()
    return is_top_level and getattr(function, "__globals__", None) is workspace.namespace


def _command(workspace: Workspace, op: str, entry: TableEntry) -> str:
    """The command that put this kernel in its place, up to its CALLABLE."""
    if entry.served_from == "fallback":
        return f"fallback {_key_name(workspace, entry.key)}"
    key = entry.served_from or entry.key
    attached = workspace.kernels.get(op, ())
    takes_arrays = any(kernel.style == "arrays" and kernel.source.record == entry.source for _, kernel in attached)
    flag = "--tensors " if has_memory(key) and not takes_arrays else ""
    return f"impl {flag}{_shortest_name(workspace, op)} {_key_name(workspace, key)}"


def _shortest_name(workspace: Workspace, op: str) -> str:
    """The short name, unless one of the session's own ops hides it."""
    name, namesakes = short_name(op), workspace.engine.own_ops_named(bare_name(op))
    hidden = any(own != op and op_name(own).unqualified == name for own in namesakes)
    return op if hidden else name


def _key_name(workspace: Workspace, key: str) -> str:
    backend = workspace.backend
    return backend.name if backend and backend.key == key == "PrivateUse1" else key


def _new_kernel(workspace: Workspace, op: str, key: str) -> str:
    parameters = parameter_list(workspace.engine.schema(op))
    header = f"impl {_shortest_name(workspace, op)} {_key_name(workspace, key)}:"
    if has_memory(key):
        return f"{header}\n    # gets {parameters or 'nothing'}; tensors are numpy arrays\n    return "
    positional, _, keywords = parameters.partition("*, ")
    passed = positional + ", ".join(f"{name}={name}" for name in keywords.split(", ") if name)
    return f"{header}\n    return redispatch({passed})"
