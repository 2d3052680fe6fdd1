"""Lets one kernel of a backend serve the rest of its functional, in-place and out= group.

A derived kernel is always the newest at its key. So each change to a group first removes its derived kernels, and
afterwards derives new ones from the kernels that the group has then.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from opshell.core.kernel_source import KernelSource
from opshell.core.keys import has_memory
from opshell.core.op_names import op_name
from opshell.core.precedence import NON_FUNCTIONAL
from opshell.core.records import Registration
from opshell.core.wording import short_name
from opshell.engines.protocol import Kernel
from opshell.shell.workspace.derived import Deriver
from opshell.shell.workspace.lookup import newest_kernel

if TYPE_CHECKING:
    from opshell.core.catalogue import Group
    from opshell.shell.workspace.state import Workspace

# A derived kernel stores a result with `resize_` and `copy_`, and cannot move a tensor to other memory.
_NEVER_DERIVED = ("aten::copy_", "aten::resize_", "aten::resize_as_", "aten::set_")


@contextmanager
def keeping_group_served(workspace: Workspace, op: str, key: str) -> Iterator[list[str]]:
    """Around a change to the op's kernels at this key. Afterwards the list holds the ops that derive from this one."""
    derived: list[str] = []
    facts = workspace.catalogue.get(op) if has_memory(key) and op.startswith("aten::") else None
    if facts is None or facts.group is None:
        yield derived
        return
    group = facts.group
    for member in (group.functional, group.inplace, group.out):
        newest = newest_kernel(workspace, member, key)
        if member and newest and newest.source.origin == "derived":
            workspace.on_undo(workspace.engine.remove_kernel(member, key))
    yield derived
    for member, provider, function in list(_derivations(workspace, group, facts.structured, key)):
        source = KernelSource("derived", provider.source.file, provider.source.line, f"from {short_name(provider.op)}")
        workspace.on_undo(workspace.engine.impl(member, key, Kernel(function, "tensors", source)))
        if provider.op == op:
            derived.append(member)


def _derivations(
    workspace: Workspace, group: Group, structured: bool, key: str
) -> Iterator[tuple[str, Registration, Callable[..., Any]]]:
    deriver = Deriver(workspace, key)
    functional, out = newest_kernel(workspace, group.functional, key), newest_kernel(workspace, group.out, key)
    if structured and out and _provides(out) and _gives_way(functional, out):
        provider = out
        members = [op for op in (group.functional, group.inplace) if op and not _is_composite(workspace, op, key)]
    elif functional and _provides(functional):
        provider = functional
        members = [op for op in (group.inplace, group.out) if op]
    else:
        return
    for member in members:
        if op_name(member).packet in _NEVER_DERIVED:
            continue
        if _gives_way(newest_kernel(workspace, member, key), provider) and (function := deriver.kernel(member, group)):
            yield member, provider, function


def _provides(registration: Registration) -> bool:
    source = registration.source
    return not registration.fallthrough and (source.is_authored or source.origin == "stand-in")


def _gives_way(present: Registration | None, provider: Registration) -> bool:
    return present is None or (present.source.origin == "stand-in" and provider.source.is_authored)


def _is_composite(workspace: Workspace, op: str, key: str) -> bool:
    """PyTorch's own composite for a structured op already leads to the out= kernel."""
    entry = workspace.engine.table(op).entries[key]
    return entry.served_from == NON_FUNCTIONAL and entry.source is not None and entry.source.origin == "pytorch"
