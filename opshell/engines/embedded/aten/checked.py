"""`@checked`: a kernel whose shape rule also vets its arguments on the CPU, and what such rules have in common."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opshell.core.errors import OpRuntimeError
from opshell.core.wording import listed
from opshell.engines.embedded.aten.rules import Function, kernel
from opshell.engines.embedded.tensor.dtypes import FLOATING, Array, NumpyType
from opshell.engines.embedded.tensor.promotion import category, widened
from opshell.engines.embedded.tensor.storage import blank, require_room


def checked(*names: str, shapes: Callable[..., Any], writes: Sequence[int] = ()) -> Callable[[Function], Function]:
    """The kernel runs once `shapes` has accepted its arguments, and gets 16-bit floats as float32.

    Its results are given the shapes and dtypes that `shapes` promised, so the CPU and Meta cannot disagree.
    `writes` are the positions of arguments that it updates in place.
    """

    def add(function: Function) -> Function:
        for name in names:
            _register(name, function, shapes, writes)
        return function

    return add


def _register(name: str, function: Callable[..., Any], shapes: Callable[..., Any], writes: Sequence[int]) -> None:
    def shape_rule(*values: Any) -> Any:
        try:
            return shapes(*values)
        except OpRuntimeError as error:
            raise type(error)(f"aten::{name}: {error.message}", hint=error.hint) from None

    def run(*values: Any) -> Any:
        promised = shape_rule(*values)
        for model in promised if type(promised) is tuple else (promised,):
            if model is not None:
                require_room(model.shape, model.itemsize)
        results = function(*[value if at in writes else _as_computed(value) for at, value in enumerate(values)])
        if type(promised) is tuple:
            return tuple(_fitted(result, model) for result, model in zip(results, promised, strict=True))
        return _fitted(results, promised)

    run.__dict__["__wrapped__"] = function
    kernel(name, meta=shape_rule)(run)


def _as_computed(value: Any) -> Any:
    return widened(value) if type(value) is np.ndarray and value.itemsize == 2 else value


def _fitted(result: Any, model: Array | None) -> Array | None:
    if model is None:
        return None
    array = np.asarray(result, model.dtype, order="C")
    return array if array.shape == model.shape else array.reshape(model.shape)


def like(model: Array | None, wanted: bool = True) -> Array | None:
    """A shape rule's result with an argument's shape and dtype, as that argument's gradient has."""
    return blank(model.shape, model.dtype) if wanted and model is not None else None


def same_dtype(first: Array, *others: Array | None) -> NumpyType:
    for other in others:
        if other is not None and other.dtype != first.dtype:
            raise OpRuntimeError(
                f"the tensors must have one dtype, not {first.dtype} and {other.dtype}", hint="convert one with .to()"
            )
    dtype: NumpyType = first.dtype
    return dtype


def same_floating(first: Array, *others: Array | None) -> NumpyType:
    if first.dtype.kind != "f" and category(first.dtype) != FLOATING:
        raise OpRuntimeError(f"it takes floating point tensors, not {first.dtype}", hint="convert with .float()")
    return same_dtype(first, *others)


def require_shape(name: str, array: Array | None, shape: Sequence[int]) -> None:
    if array is not None and array.shape != tuple(shape):
        raise OpRuntimeError(f"{name} must have the shape {list(shape)}, not {list(array.shape)}")


def require_ndim(name: str, shape: Sequence[int], *allowed: int) -> None:
    if len(shape) not in allowed:
        counts = listed(allowed, "or")
        plural = "" if allowed == (1,) else "s"
        raise OpRuntimeError(f"{name} must have {counts} dimension{plural}, and has the shape {list(shape)}")
