"""The kernels that run a loaded yaml's ops through the CPU, until the user writes real ones."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from opshell.core.errors import Place
from opshell.core.kernel_source import KernelSource
from opshell.core.records import Registration
from opshell.core.schema import returns_view
from opshell.core.trees import leaves, map_leaves
from opshell.core.wording import bare_name
from opshell.engines.protocol import Backend, Kernel
from opshell.shell.workspace import registering
from opshell.shell.workspace.lookup import is_defined, newest_kernel

if TYPE_CHECKING:
    from opshell.shell.workspace.state import Workspace

_GRADIENT_LABEL = "gradient of a stand-in"

# These are about where a tensor's memory is, so a copy on the CPU would give the wrong answer, or need them itself.
_ABOUT_MEMORY = frozenset(
    (
        *("empty", "empty_strided", "_copy_from", "_copy_from_and_resize", "resize_"),
        *("copy_", "clone", "_to_copy", "_local_scalar_dense", "item", "set_", "set_data", "resize_as_"),
        *("_unsafe_view", "_lazy_clone", "lift", "_pin_memory", "is_pinned", "is_set_to", "record_stream"),
        *("unsafe_split", "unsafe_split_with_sizes", "unsafe_chunk", "_has_compatible_shallow_copy_type"),
    )
)
# These functional twins are composites of `copy_` and its like, which every device has.
_TWINS_OF_MEMORY_OPS = ("copy", "resize", "resize_as", "set")


def underived_kernel(workspace: Workspace, op: str, key: str) -> Registration | None:
    """The op's kernel at exactly this key, passing over one that was derived from its group."""
    # A device's built-in kernel for an overrideable op only hands the call over to the fallback.
    passed_over = ("derived", "builtin") if "_overrideable" in op else ("derived",)
    registrations = workspace.engine.describe(op).registrations
    return next((found for found in registrations if found.key == key and found.source.origin not in passed_over), None)


def needs_stand_in(workspace: Workspace, backend: Backend, op: str, *, autograd: bool) -> bool:
    """Views, factories and memory ops keep the kernels that every device has, where there are any."""
    if op.startswith("aten::") and bare_name(op) in _TWINS_OF_MEMORY_OPS:
        return False
    if not _is_basic(workspace, op):
        return True
    return not autograd and workspace.engine.table(op).entries[backend.key].served_from in (None, "fallback")


def _is_basic(workspace: Workspace, op: str) -> bool:
    facts = workspace.catalogue.get(op)
    if facts is None:
        return returns_view(workspace.engine.schema(op))
    return facts.is_view or bare_name(op) in _ABOUT_MEMORY or "Device? device" in facts.schema_text


def attach(workspace: Workspace, backend: Backend, op: str, place: Place, *, autograd: bool) -> None:
    """Give the op a stand-in, unless it has a kernel at that key already."""
    source = KernelSource("stand-in", place.file, place.line, "through the CPU")
    if underived_kernel(workspace, op, backend.autograd_key if autograd else backend.key):
        return
    if autograd:
        kernel = Kernel(_differentiable(workspace, backend, op, yields_to_user=False), "boxed", source)
        registering.attach(workspace, op, backend.autograd_key, kernel)
        return
    registering.attach(workspace, op, backend.key, Kernel(workspace.engine.cpu_fallback, "boxed", source))
    facts = workspace.catalogue.get(op)
    # A backend kernel takes a composite op's gradient away, which loading a file must not do.
    has_gradient = facts is not None and facts.is_composite_implicit and facts.kind != "out"
    if has_gradient and workspace.engine.table(op).entries[backend.autograd_key].served_from != backend.autograd_key:
        function = _differentiable(workspace, backend, op, yields_to_user=True)
        kernel = Kernel(function, "boxed", source._replace(origin="derived", label=_GRADIENT_LABEL))
        workspace.on_undo(workspace.engine.impl(op, backend.autograd_key, kernel))


def detach(workspace: Workspace, backend: Backend, op: str) -> None:
    """Take the op's stand-ins away, but for those that lie under another kernel."""
    if not is_defined(workspace, op):
        return
    for key in (backend.key, backend.autograd_key):
        found = underived_kernel(workspace, op, key)
        if found and found.source.origin == "stand-in":
            registering.detach(workspace, op, key)
    top = newest_kernel(workspace, op, backend.autograd_key)
    if top and top.source.label == _GRADIENT_LABEL:
        workspace.on_undo(workspace.engine.remove_kernel(op, backend.autograd_key))


def _differentiable(workspace: Workspace, backend: Backend, op: str, *, yields_to_user: bool) -> Callable[..., Any]:
    """A kernel for the autograd key. Copies between devices have gradients, so the CPU's autograd does the work."""
    tensor_type, redispatch = workspace.engine_names["Tensor"], workspace.engine_names["redispatch"]

    def stand_in(handle: Any, /, *args: Any, **kwargs: Any) -> Any:
        tensors = leaves([*args, *kwargs.values()], tensor_type)
        below = workspace.engine.table(op).entries[backend.key]
        if below.served_from == backend.key and below.source:
            is_users = yields_to_user and below.source.origin != "stand-in"
            if is_users or not any(tensor.requires_grad for tensor in tensors):
                return redispatch(*args, **kwargs)

        copies = {id(tensor): tensor.to("cpu") for tensor in tensors}

        def on_cpu(value: Any) -> Any:
            return map_leaves(lambda tensor: copies[id(tensor)], value, tensor_type)

        declared = {id(tensor) for tensor in leaves(_written(workspace, op, args, kwargs), tensor_type)}
        # Some ops write what their schema does not declare, as batch norm does its running statistics.
        copied = {id(tensor): tensor for tensor in tensors if copies[id(tensor)] is not tensor}
        before = {number: _contents(workspace, copies[number]) for number in copied.keys() - declared}
        result = handle(*on_cpu(args), **on_cpu(kwargs))
        originals = {id(copies[number]): tensor for number, tensor in copied.items() if number in declared}
        for number, tensor in copied.items():
            if number in declared:
                _write_back(workspace, tensor, copies[number])
            elif _contents(workspace, copies[number]) != before[number]:
                _write_back(workspace, tensor.detach() if tensor.requires_grad else tensor, copies[number].detach())

        def on_device(tensor: Any) -> Any:
            return originals[id(tensor)] if id(tensor) in originals else tensor.to(backend.name)

        return map_leaves(on_device, result, tensor_type)

    return stand_in


def _written(workspace: Workspace, op: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    arguments = workspace.engine.schema(op).arguments
    given = dict(zip((argument.name for argument in arguments), args, strict=False)) | kwargs
    return [given.get(argument.name) for argument in arguments if argument.is_write]


def _contents(workspace: Workspace, tensor: Any) -> tuple[object, bytes]:
    values = workspace.engine.tensor_access().values(tensor)
    return values.shape, values.tobytes()


def _write_back(workspace: Workspace, tensor: Any, copy: Any) -> None:
    if tuple(tensor.shape) != tuple(copy.shape):
        workspace.engine.handle("aten::resize_")(tensor, list(copy.shape))
    workspace.engine.handle("aten::copy_")(tensor, copy)
