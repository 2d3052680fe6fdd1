"""The schema and the kernels of a mutating op's functional twin. They use only Tensor methods, so suit both engines."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from opshell.core.errors import OpRuntimeError, OpValueError
from opshell.core.schema import Argument, Schema, holds_tensors
from opshell.core.strides import span
from opshell.core.trees import leaves, map_leaves

_MUTABLE_TYPES = ("Tensor", "Tensor?", "Tensor[]", "Tensor?[]", "Tensor[]?")


def why_no_twin(schema: Schema) -> str | None:
    if not schema.is_mutable:
        return "it mutates nothing, so it is functional already"
    if any(returned.alias_info for returned in schema.returns):
        return "it returns an alias of an argument"
    for argument in schema.arguments:
        if argument.is_write and str(argument.type.without_alias) not in _MUTABLE_TYPES:
            return f"it mutates '{argument.name}', which is no tensor, optional tensor or list of tensors"
    return None


def twin_schema(schema: Schema, name: str) -> Schema:
    """The same arguments, none of them written; the old results, and then each mutated argument."""
    if (reason := why_no_twin(schema)) is not None:
        raise OpValueError(f"{schema.full_name} can have no functional twin: {reason}")
    base, _, overload = name.partition(".")
    if not all(part.isascii() and part.isidentifier() for part in name.replace("::", ".", 1).split(".", 2)):
        raise OpValueError(f"{name!r} cannot be an op's name")
    arguments = [
        Argument(a.name, a.type.without_alias, a.kwarg_only, a.default_value, a.default_text) for a in schema.arguments
    ]
    results = [*schema.returns, *(argument for argument in schema.arguments if argument.is_write)]
    return Schema(base, overload, tuple(arguments), tuple(Argument("", each.type.without_alias) for each in results))


def twin_kernel(schema: Schema, mutable: Callable[..., Any]) -> Callable[..., Any]:
    """The twin's kernel: it calls the original on clones."""

    def clone_and_call(*args: Any, **named: Any) -> Any:
        values = by_name(schema, args, named)
        together = _copies_that_overlap_alike(schema, values)
        values = map_leaves(lambda leaf: together.get(id(leaf), leaf), values)
        copies = {id(copy) for copy in together.values()}
        clones = {
            argument.name: map_leaves(
                lambda leaf: leaf if leaf is None or id(leaf) in copies else leaf.clone(), values.get(argument.name)
            )
            for argument in schema.arguments
            if argument.is_write
        }
        values = {name: clones.get(name, value) for name, value in values.items()}
        result = mutable(*list(values.values())[: len(args)], **{name: values[name] for name in named})
        # A functional op's results may not share memory.
        written = map_leaves(lambda leaf: leaf.clone() if id(leaf) in copies else leaf, list(clones.values()))
        results = (*schema.results_in(result), *written)
        return results[0] if len(results) == 1 else results

    return clone_and_call


def _copies_that_overlap_alike(schema: Schema, values: dict[str, Any]) -> dict[int, Any]:
    """By `id`, copies of the tensors that share a storage with another, written one, on one new storage for each."""
    groups: dict[Any, list[tuple[Any, bool]]] = {}
    for argument in schema.arguments:
        for leaf in leaves(values.get(argument.name)) if holds_tensors(argument.type) else ():
            if str(getattr(leaf, "layout", "")).endswith("strided"):
                groups.setdefault(leaf.untyped_storage(), []).append((leaf, argument.is_write))
    copies = {}
    for group in groups.values():
        if len(group) < 2 or not any(is_written for _, is_written in group):
            continue
        tensors = [tensor for tensor, _ in group]
        if len({tensor.dtype for tensor in tensors}) > 1:
            raise OpRuntimeError(f"the twin of {schema.full_name} cannot take views of one memory in several dtypes")
        end = max(tensor.storage_offset() + span(tensor.shape, tensor.stride()) for tensor in tensors)
        memory = tensors[0].new_zeros([end])
        for tensor in tensors:
            copies[id(tensor)] = view = memory.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
            distinct = tuple(slice(None if stride else 1) for stride in tensor.stride())  # it may be expanded
            view[distinct].copy_(tensor[distinct])
    return copies


def functionalize_kernel(schema: Schema, twin: Callable[..., Any]) -> Callable[..., Any]:
    """The original's Functionalize kernel. The layer turns each `copy_` into a replacement of the value."""
    written = [argument.name for argument in schema.arguments if argument.is_write]
    count = len(schema.returns)

    def call_twin(*args: Any, **named: Any) -> Any:
        values = by_name(schema, args, named)
        returned = twin(*args, **named)
        results = [returned] if count + len(written) == 1 else returned
        for name, new in zip(written, results[count:], strict=True):
            _copy(values.get(name), new)
        return schema.as_returned(results[:count])

    return call_twin


def no_backward_error(twin: str) -> OpRuntimeError:
    hint = f'give it a gradient with register_autograd("{twin}", …)'
    return OpRuntimeError(f"{twin} was derived from a mutating op, and has no backward", hint=hint)


def by_name(schema: Schema, args: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
    """PyTorch leaves out the arguments that are at their defaults."""
    return {argument.name: value for argument, value in zip(schema.arguments, args, strict=False)} | named


def _copy(target: Any, new: Any) -> None:
    if isinstance(target, list | tuple):
        for member, new_member in zip(target, new, strict=True):
            _copy(member, new_member)
    elif target is not None:
        (target if target.shape == new.shape else target.resize_(new.shape)).copy_(new)
