"""Tensor methods and Python operators that are ATen ops. Each is built for a session when first used."""

from __future__ import annotations

import numbers
from collections import namedtuple
from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from opshell.core.errors import OpRuntimeError
from opshell.engines.embedded.dispatch.codegen import generate
from opshell.engines.embedded.dispatch.conversion import NUMBERS
from opshell.engines.embedded.dispatch.namespaces import choosing
from opshell.engines.embedded.dispatch.operator import Operator
from opshell.engines.embedded.dispatch.signature import MISSING
from opshell.engines.embedded.tensor.python_calls import call_again

if TYPE_CHECKING:
    from opshell.engines.embedded.tensor.runtime import Runtime
    from opshell.engines.embedded.tensor.tensor import Tensor

Method = Callable[..., Any]

# Each operator's op for a tensor on the other side, and for a number.
_ARITHMETIC = {
    "add": ("add.Tensor", "add.Tensor"),
    "sub": ("sub.Tensor", "sub.Tensor"),
    "mul": ("mul.Tensor", "mul.Tensor"),
    "truediv": ("div.Tensor", "div.Tensor"),
    "mod": ("remainder.Tensor", "remainder.Scalar"),
    "and": ("bitwise_and.Tensor", "bitwise_and.Scalar"),
    "or": ("bitwise_or.Tensor", "bitwise_or.Scalar"),
    "xor": ("bitwise_xor.Tensor", "bitwise_xor.Scalar"),
    "lshift": ("bitwise_left_shift.Tensor", "bitwise_left_shift.Tensor_Scalar"),
    "rshift": ("bitwise_right_shift.Tensor", "bitwise_right_shift.Tensor_Scalar"),
}
_BINARY: dict[str, tuple[str, str | None]] = {
    **_ARITHMETIC,
    **{f"i{name}": (ops[0].replace(".", "_."), ops[1].replace(".", "_.")) for name, ops in _ARITHMETIC.items()},
    **{f"r{name}": _ARITHMETIC[name] for name in ("add", "mul", "and", "or", "xor")},
    **{name: (f"{name}.Tensor", f"{name}.Scalar") for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    "rsub": ("rsub.Tensor", "rsub.Scalar"),
    "floordiv": ("floor_divide", "floor_divide"),
    "ifloordiv": ("floor_divide_.Tensor", "floor_divide_.Tensor"),
    "pow": ("pow.Tensor_Tensor", "pow.Tensor_Scalar"),
    "ipow": ("pow_.Tensor", "pow_.Scalar"),
    "matmul": ("matmul", None),
}
_UNARY = {"neg": "neg", "pos": "positive", "abs": "abs", "invert": "bitwise_not"}


class _Unbuilt:
    """A placeholder in a session's Tensor class until it is needed. `__getattr__` would slow every attribute."""

    __slots__ = ("build", "name", "runtime")

    def __init__(self, runtime: Runtime, name: str, build: Callable[[Runtime, str], Method]) -> None:
        self.runtime = runtime
        self.name = name
        self.build = build

    def __get__(self, tensor: Tensor | None, owner: type) -> Any:
        with self.runtime.setting_up():
            method = self.build(self.runtime, self.name)
        setattr(self.runtime.Tensor, self.name, method)
        return method.__get__(tensor, owner)


def aten_methods(runtime: Runtime, base: type) -> dict[str, object]:
    """The methods that a session's subclass adds to `Tensor`."""
    names = (name for name in runtime.catalogue.method_names() if not hasattr(base, name))
    return {
        **{name: _Unbuilt(runtime, name, _named_method) for name in names},
        **{f"__{name}__": _Unbuilt(runtime, f"__{name}__", _binary_operator) for name in _BINARY},
        **{f"__{name}__": _Unbuilt(runtime, f"__{name}__", _unary_operator) for name in _UNARY},
    }


def _binary_operator(runtime: Runtime, name: str) -> Method:
    tensor_op, number_op = _BINARY[name.strip("_")]
    with_tensor = runtime.operator(f"aten::{tensor_op}")
    with_number = runtime.operator(f"aten::{number_op}") if number_op else None

    def general(self: Tensor, other: Any) -> Any:
        if with_number and (type(other) in NUMBERS or isinstance(other, numbers.Number)):
            return with_number(self, other)
        if isinstance(other, np.ndarray | np.bool_):
            other = runtime.tensor(other)
        return with_tensor(self, other) if hasattr(other, "_keys") else NotImplemented

    # Two tensors need no binding, so the commonest call of all goes straight to its route.
    rest = [with_tensor.signature.convert(index, MISSING) for index in range(2, len(with_tensor.schema.arguments))]
    defaults = {f"default{index}": value for index, value in enumerate(rest)}
    lines = [
        "def operator(self, other):",
        "    if type(other) is not T:",
        "        return general(self, other)",
        "    keys = (self._keys | other._keys | local.included) & local.allowed",
        f"    return (routes.get(keys) or link(keys))({', '.join(['self', 'other', *defaults])})",
    ]
    names = {"T": runtime.Tensor, "local": runtime.local, "routes": with_tensor.routes, "link": with_tensor.route}
    return generate(lines, names | defaults | {"general": general})


def _unary_operator(runtime: Runtime, name: str) -> Method:
    entry = runtime.operator(f"aten::{_UNARY[name.strip('_')]}").entry
    return lambda self: entry(self)


def _named_method(runtime: Runtime, name: str) -> Method:
    overloads = runtime.catalogue.overloads(f"aten::{name}")
    operators = [runtime.operator(overload) for overload in overloads if runtime.catalogue[overload].is_method]
    call = choosing(operators, exact_first=True)
    spreads_size = any(_takes_only_a_size(operator) for operator in operators)
    # With an overload for one number, as `hsplit` and `squeeze` have, a lone number is not a list.
    keeps_one = any(
        str(argument.type) in ("int", "SymInt") for op in operators for argument in op.schema.arguments[1:2]
    )
    fields = next((_result_names(op) for op in operators if len(op.schema.returns) > 1), ())

    def method(self: Tensor, /, *args: Any, **named: Any) -> Any:
        if spreads_size and len(args) > keeps_one and (type(args[0]) is int or hasattr(args[0], "__index__")):
            args = (list(args),)
        if "requires_grad" in named:
            wanted = named.pop("requires_grad")
            return method(self, *args, **named).requires_grad_(wanted)
        try:
            result = call(self, *args, **named)
        except OpRuntimeError as error:
            result = call_again(error, operators, (self, *args), named)
        if type(result) is list:
            return tuple(result)
        return _result_type(name, fields)(*result) if fields and type(result) is tuple else result

    method.__name__ = name
    method.__doc__ = "\n".join(str(operator.schema) for operator in operators)
    return method


def _takes_only_a_size(operator: Operator) -> bool:
    """Whether the method's only argument is a size, so that `view(2, 3)` may stand for `view([2, 3])`."""
    positional = [argument.type for argument in operator.schema.arguments[1:] if not argument.kwarg_only]
    is_list = len(positional) == 1 and positional[0].kind == "List"
    return is_list and positional[0].elements[0].kind in ("int", "SymInt")


def _result_names(operator: Operator) -> tuple[str, ...]:
    names = tuple(returned.name for returned in operator.schema.returns)
    return names if all(names) else ()


@cache
def _result_type(name: str, fields: Sequence[str]) -> Any:
    return namedtuple(name, fields)
