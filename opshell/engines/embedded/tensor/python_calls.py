"""Tensor methods and factories bind their arguments more freely than `ops` does, and refuse with a TypeError."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from opshell.core.errors import OpRuntimeError, OpTypeError
from opshell.engines.embedded.dispatch.operator import Operator

_NUMPY_SPELLINGS = {"axis": "dim", "keepdims": "keepdim"}


def call_again(
    error: OpRuntimeError, overloads: Sequence[Operator], args: Sequence[Any], named: Mapping[str, Any]
) -> Any:
    """Retry a call whose arguments did not fit, this time accepting numpy's keywords, and tensors for numbers."""
    if any(op.signature.mismatch(args, named, False) is None for op in overloads):
        raise error
    named = {_NUMPY_SPELLINGS.get(name, name): value for name, value in named.items()}
    for op in overloads:
        scalars = {argument.name for argument in op.schema.arguments if argument.type.without_optional.kind == "Scalar"}
        names = [argument.name for argument in op.schema.arguments] + [""] * len(args)
        new_args = [_number(value) if name in scalars else value for name, value in zip(names, args, strict=False)]
        new_named = {name: _number(value) if name in scalars else value for name, value in named.items()}
        if op.signature.mismatch(new_args, new_named, False) is None:
            return op(*new_args, **new_named)
    raise OpTypeError(error.message, hint=error.hint) from None


def _number(value: Any) -> Any:
    is_constant = hasattr(value, "_keys") and not value.ndim and not value.requires_grad
    return value.item() if is_constant else value
