"""`foreign`, and the kernel that it makes. The kernel works on arrays, whether it is given those or Tensors."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np

from opshell.core.errors import OpRuntimeError, OpTypeError, OpValueError
from opshell.core.schema import Argument, holds_tensors
from opshell.core.trees import leaves
from opshell.engines.embedded.dispatch.conversion import NUMBERS
from opshell.engines.embedded.dispatch.kernels import can_take, running_hop
from opshell.engines.embedded.dispatch.operator import Operator
from opshell.engines.embedded.layers.foreign import dlpack, outputs
from opshell.engines.embedded.layers.foreign.outputs import map_arrays, new_returns
from opshell.engines.embedded.layers.foreign.pointers import Pointer, as_c_value, is_c_function
from opshell.engines.embedded.layers.foreign.staging import Needs, Staging
from opshell.engines.embedded.tensor.array_kernels import as_arrays, as_tensors, tensors_in
from opshell.engines.embedded.tensor.dtypes import Array, DType, dtype_of
from opshell.engines.embedded.tensor.runtime import Runtime, runtime_of

Function = Callable[..., Any]
Outputs = Function | Literal["meta"] | None


def foreign(
    runtime: Runtime,
    fn: Function,
    outputs: Outputs = None,
    *,
    from_dlpack: Function | None = None,
    pointers: bool = False,
    dtypes: Any = (),
    contiguous: bool | None = None,
    alignment: int = 1,
    cache: bool = False,
    context: Function | None = None,
) -> ForeignKernel:
    """A kernel that calls `fn(*arguments, *outputs)`, a function for another framework or in C, without copying.

    outputs      None if fn returns its results. Otherwise it fills them, and this gives their shapes and dtypes:
                 "meta" asks the op's Meta kernel; a function gets the arguments, and returns (shape, dtype) for each
    from_dlpack  makes the other framework's tensors, as torch.from_dlpack does; numpy's by default
    pointers     passes pointers for ctypes instead, each with .shape and .size; always so if fn is a ctypes function
    dtypes, contiguous, alignment
                 what fn needs; other memory is copied. By default only pointers need to be contiguous
    cache        passes cache=, a dict that lasts between calls
    context      makes the object to pass as context=, at the first call
    """
    for name, value in (("fn", fn), ("from_dlpack", from_dlpack), ("context", context)):
        if not callable(value) and (value is not None or name == "fn"):
            raise OpTypeError(f"foreign takes a function for `{name}`, not {type(value).__name__}")
    if not (outputs is None or callable(outputs) or (isinstance(outputs, str) and outputs == "meta")):
        raise OpValueError(f'`outputs` is a function, "meta" or None, not {outputs!r}')
    if type(alignment) is not int or alignment < 1 or alignment & (alignment - 1):
        raise OpValueError(f"`alignment` is a number of bytes and a power of two, not {alignment!r}")
    pointers = pointers or is_c_function(fn)
    if pointers and from_dlpack is not None:
        raise OpValueError("tensors cross as pointers or through `from_dlpack`, but not both")
    if cache and is_c_function(fn):
        raise OpValueError("a C function cannot take the cache, which is a dict", hint="keep its state in `context`")
    needs = Needs(_as_dtypes(dtypes), pointers if contiguous is None else contiguous, alignment)
    send = Pointer if pointers else partial(dlpack.send, from_dlpack=from_dlpack or np.from_dlpack)
    return ForeignKernel(fn, outputs, send, needs, _Kept(cache, context))


def _as_dtypes(given: Any) -> tuple[DType, ...]:
    try:
        return tuple(dtype_of(np.dtype(each)) for each in (given if isinstance(given, tuple | list) else [given]))
    except TypeError:
        raise OpTypeError(f"`dtypes` takes one or more of the session's dtypes, and not {given!r}") from None


class _Kept(threading.local):
    """What lasts between calls. Each thread has its own, so scratch space and library handles need no lock."""

    def __init__(self, has_cache: bool, make_context: Function | None) -> None:
        self._make_context = make_context
        self.values: dict[str, Any] = {"cache": {}} if has_cache else {}

    def keywords(self) -> dict[str, Any]:
        if self._make_context is not None and "context" not in self.values:
            self.values["context"] = self._make_context()
        return self.values


class ForeignKernel:
    def __init__(self, fn: Function, outputs: Outputs, send: Callable[[Array], Any], needs: Needs, kept: _Kept) -> None:
        self.__name__ = f"foreign {getattr(fn, '__name__', type(fn).__name__).strip('<>')}"
        self._fn = fn
        self._outputs = outputs
        self._send = send
        self._needs = needs
        self._kept = kept

    @property
    def cache(self) -> dict[str, Any] | None:
        return self._kept.values.get("cache")

    @property
    def context(self) -> Any:
        return self._kept.values.get("context")

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        op, keys = running_hop() or (None, 0)
        if op is None or len(args) + len(named) != len(op.schema.arguments):
            hint = "attach it with `impl OP CPU KERNEL`, and call the op"
            raise OpRuntimeError(f"{self.__name__} is a kernel, and takes the arguments of its op", hint=hint)
        runtime = runtime_of(op)
        device = runtime.device_of(keys)
        if device.is_meta:
            raise OpRuntimeError(
                f"the foreign kernel of {op.full_name} needs memory, and meta tensors have none",
                hint=f'register_fake("{op.full_name}", CALLABLE) gives the op a Meta kernel',
            )
        given = op.signature.place(args, named)
        new = self._compute(op, as_arrays(given), Staging(runtime, device, self._needs, op.full_name))
        if tensors := list(tensors_in(given)):
            new = as_tensors(runtime, device, new, tensors, keep_views=True)
        elif not leaves(given, np.ndarray):  # either kind of kernel may return Tensors
            new = map_arrays(lambda array: runtime.wrap(array, device), new)
        remaining = iter(new)
        results = [_written(op, given, each) if each.is_write else next(remaining) for each in op.schema.returns]
        return op.schema.as_returned(results)

    def _compute(self, op: Operator, values: list[Any], staging: Staging) -> list[Any]:
        """Gives the op's new results."""
        allocated = self._allocate(op, values)
        crossed = [self._cross(op, *pair, staging) for pair in zip(op.schema.arguments, values, strict=True)]
        to_fill = map_arrays(lambda array: self._send(staging.output(array)), allocated)
        args, named = op.signature.split(crossed)
        returned = self._call(op, [*args, *to_fill], named | self._kept.keywords())
        staging.copy_back()
        if self._outputs is not None or not new_returns(op):
            return allocated
        return _received(op, returned, staging)

    def _allocate(self, op: Operator, values: list[Any]) -> list[Any]:
        if self._outputs is None or not new_returns(op):
            return []
        if callable(self._outputs):
            return outputs.allocate(op, outputs.from_rule(op, values, self._outputs), self._needs)
        return outputs.allocate(op, outputs.from_meta_kernel(op, values), self._needs)

    def _cross(self, op: Operator, argument: Argument, value: Any, staging: Staging) -> Any:
        if self._send is Pointer and holds_tensors(argument.type) and type(value) in NUMBERS:
            raise OpRuntimeError(f"{op.full_name} got a number for '{argument.name}', and its kernel needs a pointer")
        is_viewed = argument.alias_info is not None and not argument.is_write

        def cross(array: Array) -> Any:
            return self._send(staging.argument(array, argument.name, argument.is_write, is_viewed))

        return map_arrays(cross, value)

    def _call(self, op: Operator, args: list[Any], named: dict[str, Any]) -> Any:
        fn = self._fn
        if is_c_function(fn):
            return self._call_c(op, [*args, *named.values()])
        try:
            return fn(*args, **named)
        except TypeError as error:
            if can_take(fn, args, named):
                raise
            raise self._misfit(op, error) from None

    def _call_c(self, op: Operator, values: list[Any]) -> Any:
        fn: Any = self._fn
        if self._outputs is None and any(holds_tensors(returned.type) for returned in new_returns(op)):
            raise self._misfit(op, "C cannot return a tensor, so it needs `outputs` to fill")
        if fn.argtypes is not None and len(fn.argtypes) != len(values):
            raise self._misfit(op, f"it has {len(fn.argtypes)} argtypes, for {len(values)} values")
        try:
            return fn(*(map(as_c_value, values) if fn.argtypes is None else values))
        except ctypes.ArgumentError as error:
            raise self._misfit(op, error) from None

    def _misfit(self, op: Operator, fault: object) -> OpTypeError:
        positional, named = op.signature.split([argument.name for argument in op.schema.arguments])
        filled = [returned.name or "output" for returned in new_returns(op)] if self._outputs is not None else []
        parameters = [*positional, *filled, *(f"{name}=" for name in (*named, *self._kept.values))]
        message = f"{self.__name__} does not fit {op.full_name}: {fault}"
        hint = f"it is called with ({', '.join(parameters)})"
        if self._outputs is None and new_returns(op):
            hint += '; if it fills outputs, describe them: foreign(fn, "meta"), or foreign(fn, lambda x, …: x)'
        return OpTypeError(message, hint=hint)

    def __repr__(self) -> str:
        return f"<{self.__name__}>"


def _written(op: Operator, given: Sequence[Any], returned: Argument) -> Any:
    """The argument that a return such as `Tensor(a!)` stands for."""
    pairs = zip(op.schema.arguments, given, strict=True)
    return next((value for argument, value in pairs if argument.alias_info == returned.alias_info), None)


def _received(op: Operator, result: Any, staging: Staging) -> list[Any]:
    """The new results among those that the function returned."""
    returns = op.schema.returns
    results = [result] if len(returns) == 1 else result
    if result is None and returns[0].type.kind != "Optional":
        hint = "if it fills output parameters, give `foreign` the argument `outputs`"
        raise OpRuntimeError(f"the foreign function of {op.full_name} returned nothing", hint=hint)
    if not isinstance(results, tuple | list) or len(results) != len(returns):
        raise OpRuntimeError(f"the foreign function of {op.full_name} must return {len(returns)} results")

    def receive(value: Any) -> Any:
        if isinstance(value, tuple | list):
            return [receive(item) for item in value]
        is_tensor = hasattr(value, "__dlpack__") or isinstance(value, np.generic)
        return staging.result(dlpack.receive(value)) if is_tensor else value

    pairs = zip(returns, results, strict=True)
    return [receive(value) if holds_tensors(each.type) else value for each, value in pairs if not each.is_write]
