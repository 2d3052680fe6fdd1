"""`register_autograd`, `register_fake` and `custom_op`, as in `torch.library`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from opshell.dispatch.dispatcher import Handle
from opshell.dispatch.kernels import python_kernel
from opshell.dispatch.library import Library, caller_source
from opshell.dispatch.operator import Kernel, Operator, Route
from opshell.dispatch.precedence import EXPLICIT
from opshell.dispatch.signature import holds_tensors
from opshell.errors import OpRuntimeError, OpValueError, UnsupportedError
from opshell.layers.autograd.custom import Function, autograd_kernel
from opshell.layers.inplace_or_view import inplace_or_view
from opshell.records import Via
from opshell.schema import parse_schema
from opshell.tensor.array_kernels import tensors_in
from opshell.tensor.runtime import Runtime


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
    _require_functional(operator)
    source = caller_source(backward, Via("register_autograd", setup_context=setup_context))
    _register(runtime, lib, operator.full_name, "Autograd", autograd_kernel(backward, setup_context, source))


def register_fake(runtime: Runtime, op: Any, func: Function | None = None, /, *, lib: Library | None = None) -> Any:
    """Give an op its Meta kernel, which makes empty results of the right shapes. Also a decorator."""

    def register(function: Function) -> Function:
        name = runtime.operator(_name_of(op)).full_name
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
) -> Any:
    """Define `ns::name` from a function with type annotations. Also a decorator."""
    from opshell.layers.inferred_schema import infer_schema

    def define(function: Function) -> CustomOp:
        if "::" not in name:
            raise OpValueError(f"a custom op's name needs a namespace: mine::{name}")
        op = CustomOp(runtime, name + (schema or infer_schema(function, mutates_args)), function)
        op.register_kernel(device_types, function)
        return op

    return define if fn is None else define(fn)


class CustomOp:
    """What `custom_op` returns: the op, with methods that give it more kernels."""

    def __init__(self, runtime: Runtime, schema_text: str, function: Function) -> None:
        schema = parse_schema(schema_text)
        self.__doc__, self.__wrapped__ = function.__doc__, function
        self._runtime = runtime
        self._handles: list[Handle] = []
        previous = runtime.find(schema.full_name)
        if previous is not None and "custom_op" in vars(previous):
            vars(previous)["custom_op"]._destroy()  # running the definition again replaces it
        self._keep(runtime.define(schema, caller_source(function, Via("custom_op"))))
        self._opoverload = runtime.operator(schema.full_name)
        vars(self._opoverload)["custom_op"] = self
        source = caller_source(via=Via("custom_op"))._replace(label="custom_op")
        self._add("Autograd", autograd_kernel(self._no_backward, None, source))
        self._add("Meta", python_kernel(self._no_fake, source))
        if schema.is_mutable:
            self._add("ADInplaceOrView", Kernel(inplace_or_view, source))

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
        _require_functional(self._opoverload)
        source = caller_source(backward, Via("register_autograd", setup_context=setup_context))
        self._add("Autograd", autograd_kernel(backward, setup_context, source))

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


def _require_functional(op: Operator) -> None:
    if op.schema.is_mutable or op.is_view or not op.schema.returns:
        message = f"only an op that returns new tensors and writes none can be given a backward, and not {op.schema}"
        raise OpRuntimeError(message, hint="`functional` derives such an op from a mutating one")
    if any(argument.kwarg_only and holds_tensors(argument.type) for argument in op.schema.arguments):
        raise UnsupportedError(f"{op.full_name} has a keyword-only tensor, for which a backward cannot give a gradient")


def _register(runtime: Runtime, library: Library | None, name: str, key: str, kernel: Kernel) -> None:
    if library is None:
        runtime.record(runtime.register(name, key, kernel).remove)
    else:
        library._register(name, key, kernel)
