"""Small tools for composite kernels and derivatives."""

from __future__ import annotations

from typing import Any

import numpy as np

from opshell.core.op_names import op_name
from opshell.engines.embedded.aten.rules import Aten, composite
from opshell.engines.embedded.tensor.dtypes import DType, dtype_of
from opshell.engines.embedded.tensor.promotion import result_type
from opshell.engines.embedded.tensor.tensor import Tensor


def call(aten: Aten, name: str, *values: Any) -> Any:
    """Call an overload by its name, with all of its arguments by position, keyword-only ones too."""
    _, base, overload = op_name(name)
    return getattr(getattr(aten, base), overload or "default").dispatch(list(values))


def synonym(name: str, target: str) -> None:
    """An op that only calls another with the same arguments."""

    @composite(name)
    def other_name(aten: Aten, *values: Any) -> Any:
        return call(aten, target, *values)


def with_number(name: str, target: str) -> None:
    """An overload with a number for one of its first two operands, which calls the overload for two tensors."""

    @composite(name)
    def number_as_tensor(aten: Aten, first: Any, second: Any, *rest: Any) -> Any:
        return call(aten, target, as_tensor(first, second), as_tensor(second, first), *rest)


def as_tensor(operand: Any, partner: Tensor) -> Tensor:
    """A number becomes a zero-dimensional CPU tensor that promotes with its partner as the number would."""
    if isinstance(operand, Tensor):
        return operand
    with np.errstate(all="ignore"):
        array = np.asarray(operand).astype(result_type(partner._array, operand))
    return partner._runtime.wrap(array, partner._runtime.cpu)


def common_dtype(*operands: Any) -> DType:
    """The dtype that these tensors and numbers promote to."""
    return dtype_of(result_type(*(getattr(operand, "_array", operand) for operand in operands)))
