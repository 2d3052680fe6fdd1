"""Python functions as kernels: how they are called, what they may return, and `redispatch` from inside them."""

from __future__ import annotations

import keyword
import sys
from collections.abc import Callable, Mapping, Sequence
from types import FrameType
from typing import Any, NamedTuple

from opshell.core import keys as key_bits
from opshell.core.errors import OpRuntimeError, nothing_below
from opshell.core.kernel_source import KernelSource
from opshell.core.precedence import candidates
from opshell.core.records import Origin
from opshell.engines.embedded.dispatch.codegen import generate, parameters
from opshell.engines.embedded.dispatch.conversion import Mismatch, describe_value
from opshell.engines.embedded.dispatch.keyset import DispatchKeySet, highest_key
from opshell.engines.embedded.dispatch.operator import Kernel, Operator, Route

# The global under which a route of a user's kernel keeps its op and key set, for `redispatch` to find on the stack.
HOP = "__hop__"


class RunningHop(NamedTuple):
    op: Operator
    keys: int
    source: KernelSource
    # For a kernel on arrays: calls a function on Tensors with arrays, given the values that the kernel was called with.
    with_arrays: Callable[[Callable[..., Any], Sequence[Any]], Callable[..., Any]] | None = None


def fallthrough_kernel() -> None:
    """Register this in place of a kernel to have calls skip the key."""
    raise OpRuntimeError("fallthrough_kernel is for registering, not for calling")


def source_of(function: Callable[..., Any], origin: Origin = "builtin", label: str = "") -> KernelSource:
    """A kernel source that names the function's own file and line."""
    code = getattr(function, "__code__", None)
    label = label or getattr(function, "__name__", type(function).__name__)
    return KernelSource(origin, code.co_filename if code else "", code.co_firstlineno if code else 0, label, function)


def python_kernel(
    function: Callable[..., Any], source: KernelSource, boxed: bool = False, with_keyset: bool = False
) -> Kernel:
    """A kernel that gets Tensors. Before them it gets its key set if it asks for that, and its op if it is boxed."""

    def link(op: Operator, keys: int) -> Route:
        values = parameters(len(op.schema.arguments))
        leading = ["keyset"] * with_keyset + ["op"] * boxed
        names = {
            "kernel": function,
            "op": op,
            "keyset": DispatchKeySet.from_raw_repr(keys),
            HOP: RunningHop(op, keys, source),
        }
        names |= {"T": op.dispatcher.conversions.tensor_type, "check": result_checker(op, keys, source)}
        one_tensor = [returned.type.kind for returned in op.schema.returns] == ["Tensor"]
        lines = [
            f"def route({', '.join(values)}):",
            f"    result = kernel({', '.join([*leading, *python_arguments(op, values)])})",
            f"    return {'result if type(result) is T else ' if one_tensor else ''}check(result)",
        ]
        return generate(lines, names)

    return Kernel(None if function is fallthrough_kernel else link, source)


def python_arguments(op: Operator, values: Sequence[str]) -> list[str]:
    """The text of a call's arguments, keyword-only ones by keyword. Their names may be Python's keywords."""
    positional, named = op.signature.split(values)
    if all(name.isascii() and name.isidentifier() and not _is_reserved(name) for name in named):
        return [*positional, *(f"{name}={value}" for name, value in named.items())]
    return [*positional, "**{" + ", ".join(f"{name!r}: {value}" for name, value in named.items()) + "}"]


def _is_reserved(name: str) -> bool:
    return keyword.iskeyword(name) or name == "__debug__"


def result_checker(op: Operator, keys: int, source: KernelSource) -> Callable[[Any], Any]:
    """Converts what a kernel returned to the schema's returns, or says how it does not fit."""
    returns = op.schema.returns
    converters = [op.dispatcher.conversions.converter(returned.type) for returned in returns]

    def convert(result: Any) -> Any:
        if len(returns) == 1:
            return converters[0](result)
        if op.schema.is_varret or (not returns and result is None):
            return result
        if not isinstance(result, tuple | list) or len(result) != len(returns):
            raise Mismatch
        # As in PyTorch's backward ops, one of several tensors may be left undefined.
        converted = tuple(
            None if item is None and returned.type.kind == "Tensor" else converter(item)
            for returned, converter, item in zip(returns, converters, result, strict=True)
        )
        return converted or None

    def check(result: Any) -> Any:
        try:
            return convert(result)
        except Mismatch:
            key = highest_key(keys)
            promised = ", ".join(str(returned.type) for returned in returns)
            count = f"{len(result)} values: " if isinstance(result, tuple) and len(returns) > 1 else ""
            raise OpRuntimeError(
                f"the {key} kernel of {op.full_name} ({source}) returned {count}{describe_value(result)}, "
                f"but the schema promises {promised if len(returns) == 1 else f'({promised})'}",
                hint=_result_hint(result, key),
            ) from None

    return check


def _result_hint(result: Any, key: str) -> str:
    if result is None:
        return "is a `return` missing?"
    if type(result).__name__ == "ndarray":
        return f"this kernel at {key} works on Tensors: wrap the array with from_numpy()"
    return "np.asarray() makes an array of a number" if isinstance(result, int | float) else ""


def can_take(function: Callable[..., Any], args: Sequence[Any], named: Mapping[str, Any]) -> bool:
    import inspect

    try:
        inspect.signature(function, follow_wrapped=False).bind(*args, **named)
    except TypeError:
        return False
    except ValueError:  # a built-in function has no signature to ask
        pass
    return True


def running_hop() -> tuple[Operator, int] | None:
    """The op and the keys of the innermost user's kernel. A kernel is not told which op it serves."""
    frame = _route_frame()
    return None if frame is None else frame.f_globals[HOP][:2]


def _route_frame() -> FrameType | None:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and HOP not in frame.f_globals:
        frame = frame.f_back
    return frame


def redispatch(*args: Any, **named: Any) -> Any:
    """Go on with the running kernel's call below its key, or at a backend key with the kernel that it shadows."""
    if (frame := _route_frame()) is None:
        raise OpRuntimeError("redispatch() goes on with the call that a kernel serves, but no kernel is running")
    op, keys, source, with_arrays = frame.f_globals[HOP]
    key = highest_key(keys)
    if key != "Undefined" and key not in key_bits.BACKENDS:
        return op.redispatch_values(keys & key_bits.below(key), op.signature.bind(args, named))
    route = _shadowed_route(op, key, keys, source)

    def call(*args: Any, **named: Any) -> Any:
        return route(*op.signature.bind(args, named))

    if with_arrays is None:
        return call(*args, **named)
    return with_arrays(call, [frame.f_locals[name] for name in parameters(len(op.schema.arguments))])(*args, **named)


def _shadowed_route(op: Operator, key: str, keys: int, source: KernelSource) -> Route:
    kernels, fallbacks = op.dispatcher.kernels_of(op.full_name), op.dispatcher.fallbacks
    stacks = (
        fallbacks[key] if name == "fallback" else kernels[name] for name in candidates(key, kernels, key in fallbacks)
    )
    newest_first = (kernel for stack in stacks for kernel in reversed(stack))
    next((kernel for kernel in newest_first if kernel.source is source), None)  # skip to the running kernel
    shadowed = next(newest_first, None)
    if shadowed is None or shadowed.link is None:
        raise nothing_below(op.full_name, key)
    return shadowed.link(op, keys)
