"""How to write an ATen op's derivative: `derivative("mul.Tensor", self=lambda grad, other: grad * other, …)`.

A formula asks for what it needs by naming its parameters, and only that is saved for the backward pass:

    grad                    the gradient of the first result; then no other result is differentiable
    grads                   or those of all results (of a list's members), with zeros where there was none
    NAME                    an argument, as it was before an in-place op wrote it
    NAME_shape, NAME_dtype  just those of a tensor argument, which keeps no memory alive; lists for a list
    NAME_layout             likewise its size, strides and offset
    result, result0, …      what the op returned
    needed                  in a joint formula, which of its arguments want a gradient
    aten                    the session's ops

A formula may return a broadcast gradient, or one of another dtype: it is summed and cast to fit. None means zero.
An in-place op takes its functional twin's formulas. Formulas call ops, so they can be differentiated in turn.
"""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, wraps
from typing import Any, NamedTuple

from opshell.engines.embedded.aten import derivatives
from opshell.engines.embedded.aten.rules import Aten, Function


@dataclass(frozen=True)
class Calling:
    """A formula that only hands what it asks for to one op: `Calling("silu_backward", "grad self")`."""

    op: str
    parameters: str

    def __call__(self, aten: Aten, *values: Any) -> Any:
        return getattr(aten, self.op).default(*values)


def zero_gradient(aten: Aten, grad: Any) -> Any:
    """The formula for an argument on which the result does not depend, or only in steps."""
    return aten.zeros_like.default(grad)


def zero_like_self(aten: Aten, self: Any) -> Any:
    """The same, where `self` may have another shape than the result."""
    return aten.zeros_like.default(self)


class Formula(NamedTuple):
    arguments: tuple[str, ...]  # whose gradients it gives
    function: Callable[..., Any]
    is_joint: bool = False  # it returns a sequence, with one gradient for each

    @property
    def parameters(self) -> tuple[str, ...]:
        if isinstance(self.function, Calling):
            return ("aten", *self.function.parameters.split())
        code = getattr(self.function, "__wrapped__", self.function).__code__
        return code.co_varnames[: code.co_argcount]


_FORMULAS: dict[str, list[Formula]] = {}


def derivative(*names: str, **formulas: Callable[..., Any]) -> None:
    """One formula for each differentiable argument. With none, the ops' results never require a gradient."""
    for name in names:
        known = _FORMULAS.setdefault(f"aten::{name}", [])
        known += [Formula((argument,), function) for argument, function in formulas.items()]


def holomorphic(*names: str, **formulas: Callable[..., Any]) -> None:
    """Like `derivative`, for ops on complex numbers too, whose gradient is `grad` times the conjugate of the slope."""
    derivative(*names, **{argument: _conjugating(function) for argument, function in formulas.items()})


def _conjugating(function: Callable[..., Any]) -> Callable[..., Any]:
    at = function.__code__.co_varnames.index("grad")

    @wraps(function)
    def formula(*values: Any) -> Any:
        if not values[at].is_complex():
            return function(*values)
        return function(*values[:at], values[at].conj(), *values[at + 1 :]).conj()

    return formula


def same_derivative(name: str, other: str) -> None:
    """Give an op the formulas of another, whose arguments have the same names."""
    _FORMULAS[f"aten::{name}"] = _FORMULAS[f"aten::{other}"]


def joint_derivative(*names: str, of: tuple[str, ...]) -> Callable[[Function], Function]:
    """One formula for several arguments, where a backward op computes their gradients together."""

    def add(function: Function) -> Function:
        for name in names:
            _FORMULAS.setdefault(f"aten::{name}", []).append(Formula(of, function, is_joint=True))
        return function

    return add


@cache
def all_formulas() -> dict[str, list[Formula]]:
    for module in pkgutil.iter_modules(derivatives.__path__):
        importlib.import_module(f"{derivatives.__name__}.{module.name}")
    return _FORMULAS
