"""Kernels that work on numpy arrays: opshell's own, and those that `impl` attaches at a backend with memory."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from opshell.core.errors import OpIndexError, OpRuntimeError, OpshellError, OpTypeError
from opshell.core.kernel_source import KernelSource
from opshell.core.schema import Type, holds_tensors
from opshell.core.trees import leaves, map_leaves
from opshell.engines.embedded.dispatch.codegen import as_tuple, generate, parameters
from opshell.engines.embedded.dispatch.conversion import NUMBERS
from opshell.engines.embedded.dispatch.kernels import HOP, RunningHop, python_arguments, result_checker
from opshell.engines.embedded.dispatch.operator import Kernel, Operator, Route, leaf
from opshell.engines.embedded.dispatch.signature import is_tensor
from opshell.engines.embedded.tensor.devices import Device
from opshell.engines.embedded.tensor.dtypes import KNOWN, Array, DType, dtype_of
from opshell.engines.embedded.tensor.memory import can_share, strides_of
from opshell.engines.embedded.tensor.promotion import FLOAT32, FLOAT64
from opshell.engines.embedded.tensor.runtime import Runtime, runtime_of
from opshell.engines.embedded.tensor.storage import address_of
from opshell.engines.embedded.tensor.tensor import Tensor

# PyTorch divides by zero in silence. numpy keeps its error state in a context variable, and running in a copy of a
# prepared context costs a tenth of `np.errstate`.
QUIET = contextvars.Context()
QUIET.run(np.seterr, all="ignore")

NUMPY_ERRORS = (ValueError, TypeError, IndexError, MemoryError, OverflowError, ZeroDivisionError)


def array_kernel(function: Callable[..., Any], source: KernelSource) -> Kernel:
    """A user's kernel. An argument that it returns, or a view of one, keeps its aliasing."""

    def link(op: Operator, keys: int) -> Route:
        values, arrays, lines, names = _prologue(op, keys)
        device, check = runtime_of(op).device_of(keys), result_checker(op, keys, source)

        def finish(result: Any, values: Sequence[Any]) -> Any:
            try:
                tensors = as_tensors(runtime_of(op), device, result, tensors_in(values), keep_views=True)
            except OpTypeError as error:
                raise OpRuntimeError(f"the kernel of {op.full_name} ({source}): {error.message}") from None
            return _require_written_returns(op, source, values, check(_as_numbers(op, result, tensors)))

        def with_arrays(call: Callable[..., Any], values: Sequence[Any]) -> Callable[..., Any]:
            as_tensor = partial(as_tensors, runtime_of(op), device, inputs=tensors_in(values), keep_views=True)
            return lambda *args, **named: as_arrays(call(*as_tensor(args), **as_tensor(named)))

        names |= {"kernel": function, "finish": finish, "KNOWN": KNOWN, HOP: RunningHop(op, keys, source, with_arrays)}
        lines.append(f"    result = kernel({', '.join(python_arguments(op, arrays))})")
        return generate(lines + _epilogue(op, values, "result.dtype in KNOWN"), names)

    return Kernel(link, source)


def built_in_array_kernel(
    function: Callable[..., Any], source: KernelSource, on_floats: np.ufunc | None = None
) -> Kernel:
    """A built-in kernel on arrays. It gets all values by position, and the memory that it returns is not copied.

    `on_floats` is called in its place for arrays that are all float32 or all float64, with the rest at their defaults.
    """

    def link(op: Operator, keys: int) -> Route:
        values, arrays, lines, names = _prologue(op, keys)
        runtime = runtime_of(op)
        device, written = runtime.device_of(keys), [a.is_write for a in op.schema.arguments]

        def finish(result: Any, values: Sequence[Any]) -> Any:
            for value, is_write in zip(values, written, strict=True):
                if is_write and result is getattr(value, "_array", value):
                    return value
            return _as_numbers(op, result, as_tensors(runtime, device, result, tensors_in(values), False))

        names |= {"kernel": function, "finish": finish, "quiet": QUIET.copy, "ERRORS": NUMPY_ERRORS}
        names["refusal"] = lambda error: as_refusal(op, error)
        call = f"quiet().run({', '.join(['kernel', *arrays])})"
        if on_floats is not None:
            names |= {"ufunc": on_floats, "FLOAT32": FLOAT32, "FLOAT64": FLOAT64}
            operands = ", ".join(arrays[: on_floats.nin])
            call = f"quiet().run(ufunc, {operands}) if {_all_floats(op, arrays, on_floats.nin)} else {call}"
        lines += [
            "    try:",
            f"        result = {call}",
            "    except ERRORS as error:",
            "        raise refusal(error) from None",
        ]
        return leaf(generate(lines + _epilogue(op, values), names))

    return Kernel(link, source)


def _all_floats(op: Operator, arrays: list[str], count: int) -> str:
    """The test that the first arguments are arrays of one wide float type, and the others at their defaults."""
    tests = [f"type({array}) is ndarray" for array in arrays[:count]]
    tests.append(f"((dtype := {arrays[0]}.dtype) is FLOAT32 or dtype is FLOAT64)")
    tests += [f"{array}.dtype is dtype" for array in arrays[1:count]]
    rest = zip(arrays[count:], op.schema.arguments[count:], strict=True)
    return " and ".join([*tests, *(f"{value} == {argument.default_value!r}" for value, argument in rest)])


def as_refusal(op: Operator, error: Exception) -> Exception:
    """numpy's complaint about a built-in kernel's arguments, as the error that PyTorch would raise."""
    if isinstance(error, OpshellError):
        return error
    is_index = isinstance(error, IndexError)
    return (OpIndexError if is_index else OpRuntimeError)(
        f"{op.full_name}: {str(error).strip() or 'not enough memory'}"
    )


def _prologue(op: Operator, keys: int) -> tuple[list[str], list[str], list[str], dict[str, Any]]:
    """The start of a route: its parameters, the names of their arrays, its first lines and its globals."""
    runtime = runtime_of(op)
    values = parameters(len(op.schema.arguments))
    arrays, lines = [], [f"def route({', '.join(values)}):"]
    for value, argument in zip(values, op.schema.arguments, strict=True):
        if argument.type.kind == "Tensor":
            or_number = f" if type({value}) not in NUMBERS else {value}" if op.signature.takes_numbers else ""
            lines.append(f"    x{value} = {value}._array{or_number}")
        elif _needs_conversion(argument.type):
            lines.append(f"    x{value} = as_arrays({value})")
        arrays.append(f"x{value}" if _needs_conversion(argument.type) else value)
    names = {"T": runtime.Tensor, "new": object.__new__, "ndarray": np.ndarray, "NUMBERS": NUMBERS}
    return (
        values,
        arrays,
        lines,
        names | {"as_arrays": as_arrays, "KEYS": runtime.device_of(keys).new_tensor_keys(keys)},
    )


def _epilogue(op: Operator, values: list[str], *conditions: str) -> list[str]:
    """The end of a route. The common case, one fresh array, is handled in line."""
    slow = [f"    return finish(result, {as_tuple(values)})"]
    if [returned.type for returned in op.schema.returns] != [Type("Tensor")]:
        return slow
    tests = ["type(result) is ndarray", "result.base is None", *conditions]
    for value, argument in zip(values, op.schema.arguments, strict=True):
        if is_tensor(argument.type):
            tests.append(f"result is not x{value}")
        elif holds_tensors(argument.type):
            return slow
    fresh = ["tensor = new(T)", "tensor._array = result", "tensor._keys = KEYS", "return tensor"]
    return [f"    if {' and '.join(tests)}:", *(f"        {line}" for line in fresh), *slow]


def _needs_conversion(type_: Type) -> bool:
    return type_.kind in ("Tensor", "ScalarType") or any(map(_needs_conversion, type_.elements))


def as_arrays(value: Any) -> Any:
    """A value as a kernel on arrays sees it."""
    if isinstance(value, Tensor):
        return value._array
    if type(value) in (list, tuple):
        return type(value)(map(as_arrays, value))
    if isinstance(value, dict):
        return {name: as_arrays(item) for name, item in value.items()}
    return value.dtype if isinstance(value, DType) else value


def tensors_in(value: Any) -> list[Tensor]:
    return leaves(value, Tensor)


def map_tensors(change: Callable[[Tensor], Any], value: Any) -> Any:
    return map_leaves(change, value, Tensor)


def as_tensors(runtime: Runtime, device: Device, result: Any, inputs: list[Tensor], keep_views: bool) -> Any:
    if isinstance(result, list | tuple):
        tensors = [as_tensors(runtime, device, item, inputs, keep_views) for item in result]
        return tensors if isinstance(result, list) else tuple(tensors)
    if isinstance(result, dict):
        return {name: as_tensors(runtime, device, item, inputs, keep_views) for name, item in result.items()}
    if not isinstance(result, np.ndarray | np.generic):
        return result
    array = np.asarray(result)
    dtype_of(array.dtype)
    owner = next((tensor for tensor in inputs if tensor._array is array), None)
    if owner is not None and keep_views:
        return owner
    if owner is None and array.base is not None:
        owner = next((tensor for tensor in inputs if np.may_share_memory(array, tensor._array)), None)
    if owner is not None and keep_views and can_share(array):
        offset, rest = divmod(address_of(array) - owner.untyped_storage().data_ptr(), array.itemsize)
        if not rest:
            return owner._view(array.shape, strides_of(array), offset, array.dtype)
    is_usable = owner is None and array.flags.writeable and (can_share(array) if keep_views else _is_dense(array))
    return runtime.wrap(array if is_usable else array.copy(), device)


def _is_dense(array: Array) -> bool:
    order = sorted(range(array.ndim), key=lambda dim: -array.strides[dim])
    return array.flags.c_contiguous or array.transpose(order).flags.c_contiguous


def _as_numbers(op: Operator, result: Any, tensors: Any) -> Any:
    """Where the schema promises no tensor, a numpy scalar is a Python number."""
    returns = op.schema.returns
    if len(returns) == 1:
        return tensors if holds_tensors(returns[0].type) else _plain(result)
    if not isinstance(result, tuple | list) or len(result) != len(returns):
        return tensors
    triples = zip(returns, result, tensors, strict=True)
    return tuple(tensor if holds_tensors(returned.type) else _plain(item) for returned, item, tensor in triples)


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _require_written_returns(op: Operator, source: KernelSource, values: Sequence[Any], result: Any) -> Any:
    """An in-place kernel that returns a new array has most likely not written its argument, and nobody would know."""
    results = op.schema.results_in(result)
    for index, returned in enumerate(op.schema.returns):
        if not returned.is_write or returned.type.kind != "Tensor":
            continue
        for argument, value in zip(op.schema.arguments, values, strict=True):
            if argument.type == returned.type and results[index] is not value:
                if results[index] is None or results[index].untyped_storage() is not value.untyped_storage():
                    raise OpRuntimeError(
                        f"the kernel of {op.full_name} ({source}) returned a new array, "
                        f"but the schema promises '{argument.name}' itself, written in place",
                        hint=f"write {argument.name}[...] = result, and return {argument.name}",
                    )
                results[index] = value
    return op.schema.as_returned(results)
