"""The shapes and dtypes of the outputs that a foreign function fills."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opshell.core.errors import OpRuntimeError, UnsupportedError
from opshell.core.keys import BITS
from opshell.core.schema import Argument
from opshell.core.trees import map_leaves
from opshell.engines.embedded.dispatch.operator import Operator
from opshell.engines.embedded.layers.foreign.staging import Needs
from opshell.engines.embedded.tensor.devices import Device
from opshell.engines.embedded.tensor.dtypes import Array, dtype_of
from opshell.engines.embedded.tensor.memory import strides_of
from opshell.engines.embedded.tensor.runtime import runtime_of


def map_arrays(change: Callable[[Array], Any], value: Any) -> Any:
    return map_leaves(change, value, np.ndarray)


def new_returns(op: Operator) -> list[Argument]:
    """The returns that are not just a written argument again."""
    return [returned for returned in op.schema.returns if not returned.is_write]


def from_meta_kernel(op: Operator, values: Sequence[Any]) -> list[Any]:
    runtime = runtime_of(op)

    def on_meta(array: Array) -> Any:
        return runtime.allocate(array.shape, strides_of(array), array.dtype, runtime.meta)

    meta_values = [runtime.meta if isinstance(value, Device) else map_arrays(on_meta, value) for value in values]
    result = op.redispatch_values(BITS["Meta"], op.signature.bind(*op.signature.split(meta_values)))
    results = op.schema.results_in(result)
    return [each for returned, each in zip(op.schema.returns, results, strict=True) if not returned.is_write]


def from_rule(op: Operator, values: Sequence[Any], rule: Callable[..., Any]) -> list[Any]:
    args, named = op.signature.split(values)
    described, count = rule(*args, **named), len(new_returns(op))
    if count == 1:
        return [described]
    if not isinstance(described, tuple | list) or len(described) != count:
        raise _bad_rule(op, f"must describe {count} results")
    return list(described)


def allocate(op: Operator, descriptions: list[Any], needs: Needs) -> list[Any]:
    """An array for each new result, or a list of them for a `Tensor[]`."""

    def one(description: Any) -> Array:
        return needs.allocate(*_shape_and_dtype(op, description))

    outputs: list[Any] = []
    for returned, description in zip(new_returns(op), descriptions, strict=True):
        if str(returned.type) not in ("Tensor", "Tensor[]"):
            raise UnsupportedError(
                f"{op.full_name} returns {returned.type}, which cannot be allocated for a foreign function to fill",
                hint="leave `outputs` out, and let the function return its results",
            )
        if returned.type.kind == "List" and not isinstance(description, list | tuple):
            raise _bad_rule(op, "must describe a Tensor[] by a list")
        outputs.append(one(description) if returned.type.kind == "Tensor" else [one(each) for each in description])
    return outputs


def _shape_and_dtype(op: Operator, description: Any) -> tuple[tuple[int, ...], Any]:
    try:
        shape, dtype = (description.shape, description.dtype) if hasattr(description, "shape") else description
        sizes = tuple(map(operator.index, shape))
        if dtype is not None and min(sizes, default=0) >= 0:
            return sizes, dtype_of(np.dtype(dtype)).dtype
    except (TypeError, ValueError):
        pass
    raise _bad_rule(op, f"gave {description!r} for a result")


def _bad_rule(op: Operator, fault: str) -> OpRuntimeError:
    return OpRuntimeError(
        f"the `outputs` rule of {op.full_name} {fault}",
        hint="describe each result by a pair (shape, dtype), or by an argument that it is like",
    )
