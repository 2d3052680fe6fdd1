"""`register_autograd`, `register_fake` and `custom_op`, as in `torch.library`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from opshell.core.errors import OpRuntimeError, OpValueError, UnknownOpError, UnsupportedError
from opshell.core.kernel_source import Via
from opshell.core.precedence import EXPLICIT, IMPLICIT
from opshell.core.schema import Schema, holds_tensors, parse_schema
from opshell.engines.embedded.dispatch.dispatcher import Handle
from opshell.engines.embedded.dispatch.kernels import python_kernel
from opshell.engines.embedded.dispatch.library import Library, caller_source
from opshell.engines.embedded.dispatch.operator import Kernel, Operator, Route
from opshell.engines.embedded.layers.autocast import casting_kernel
from opshell.engines.embedded.layers.autograd.custom import Function, autograd_kernel
from opshell.engines.embedded.layers.backend_select import backend_select
from opshell.engines.embedded.layers.inplace_or_view import counting_writes
from opshell.engines.embedded.tensor.array_kernels import tensors_in
from opshell.engines.embedded.tensor.dtypes import DType
from opshell.engines.embedded.tensor.runtime import Runtime


def register_autograd(
    runtime: Runtime,
    op: Any,
    backward: Function,
    /,
    *,
    setup_context: Function | None = None,
    lib: Library | None = None,
) -> None:
    """Give an op a gradient: `backward(ctx, *grads)`, and `setup_context(ctx, inputs, output)` to save for it."""
    operator = runtime.operator(_name_of(op))
    _register(runtime, lib, operator.full_name, "Autograd", _backward_kernel(operator, backward, setup_context))


def register_fake(runtime: Runtime, op: Any, func: Function | None = None, /, *, lib: Library | None = None) -> Any:
    """Give an op its Meta kernel, which makes empty results of the right shapes. Also a decorator."""

    def register(function: Function) -> Function:
        try:
            name = runtime.operator(_name_of(op)).full_name
        except UnknownOpError as error:
            raise OpRuntimeError(error.message, hint=error.hint) from None
        if IMPLICIT in runtime.kernels_of(name):
            raise OpRuntimeError(f"{name} is an implicit composite: the ops that it calls give its shapes on Meta")
        _register(runtime, lib, name, "Meta", python_kernel(function, caller_source(function, Via("register_fake"))))
        return function

    return register if func is None else register(func)


def custom_op(
    runtime: Runtime,
    name: str,
    fn: Function | None = None,
    /,
    *,
    mutates_args: str | Iterable[str],
    device_types: str | Iterable[str] | None = None,
    schema: str | None = None,
    tags: Sequence[Any] | None = None,
) -> Any:
    """Define `ns::name` from a function with type annotations. Also a decorator."""
    from opshell.engines.embedded.layers.inferred_schema import infer_schema

    def define(function: Function) -> CustomOp:
        if "::" not in name:
            raise OpValueError(f"a custom op's name needs a namespace: mine::{name}")
        parsed = parse_schema(name + (schema or infer_schema(function, mutates_args)))
        written = {argument.name for argument in parsed.arguments if argument.is_write}
        if schema and mutates_args != "unknown" and written != set(mutates_args):
            raise OpValueError(f"mutates_args must name what the schema writes: {', '.join(written) or 'nothing'}")
        if _has_keyword_only_tensor(parsed):
            raise UnsupportedError("custom_op takes no keyword-only tensors", hint="move them before the *")
        if device_types is not None and _is_factory(parsed) and not _takes_device(parsed):
            raise OpValueError(f"{name} takes no tensor, so only an argument `device` could choose its kernel")
        op = CustomOp(runtime, parsed, function, tags or ())
        op.register_kernel(device_types, function)
        return op

    return define if fn is None else define(fn)


class CustomOp:
    """What `custom_op` returns: the op, with methods that give it more kernels."""

    def __init__(self, runtime: Runtime, schema: Schema, function: Function, tags: Sequence[Any]) -> None:
        self._qualname = schema.full_name
        self.__doc__, self.__wrapped__ = function.__doc__, function
        self._runtime = runtime
        self._handles: list[Handle] = []
        previous = runtime.find(schema.full_name)
        if previous is not None and "custom_op" in vars(previous):
            vars(previous)["custom_op"]._destroy()  # running the definition again replaces it
        self._keep(runtime.define(schema, caller_source(function, Via("custom_op")), tags))
        self._opoverload = runtime.operator(schema.full_name)
        vars(self._opoverload)["custom_op"] = self
        source = caller_source(via=Via("custom_op"))._replace(label="custom_op")
        self._add("Autograd", autograd_kernel(self._no_backward, None, source))
        self._add("Meta", python_kernel(self._no_fake, source))
        if schema.is_mutable:
            self._add("ADInplaceOrView", Kernel(counting_writes, source))
        if _is_factory(schema) and _takes_device(schema):
            self._add("BackendSelect", Kernel(backend_select, source))

    def __call__(self, *args: Any, **named: Any) -> Any:
        return self._opoverload(*args, **named)

    def register_kernel(self, device_types: str | Iterable[str] | None, fn: Function | None = None, /) -> Any:
        def register(function: Function) -> Function:
            names = [device_types] if isinstance(device_types, str) else device_types
            for key in [EXPLICIT] if names is None else [self._runtime.device(name).backend for name in names]:
                self._add(key, _without_aliasing(python_kernel(function, caller_source(function, Via("custom_op")))))
            return function

        return register if fn is None else register(fn)

    def register_fake(self, fn: Function, /) -> Function:
        self._add("Meta", python_kernel(fn, caller_source(fn, Via("register_fake"))))
        return fn

    def register_autograd(self, backward: Function, /, *, setup_context: Function | None = None) -> None:
        self._add("Autograd", _backward_kernel(self._opoverload, backward, setup_context))

    def register_autocast(self, device_type: str, cast_inputs: DType) -> None:
        """Under autocast, cast the floating point arguments to this dtype."""
        key = self._runtime.device(device_type).autocast_key
        if key is None:
            raise OpValueError(f"PyTorch has no autocast key for the {device_type} device")
        source = caller_source()._replace(label=f"casts to {cast_inputs}")
        self._add(key, Kernel(partial(casting_kernel, cast_inputs), source))

    def _no_backward(self, *args: Any) -> None:
        raise OpRuntimeError(f"{self._opoverload.full_name} has no backward", hint="give it one with register_autograd")

    def _no_fake(self, *args: Any, **named: Any) -> None:
        if self._opoverload.schema.returns:
            name = self._opoverload.full_name
            raise OpRuntimeError(f"the shapes of {name}'s results are unknown", hint="give them with register_fake")

    def _add(self, key: str, kernel: Kernel) -> None:
        self._keep(self._runtime.register(self._opoverload.full_name, key, kernel))

    def _keep(self, handle: Handle) -> None:
        self._handles.append(handle)
        self._runtime.record(handle.remove)

    def _destroy(self) -> None:
        while self._handles:
            self._handles.pop().remove()

    def __repr__(self) -> str:
        return f"<custom op {self._opoverload.schema}>"


def _is_factory(schema: Schema) -> bool:
    return not any(holds_tensors(argument.type) for argument in schema.arguments)


def _has_keyword_only_tensor(schema: Schema) -> bool:
    return any(argument.kwarg_only and holds_tensors(argument.type) for argument in schema.arguments)


def _takes_device(schema: Schema) -> bool:
    return any(argument.name == "device" and "Device" in str(argument.type) for argument in schema.arguments)


def _without_aliasing(kernel: Kernel) -> Kernel:
    """A custom op's schema promises results with memory of their own, and PyTorch holds it to that."""

    def link(op: Operator, keys: int) -> Route:
        assert kernel.link is not None
        run = kernel.link(op, keys)

        def route(*values: Any) -> Any:
            result = run(*values)
            taken = [tensor.untyped_storage() for tensor in tensors_in(values)]
            for tensor in tensors_in(result):
                if tensor.untyped_storage() in taken:
                    message = f"a result of {op.full_name} shares memory with an argument or another result"
                    raise OpRuntimeError(message, hint="return a clone()")
                taken.append(tensor.untyped_storage())
            return result

        return run if op.is_view or any(returned.is_write for returned in op.schema.returns) else route

    return Kernel(link, kernel.source)


def _name_of(op: Any) -> str:
    op = getattr(op, "_opoverload", op)
    if not isinstance(op, str | Operator):
        raise OpValueError('name the op as "ns::name", or give one overload', hint="write ops.ns.name.default")
    return op if isinstance(op, str) else op.full_name


def _backward_kernel(op: Operator, backward: Function, setup_context: Function | None) -> Kernel:
    if op.schema.is_mutable or op.is_view or not op.schema.returns:
        message = f"only an op that returns new tensors and writes none can be given a backward, and not {op.schema}"
        raise OpRuntimeError(message, hint="`functional` derives such an op from a mutating one")
    if _has_keyword_only_tensor(op.schema):
        raise UnsupportedError(f"{op.full_name} has a keyword-only tensor, for which a backward cannot give a gradient")
    source = caller_source(backward, Via("register_autograd", setup_context=setup_context))
    return autograd_kernel(backward, setup_context, source)


def _register(runtime: Runtime, library: Library | None, name: str, key: str, kernel: Kernel) -> None:
    if library is None:
        runtime.record(runtime.register(name, key, kernel).remove)
    else:
        library._register(name, key, kernel)
