"""`functionalize(fn)`"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from opshell.core.errors import OpRuntimeError, OpTypeError
from opshell.core.keys import FUNCTIONALIZE
from opshell.engines.embedded.dispatch.threads import KeyGuard
from opshell.engines.embedded.layers.functionalize.tensors import (
    TRACKING,
    FunctionalTensor,
    Root,
    on_plain_tensors,
    unwrap,
    wrap,
)
from opshell.engines.embedded.layers.functionalize.views import Step
from opshell.engines.embedded.tensor.array_kernels import map_tensors, tensors_in
from opshell.engines.embedded.tensor.dtypes import contiguous_format
from opshell.engines.embedded.tensor.runtime import Runtime
from opshell.engines.embedded.tensor.tensor import Tensor


def functionalize(runtime: Runtime, function: Callable[..., Any], *, remove: str = "mutations") -> Callable[..., Any]:
    """The function without mutation: a write makes a new tensor, and written inputs are copied back at the end."""
    if not callable(function):
        raise OpTypeError(f"functionalize takes a function, not {type(function).__name__}")
    if remove not in ("mutations", "mutations_and_views"):
        raise OpRuntimeError(f'functionalize removes "mutations" or "mutations_and_views", not {remove!r}')
    local = runtime.local

    @functools.wraps(function)
    def functionalized(*args: Any, **named: Any) -> Any:
        if local.included & local.allowed & FUNCTIONALIZE:
            return function(*args, **named)  # already inside a functionalized function
        inputs = {id(tensor): tensor for tensor in tensors_in((args, named))}
        wrapped = _wrap_inputs(runtime, inputs)
        as_given = {key: wrap(tensor.read(), tensor.root, tensor.steps) for key, tensor in wrapped.items()}
        args, named = map_tensors(lambda tensor: wrapped[id(tensor)], (args, named))
        with KeyGuard(local, include=FUNCTIONALIZE, allow=FUNCTIONALIZE, exclude=TRACKING):
            result = function(*args, **named)
        with on_plain_tensors(runtime):
            result = map_tensors(unwrap if remove == "mutations" else _unwrapped_copy, result)
            for key, tensor in inputs.items():
                _write_back(tensor, as_given[key], wrapped[key])
        return result

    return functionalized


def _unwrapped_copy(tensor: Tensor) -> Any:
    plain = unwrap(tensor)
    return plain.clone(memory_format=contiguous_format) if getattr(tensor, "steps", ()) else plain


def _wrap_inputs(runtime: Runtime, inputs: dict[int, Tensor]) -> dict[int, FunctionalTensor]:
    """Inputs that share memory become views of one root, so that each sees the others' writes."""
    families: dict[object, dict[int, Tensor]] = {}
    for key, tensor in inputs.items():
        families.setdefault(tensor.untyped_storage(), {})[key] = tensor
    as_strided, as_dtype = runtime.operator("aten::as_strided"), runtime.operator("aten::view.dtype")
    wrapped = {}
    for family in families.values():
        first = max(family.values(), key=lambda tensor: tensor.requires_grad)  # no gradient passes `view(dtype)`
        if len(family) == 1:
            wrapped[id(first)] = wrap(first)
            continue
        base = first if first._base is None else first._base
        root = Root(base.as_strided([base.untyped_storage().nbytes() // base.itemsize], [1], 0))
        for key, tensor in family.items():
            size, stride, offset = tensor._placement()
            recast = () if tensor.dtype is base.dtype else (Step(as_dtype, (tensor.dtype,)),)
            wrapped[key] = wrap(tensor, root, (*recast, Step(as_strided, (list(size), list(stride), offset))))
    return wrapped


def _write_back(tensor: Tensor, as_given: FunctionalTensor, final: FunctionalTensor) -> None:
    if final.root is not as_given.root:  # it was resized
        tensor.resize_(final.shape).copy_(final.read())
        return
    if as_given.root.generation:
        tensor.copy_(as_given.read())
    if len(final.steps) > len(as_given.steps):  # by an op such as t_
        tensor.as_strided_(*final.read()._placement())
