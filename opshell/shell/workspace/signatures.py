"""Python parameters for a schema's arguments, and whether a callable can take them."""

from __future__ import annotations

import functools
import inspect
import keyword
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opshell.core.schema import Schema

_UFUNC_KEYWORDS = {"out", "where", "dtype", "casting", "order"}


def python_name(name: str) -> str:
    """`from` is a fine name in a schema. Python code calls it `from_`."""
    return f"{name}_" if keyword.iskeyword(name) else name


def parameter_list(schema: Schema) -> str:
    """The schema's arguments as the parameters of a `def`."""
    parameters: list[str] = []
    for argument in schema.arguments:
        if argument.kwarg_only and "*" not in parameters:
            parameters.append("*")
        name = python_name(argument.name)
        while name in parameters:
            name += "_"
        parameters.append(name)
    if schema.is_vararg and "*" not in parameters:
        parameters.append("*args")
    return ", ".join(parameters)


def fit(function: Callable[..., Any], schema: Schema) -> Callable[..., Any]:
    """The function, ready to be called with the schema's arguments. Raises TypeError if it cannot take them."""
    positional = [argument.name for argument in schema.arguments if not argument.kwarg_only]
    keywords = [argument.name for argument in schema.arguments if argument.kwarg_only]
    if type(function).__name__ == "ufunc":
        _check_ufunc(function, len(positional), keywords)
        return function
    signature = _signature(function)
    if signature is None:
        return function
    renamed = {name: f"{name}_" for name in keywords if keyword.iskeyword(name) and f"{name}_" in signature.parameters}
    signature.bind(*positional, **{renamed.get(name, name): None for name in keywords})
    if not renamed:
        return function

    @functools.wraps(function)
    def with_python_names(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **{renamed.get(name, name): value for name, value in kwargs.items()})

    return with_python_names


def takes_an_op(function: Callable[..., Any]) -> bool:
    signature = _signature(function)
    try:
        return signature is None or signature.bind_partial("op", "first argument") is not None
    except TypeError:
        return False


def plain_signature(value: Any) -> str:
    """A callable's parameters without their annotations, which would be printed in quotes. Empty if unknown."""
    try:
        parameters = inspect.signature(value).parameters.values()
        return str(inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters]))
    except Exception:  # not callable, written in C, or a default's repr raised
        return ""


def _signature(function: Callable[..., Any]) -> inspect.Signature | None:
    try:
        # A decorator may take other arguments than the function that it wraps.
        return inspect.signature(function, follow_wrapped=not inspect.isfunction(function))
    except (TypeError, ValueError):
        return None


def _check_ufunc(ufunc: Any, count: int, keywords: list[str]) -> None:
    # A ufunc would take one argument too many for `out`, and write into it.
    if ufunc.nin != count:
        raise TypeError(f"{ufunc.__name__} takes {ufunc.nin} inputs, not {count}")
    for name in keywords:
        if name not in _UFUNC_KEYWORDS:
            raise TypeError(f"got an unexpected keyword argument {name!r}")
