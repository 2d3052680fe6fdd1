"""`register_functional_op` on PyTorch's dispatcher."""

from __future__ import annotations

from typing import Any

from opshell.core.errors import OpTypeError
from opshell.core.kernel_source import Via
from opshell.core.op_names import op_name
from opshell.core.schema import Schema
from opshell.core.trees import leaves, map_leaves
from opshell.engines.functional_twins import (
    by_name,
    functionalize_kernel,
    no_backward_error,
    twin_kernel,
    twin_schema,
)
from opshell.engines.pytorch import private, tables
from opshell.engines.pytorch.private import functionalization, torch
from opshell.engines.transforms import OpFunction


def register_functional_op(lib: Any, new_name: str, mutable_op: Any) -> None:
    """Define `new_name` as the functional twin of a mutating op, and functionalize that op with it."""
    if not hasattr(mutable_op, "overloadpacket"):
        raise OpTypeError("register_functional_op takes one overload of the op", hint="write ops.ns.name.default")
    schema = tables.schema(mutable_op.name())
    new_schema = twin_schema(schema, new_name)
    lib.define(str(new_schema))
    twin = private.overload(f"{lib.ns}::{op_name(new_schema.full_name).unqualified}")
    for op, key, kernel in (
        (twin, "CompositeExplicitAutograd", twin_kernel(schema, mutable_op)),
        (twin, "Autograd", _without_backward(twin)),
        (mutable_op, "Functionalize", functionalize_kernel(schema, _on_true_views(schema, twin))),
    ):
        kernel.__name__ = "functional twin"
        kernel.__dict__["via"] = Via("register_functional_op", op=schema.full_name)
        _library_for(op, lib).impl(op, kernel, key)


def _on_true_views(schema: Schema, twin: OpFunction) -> OpFunction:
    """`remove="mutations_and_views"` makes each view a copy, so the twin would not see which arguments overlap."""

    def call(*args: Any, **named: Any) -> Any:
        values = by_name(schema, args, named)
        written = leaves([values.get(each.name) for each in schema.arguments if each.is_write], torch.Tensor)
        tensors = leaves((args, named), torch.Tensor)
        views: dict[int, torch.Tensor] = {}
        for storage in {tensor.untyped_storage() for tensor in written}:
            sharing = [tensor for tensor in tensors if tensor.untyped_storage() is storage]
            if len({functionalization.unwrap(tensor).untyped_storage() for tensor in sharing}) > 1:
                views.update(zip(map(id, sharing), functionalization.as_true_views(sharing), strict=True))
        args, named = map_leaves(lambda tensor: views.get(id(tensor), tensor), (args, named), torch.Tensor)
        return twin(*args, **named)

    return call


def _library_for(op: Any, lib: Any) -> Any:
    """A library registers only in its own namespace. One for another goes when `lib` does."""
    if op.namespace == lib.ns:
        return lib
    other = torch.library.Library(op.namespace, "IMPL")
    private.destroy_with(lib, other)
    return other


def _without_backward(twin: Any) -> Any:
    """An Autograd kernel of our own, since `register_autograd` refuses keyword-only tensors such as `out`."""
    autograd_keys = private.key_set("AutogradCPU", "AutogradOther")

    def backward(ctx: Any, *grads: Any) -> None:
        raise no_backward_error(twin.name())

    def forward(ctx: Any, results: list[Any], *inputs: Any) -> tuple[Any, ...]:
        return tuple(results)

    tie = type("NoBackward", (torch.autograd.Function,), {"forward": forward, "backward": backward})

    def kernel(*args: Any, **named: Any) -> Any:
        with private.ExcludeKeys(autograd_keys):
            result = twin(*args, **named)
        inputs = [tensor for tensor in leaves((args, named), torch.Tensor) if tensor.requires_grad]
        if inputs and torch.is_grad_enabled():
            # This gives the results their history.
            tie.apply(leaves(result, torch.Tensor), *inputs)  # type: ignore[attr-defined]
        return result

    return kernel
