"""Defining ops and attaching kernels. Each step also registers how `undo` reverts it."""

from __future__ import annotations

import builtins
import keyword
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from opshell.core.errors import CommandError, Place
from opshell.core.kernel_source import KernelSource
from opshell.core.keys import has_memory
from opshell.core.op_names import FALLBACK, op_name
from opshell.core.precedence import IMPLICIT
from opshell.core.records import Registration, Source, TableEntry
from opshell.core.wording import short_name
from opshell.engines.protocol import Kernel, Undo
from opshell.shell.workspace import signatures
from opshell.shell.workspace.groups import keeping_group_served

if TYPE_CHECKING:
    from opshell.core.schema import Schema
    from opshell.shell.workspace.state import Workspace


def define(workspace: Workspace, schema: Schema, source: KernelSource) -> None:
    with _keeping_name_bound(workspace, schema.name):
        workspace.on_undo(workspace.engine.define(schema, source))


def remove_op(workspace: Workspace, op: str) -> None:
    with _keeping_name_bound(workspace, op):
        workspace.on_undo(workspace.engine.remove_op(op))


def bind_name(workspace: Workspace, op: str) -> None:
    """Let the op's bare name call it, if that name is free. The name goes when its last overload does."""
    qualified = op_name(op).packet
    library, name, _ = op_name(op)
    namespace = workspace.namespace
    owner, bound = workspace.bound_names.get(name, ("", None))
    if owner == qualified:
        del workspace.bound_names[name]
        if namespace.get(name) is bound:
            del namespace[name]
    is_taken = name in namespace or hasattr(builtins, name) or keyword.iskeyword(name)
    if is_taken or not workspace.engine.overloads(qualified):
        return
    namespace[name] = getattr(getattr(workspace.names.ops, library), name)
    workspace.bound_names[name] = (qualified, namespace[name])


@contextmanager
def _keeping_name_bound(workspace: Workspace, op: str) -> Iterator[None]:
    workspace.on_undo(lambda: bind_name(workspace, op))
    yield
    bind_name(workspace, op)


class Attachment:
    """A kernel or fallback that a command attached. Taking it back drops the reference, to free its tensors."""

    def __init__(self, workspace: Workspace, op: str, key: str, kernel: Kernel) -> None:
        self.op, self.key = op, key
        self.function = kernel.source.function
        self.outlasts_undo = False  # see Note [loading a file many times]
        if op == FALLBACK:
            detach, attached = workspace.engine.fallback(key, kernel), []
        else:
            detach = workspace.engine.impl(op, key, _waiting_for_device(workspace, key, kernel))
            attached = workspace.kernels.setdefault(op, [])
        entry = key, kernel
        attached.append(entry)

        def take_back() -> None:
            detach()
            del attached[next(index for index in reversed(range(len(attached))) if attached[index] is entry)]

        self._take_back: Undo | None = take_back

    def undo(self) -> None:
        if not self.outlasts_undo:
            self.take_back()

    def take_back(self) -> None:
        take_back, self._take_back, self.function = self._take_back, None, None
        if take_back is not None:
            take_back()


def attach(workspace: Workspace, op: str, key: str, kernel: Kernel) -> list[str]:
    """Attach a kernel. Gives the other ops of its group that are served by derived kernels now."""
    with keeping_group_served(workspace, op, key) as derived:
        attachment = Attachment(workspace, op, key, kernel)
        workspace.on_undo(attachment.undo)
    if workspace.running_loads:
        workspace.running_loads[-1].attachments.append(attachment)
    return derived


def _waiting_for_device(workspace: Workspace, key: str, kernel: Kernel) -> Kernel:
    """A kernel on arrays reads memory directly, so a device that defers its work must finish that first."""
    function = kernel.function
    if function is None or kernel.style != "arrays" or key == "CPU":
        return kernel

    def when_ready(*args: Any, **kwargs: Any) -> Any:
        if key in workspace.before_arrays:
            workspace.before_arrays[key]()
        return function(*args, **kwargs)

    return kernel._replace(function=when_ready)


def detach(workspace: Workspace, op: str, key: str) -> None:
    with keeping_group_served(workspace, op, key):
        workspace.on_undo(workspace.engine.remove_kernel(op, key))


def source_of(workspace: Workspace, function: Callable[..., Any] | None, place: Place) -> KernelSource:
    if function is workspace.names.fallthrough_kernel:
        function = None
    name = "fallthrough" if function is None else getattr(function, "__name__", type(function).__name__)
    return KernelSource(workspace.origin, place.file, place.line, str(name).strip("<>"), function)


def implement(
    workspace: Workspace, op: str, keys: Sequence[str], source: KernelSource, *, tensors: bool = False
) -> None:
    """What `impl` does. A source without a function is a fallthrough."""
    function = None if source.function is None else _fitted(source.function, workspace.engine.schema(op))
    if "Undefined" in keys:
        raise CommandError("Undefined takes no kernel", hint="CompositeExplicitAutograd serves calls without a key")
    for key in dict.fromkeys(keys):
        previous, composite_keys = _present_state(workspace, op, key)
        takes_arrays = has_memory(key) and not tensors
        kernel = Kernel(function, "arrays" if takes_arrays else "tensors", source._replace(takes_arrays=takes_arrays))
        derived = attach(workspace, op, key, kernel)
        workspace.notice(_attached_notice(op, key, source, previous, derived))
        if composite_keys:
            _warn_of_lost_autograd(workspace, op, key, composite_keys)


def set_fallback(workspace: Workspace, key: str, source: KernelSource) -> None:
    """What `fallback` does. A source without a function is a fallthrough."""
    if source.function is not None and not signatures.takes_an_op(source.function):
        raise CommandError(
            "this fallback cannot take an op and its arguments", hint="write lambda op, *args, **kwargs: …"
        )
    attach(workspace, FALLBACK, key, Kernel(source.function, "boxed", source))


def set_cpu_fallback(workspace: Workspace, key: str, place: Place) -> None:
    if not has_memory(key) or key == "CPU":
        raise CommandError(f"the CPU fallback is for another device with memory, and {key} is none")
    source = KernelSource(workspace.origin, place.file, place.line, "cpu fallback")
    attach(workspace, FALLBACK, key, Kernel(workspace.engine.cpu_fallback, "boxed", source))


def describe_source(source: Source) -> str:
    if source.is_authored and source.file:
        return f"from {Place(source.file, source.line)}"
    owners = {"builtin": "built in", "pytorch": "PyTorch's own", "extension": "an extension's"}
    return owners.get(source.origin, source.origin)


def _fitted(function: Callable[..., Any], schema: Schema) -> Callable[..., Any]:
    try:
        return signatures.fit(function, schema)
    except TypeError as error:
        raise CommandError(
            f"this kernel cannot take the arguments of {schema}: {error}",
            hint=f"a kernel gets every argument: lambda {signatures.parameter_list(schema)}: …",
        ) from None


def _attached_notice(op: str, key: str, source: KernelSource, previous: Source | None, derived: list[str]) -> str:
    what = "fallthrough" if source.function is None else "kernel"
    text = f"attached a {what} to {op} at {key}"
    if previous is not None:
        text = f"replaced the kernel of {op} at {key} ({describe_source(previous)})"
    return f"{text}; it also serves {' and '.join(map(short_name, derived))}" if derived else text


def _present_state(workspace: Workspace, op: str, key: str) -> tuple[Source | None, list[str]]:
    """The newest kernel at this key, and the autograd keys that a first one there could take from a composite."""
    if (newest := workspace.engine.kernel_code(op, key)) is not None:
        return newest.record, []  # `describe` lists every shadowed kernel, which would make many `impl`s quadratic
    registrations = workspace.engine.describe(op).registrations
    previous = next((registration.source for registration in registrations if registration.key == key), None)
    return previous, _autograd_keys_from_composite(workspace, op, registrations)


def _autograd_keys_from_composite(workspace: Workspace, op: str, registrations: Sequence[Registration]) -> list[str]:
    if all(registration.key != IMPLICIT for registration in registrations):
        return []
    entries = workspace.engine.table(op).entries
    return [key for key, entry in entries.items() if key.startswith("Autograd") and entry.served_from == IMPLICIT]


def _has_autograd(entry: TableEntry) -> bool:
    """A built-in formula that takes over does not count: it needs backward kernels that the backend lacks."""
    is_authored = entry.source is not None and entry.source.is_authored
    return entry.served_from == IMPLICIT or (is_authored and entry.served_from != "fallback")


def _warn_of_lost_autograd(workspace: Workspace, op: str, key: str, composite_keys: list[str]) -> None:
    entries = workspace.engine.table(op).entries
    lost = [name for name in composite_keys if not _has_autograd(entries[name])]
    if lost:
        autograd_key = lost[0] if len(lost) == 1 else "Autograd"
        workspace.warn(
            f"{op} is composite, and a {key} kernel takes its autograd away: {autograd_key} no longer decomposes it",
            f"give it a kernel at {autograd_key} too, or `undo` and implement the ops that it decomposes into",
        )
