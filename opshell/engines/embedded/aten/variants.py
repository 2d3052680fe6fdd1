"""The forms of an op (functional, in-place and out=), made from one another."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opshell.core.catalogue.facts import ACCUMULATING
from opshell.core.errors import OpRuntimeError
from opshell.core.keys import AUTOGRAD, NEEDS_GRAD
from opshell.engines.embedded.aten.kernels.memory import require_writable, resize_
from opshell.engines.embedded.dispatch.kernels import source_of
from opshell.engines.embedded.dispatch.operator import Kernel, Operator, Route, is_leaf, leaf
from opshell.engines.embedded.dispatch.signature import MISSING
from opshell.engines.embedded.tensor.array_kernels import QUIET, tensors_in
from opshell.engines.embedded.tensor.promotion import can_cast
from opshell.engines.embedded.tensor.runtime import Runtime, runtime_of
from opshell.engines.embedded.tensor.tensor import Tensor

Store = Callable[[Runtime, Tensor, Tensor], None]


def from_kernel(functional_name: str, kernel: Kernel) -> Kernel:
    """A backend's kernel that runs the functional one and stores its result, all in one hop."""

    def link(op: Operator, keys: int) -> Route:
        functional = op.dispatcher.operator(functional_name)
        assert kernel.link is not None
        compute = kernel.link(functional, keys)
        route = variant_route(op, functional, lambda values: compute(*values), _store_directly)
        return leaf(route) if is_leaf(compute) else route

    return Kernel(link, kernel.source)


def through_dispatcher(functional_name: str) -> Kernel:
    """A composite kernel that calls the functional op and `copy_`."""

    def link(op: Operator, keys: int) -> Route:
        functional = op.dispatcher.operator(functional_name)

        def compute(values: list[Any]) -> Any:
            if keys & NEEDS_GRAD and keys & AUTOGRAD and op.schema.arguments[0].is_write:
                values[0] = values[0].clone()  # the gradient may need what is about to be overwritten
            return functional.dispatch(values)

        return variant_route(op, functional, compute, _store_by_ops)

    return Kernel(link, source_of(through_dispatcher, label=f"{functional_name.partition('::')[2]}, then copy_"))


def through_writer(writer_name: str, meta: Kernel) -> Kernel:
    """A functional op's composite kernel, which allocates the results and has its in-place or out= form fill them."""

    def link(op: Operator, keys: int) -> Route:
        aten, writer = runtime_of(op).aten, op.dispatcher.operator(writer_name)
        assert meta.link is not None
        shape_rule = meta.link(op, keys)

        def route(*values: Any) -> Any:
            device = runtime_of(op).device_of(op.signature.keys_of(values))
            results = [
                aten.empty_strided.default(model.shape, model.stride(), dtype=model.dtype, device=device)
                for model in tensors_in(shape_rule(*values))
            ]
            if writer.schema.arguments[0].is_write:
                return writer.dispatch([aten.copy_.default(results[0], values[0]), *values[1:]])
            return writer.dispatch([*values, *results])

        return route

    return Kernel(link, source_of(through_writer, label=f"calls {writer_name.partition('::')[2]}"))


def variant_route(op: Operator, functional: Operator, compute: Callable[[list[Any]], Any], store: Store) -> Route:
    """An in-place or out= op's route: `compute` gets the functional op's values, and `store` each result."""
    runtime, arguments = runtime_of(op), op.schema.arguments
    outs = [index for index, argument in enumerate(arguments) if argument.is_out]
    targets = outs or [0]
    slots = {argument.name: index for index, argument in enumerate(arguments) if index not in outs}
    same_arguments = len(slots) == len(functional.schema.arguments)
    dtype_slot = slots["dtype"] if outs and functional.schema.name in ACCUMULATING else None

    def functional_values(values: Sequence[Any]) -> list[Any]:
        if same_arguments:
            found = list(values[: len(slots)])
            if dtype_slot is not None and found[dtype_slot] is None:
                found[dtype_slot] = values[outs[0]].dtype
            return found
        # A factory's out= form has no dtype or device: it takes them from `out`.
        out = values[targets[0]]
        options = {"dtype": out.dtype, "device": out.device}
        given = {name: values[index] for name, index in slots.items()}
        found = [given.get(a.name, options.get(a.name, MISSING)) for a in functional.schema.arguments]
        return [functional.signature.convert(index, value) for index, value in enumerate(found)]

    def route(*values: Any) -> Any:
        results = compute(functional_values(values))
        written = [values[index] for index in targets]
        for target, result in zip(written, results if len(written) > 1 else [results], strict=True):
            for tensor, new in zip(tensors_in(target), tensors_in(result), strict=False):
                _require_fit(op, tensor, new, may_resize=bool(outs))
                store(runtime, tensor, new)
        if not op.schema.returns:
            return None
        return written[0] if len(written) == 1 else tuple(written)

    return route


def _require_fit(op: Operator, target: Tensor, result: Tensor, may_resize: bool) -> None:
    if not can_cast(result._array.dtype, target._array.dtype):
        raise OpRuntimeError(
            f"{op.full_name}: the {result.dtype} result cannot be stored in a tensor of {target.dtype}"
        )
    if target.shape != result.shape and not may_resize:
        raise OpRuntimeError(
            f"{op.full_name}: the result has the shape {list(result.shape)}, "
            f"and cannot be stored in place in a tensor of {list(target.shape)}"
        )


def _store_directly(runtime: Runtime, target: Tensor, result: Tensor) -> None:
    if target.shape != result.shape:
        resize_(runtime, target, result.shape, None)
    require_writable(target)
    if not target.is_meta:
        QUIET.copy().run(np.copyto, target._array, result._values(), "unsafe")


def _store_by_ops(runtime: Runtime, target: Tensor, result: Tensor) -> None:
    if target.shape != result.shape:
        runtime.aten.resize_.default(target, result.shape)
    runtime.aten.copy_.default(target, result)
