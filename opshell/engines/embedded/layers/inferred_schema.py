"""A schema from a function's type annotations, by `torch.library.infer_schema`'s rules."""

from __future__ import annotations

import inspect
import json
import types
import typing
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from opshell.core.errors import OpValueError
from opshell.engines.embedded.tensor.devices import Device
from opshell.engines.embedded.tensor.dtypes import DType
from opshell.engines.embedded.tensor.tensor import Tensor

_SIMPLE = {int: "SymInt", float: "float", bool: "bool", str: "str", DType: "ScalarType", Device: "Device"}


def infer_schema(function: Callable[..., Any], mutates_args: str | Iterable[str]) -> str:
    """The text after the op's name."""
    name = getattr(function, "__name__", "the function")
    parameters = inspect.signature(function).parameters
    try:
        hints = typing.get_type_hints(function)
    except NameError as error:
        raise OpValueError(f"an annotation of {name} cannot be read: {error}") from None
    if isinstance(mutates_args, str) and mutates_args != "unknown":
        raise OpValueError('mutates_args is a collection of names, or "unknown"', hint=f"write {{{mutates_args!r}}}")
    mutated = None if isinstance(mutates_args, str) else set(mutates_args)
    if strangers := (mutated or set()).difference(parameters):
        raise OpValueError(f"mutates_args names {', '.join(sorted(strangers))}, which {name} does not take")
    if unannotated := [each for each in (*parameters, "return") if each not in hints]:
        raise OpValueError(f"{name} needs a type annotation for {', '.join(unannotated)}")
    arguments = []
    for index, parameter in enumerate(parameters.values()):
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in arguments:
            arguments.append("*")
        arguments.append(_argument(parameter, _type(hints[parameter.name]), index, mutated))
    return f"({', '.join(arguments)}) -> {_returns(hints['return'])}"


def _argument(parameter: inspect.Parameter, type_: str, index: int, mutated: set[str] | None) -> str:
    if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
        raise OpValueError(f"a schema has no place for {parameter}")
    if mutated is None or parameter.name in mutated:
        if mutated is not None and not type_.startswith("Tensor"):
            raise OpValueError(f"mutates_args names {parameter.name}, which is no tensor")
        type_ = type_.replace("Tensor", f"Tensor(a{index}!)")
    default = parameter.default
    if default is parameter.empty:
        return f"{type_} {parameter.name}"
    if not (default is None or isinstance(default, int | float | str | DType)):
        raise OpValueError(f"the default of {parameter.name} must be None, a number, a string or a dtype")
    text = json.dumps(default, ensure_ascii=False) if isinstance(default, str) else repr(default)
    return f"{type_} {parameter.name}={text}"


def _returns(annotation: Any) -> str:
    if annotation is type(None):
        return "()"
    if typing.get_origin(annotation) is tuple:
        members = [_type(member) for member in typing.get_args(annotation)]
        return f"(({members[0]}))" if len(members) == 1 else f"({', '.join(members)})"
    return _type(annotation)


def _type(annotation: Any) -> str:
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        present = [part for part in parts if part is not type(None)]
        if len(present) == 1 or set(present) == {int, float, bool}:
            return (_type(present[0]) if len(present) == 1 else "Scalar") + "?" * (len(present) < len(parts))
    elif origin in (list, Sequence) and parts:
        return f"{_type(parts[0])}[]"
    elif origin is None and isinstance(annotation, type):
        if issubclass(annotation, Tensor):
            return "Tensor"
        if annotation in _SIMPLE:
            return _SIMPLE[annotation]
    hint = "use Tensor, int, float, bool, str, or a list or an optional of those"
    raise OpValueError(f"a schema has no type for {inspect.formatannotation(annotation)}", hint=hint)
