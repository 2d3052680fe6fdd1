"""`@pointwise`: an elementwise kernel, with PyTorch's promotion and its shape rule."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from opshell.core.errors import OpRuntimeError
from opshell.engines.embedded.aten.rules import Function, kernel
from opshell.engines.embedded.aten.scalars import require_fit
from opshell.engines.embedded.tensor.dtypes import Array, NumpyType
from opshell.engines.embedded.tensor.geometry import broadcast_shapes
from opshell.engines.embedded.tensor.promotion import (
    BOOL,
    FLOAT32,
    FLOAT64,
    compute_type,
    floating,
    is_integral,
    result_type,
)
from opshell.engines.embedded.tensor.storage import blank, require_room

Promotion = Literal["same", "floating", "real", "own"]
Choice = Promotion | Callable[..., Promotion]


def pointwise(
    *names: str,
    operands: int = 1,
    result: Choice = "same",
    bools: bool = True,
    numbers_must_fit: bool = False,
    on_floats: np.ufunc | None = None,
) -> Callable[[Function], Function]:
    """The first `operands` arguments (arrays, numbers or None) are promoted together, 16-bit floats to float32.

    The result is cast to their common dtype (`same`), to float32 if that is integral (`floating`), to its real part's
    if it is complex (`real`), or is left as the function made it (`own`: comparisons). `result` may also be a function
    of the other arguments. Without `bools`, a bool operand is refused. A number that is too large for an integral
    dtype wraps around, as in `x + 300` on bytes, unless `numbers_must_fit`.

    With float32 and float64 operands, numbers stay Python numbers.
    """

    def add(function: Function) -> Function:
        general = functools.partial(_promoted_call, function, operands, result)
        if not bools:
            general = functools.partial(_without_bools, names[0], operands, general)
        if numbers_must_fit:
            general = functools.partial(_with_fitting_numbers, operands, general)
        fast = _with_shortcut(function, operands, general)
        fast.__dict__["__wrapped__"] = function
        kernel(*names, meta=functools.partial(_shape_rule, general), on_floats=on_floats, elementwise=True)(fast)
        return function

    return add


def ufunc(function: np.ufunc, *names: str, result: Promotion = "same", bools: bool = True) -> None:
    """An op that one of numpy's functions computes as it is."""

    @pointwise(*names, operands=function.nin, result=result, bools=bools, on_floats=function)
    def with_numpy(*operands: Any) -> Any:
        return function(*operands)


def _with_shortcut(function: Callable[..., Any], operands: int, general: Callable[..., Any]) -> Callable[..., Any]:
    """Nearly all calls are on float32 or float64 alone, where numpy already does what PyTorch does."""
    ndarray = np.ndarray

    def unary(x: Array, *rest: Any) -> Any:
        dtype = x.dtype
        return function(x, *rest) if dtype is FLOAT32 or dtype is FLOAT64 else general(x, *rest)

    def binary(x: Any, y: Any, *rest: Any) -> Any:
        if type(x) is ndarray and ((dtype := x.dtype) is FLOAT32 or dtype is FLOAT64):
            kind = type(y)
            if (y.dtype is dtype) if kind is ndarray else (kind is float or kind is int):
                return function(x, y, *rest)
        return general(x, y, *rest)

    return unary if operands == 1 else binary if operands == 2 else general


def _without_bools(name: str, count: int, general: Callable[..., Any], *values: Any) -> Any:
    if any(np.asarray(operand).dtype == BOOL for operand in values[:count]):
        raise OpRuntimeError(f"aten::{name} does not take bools", hint="convert with .int(); ~ inverts a mask")
    return general(*values)


def _with_fitting_numbers(count: int, general: Callable[..., Any], *values: Any) -> Any:
    common = result_type(*values[:count])
    for operand in values[:count]:
        if isinstance(operand, int) and is_integral(common):
            require_fit(operand, common)
    return general(*values)


def _promoted_call(function: Callable[..., Any], count: int, choice: Choice, *values: Any) -> Any:
    promotion = choice(*values[count:]) if callable(choice) else choice
    operands = values[:count]
    common = result_type(*operands)
    common = floating(common) if promotion == "floating" else common
    working = compute_type(common)
    require_room(broadcast_shapes(*(np.shape(operand) for operand in operands)), working.itemsize)
    if promotion == "own":  # 0.1 equals a float16's 0.1 only once it is rounded alike
        operands = tuple(_cast(operand, common) for operand in operands)
    outcome = np.asarray(function(*(_cast(operand, working) for operand in operands), *values[count:]))
    keeps_dtype = promotion in ("own", "real") and outcome.dtype != working
    return outcome if keeps_dtype else outcome.astype(common, copy=False)


def _cast(operand: Any, dtype: NumpyType) -> Array | None:
    return None if operand is None else np.asarray(operand).astype(dtype, copy=False)


def _shape_rule(general: Callable[..., Any], *values: Any) -> Array:
    """The dtype comes from running the kernel on single elements."""
    shape = broadcast_shapes(*(value.shape for value in values if isinstance(value, np.ndarray)))
    samples = [np.ones((1,) * min(v.ndim, 1), v.dtype) if isinstance(v, np.ndarray) else v for v in values]
    return blank(shape, general(*samples).dtype)
