"""Checking a Python value against a schema's type, and converting it as `torch.ops` does."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from opshell.core.schema import Type

Converter = Callable[[Any], Any]

NUMBERS = frozenset({bool, int, float, complex})
_PYTHON_TYPES: dict[type, type] = {numbers.Integral: int, numbers.Real: float, numbers.Complex: complex}


class Mismatch(Exception):
    """A value does not fit its type. `by_value` says that another value of the same Python type might fit."""

    def __init__(self, reason: str = "", by_value: bool = False) -> None:
        self.reason = reason
        self.by_value = by_value


class Placeholder:
    """Stands for a number that a graph will compute. Converters pass it on, if its `numbers` class fits."""


class Conversions:
    """Makes converters. Strict ones go by Python type; the others also take 1 for True, or a tensor for an int."""

    def __init__(self, tensor_type: type, by_kind: Mapping[str, Callable[[Any, bool], Any]]) -> None:
        self.tensor_type = tensor_type
        self._by_kind: dict[str, Callable[[Any, bool], Any]] = {
            **dict.fromkeys(("int", "SymInt", "DeviceIndex"), self._int),
            **dict.fromkeys(("float", "SymFloat"), self._float),
            **dict.fromkeys(("bool", "SymBool"), self._bool),
            **dict.fromkeys(("Scalar", "number"), _number),
            **dict.fromkeys(("str", "Dimname"), _text),
            "complex": lambda value, strict: complex(_number(value, strict)),
            "NoneType": _none,
            **by_kind,
        }
        self._made: dict[tuple[Type, bool, bool], Converter] = {}

    def converter(self, type_: Type, strict: bool = False, numbers_as_tensors: bool = False) -> Converter:
        wanted = (type_, strict, numbers_as_tensors)
        if wanted not in self._made:
            self._made[wanted] = self._make(*wanted)
        return self._made[wanted]

    def _make(self, type_: Type, strict: bool, numbers_as_tensors: bool) -> Converter:
        parts = [self.converter(element, strict, numbers_as_tensors) for element in type_.elements]
        match type_.kind:
            case "Tensor":
                return self._tensor_or_number if numbers_as_tensors else self._tensor
            case "Optional":
                return lambda value: None if value is None else parts[0](value)
            case "List":
                return self._list(parts[0], type_.size if type_.elements[0].kind != "Tensor" else None)
            case "Tuple":
                return lambda value: _tuple(parts, value)
            case "Dict":
                return lambda value: _dict(parts[0], parts[1], value)
            case "Union":
                return lambda value: _first_fit(parts, value)
        simple = self._by_kind.get(type_.kind)
        return (lambda value: value) if simple is None else (lambda value: simple(value, strict))

    def _tensor(self, value: Any) -> Any:
        if isinstance(value, self.tensor_type):
            return value
        if type(value).__name__ == "Tensor":
            raise Mismatch("it belongs to another session or engine")
        raise Mismatch

    def _tensor_or_number(self, value: Any) -> Any:
        return _number(value, True) if isinstance(value, numbers.Number) else self._tensor(value)

    def _list(self, element: Converter, size: int | None) -> Converter:
        def convert(value: Any) -> list[Any]:
            if isinstance(value, list | tuple | range):
                return [element(item) for item in value]
            if size and isinstance(value, int | float | Placeholder):
                return [element(value)] * size
            if hasattr(value, "__array_interface__") and not isinstance(value, self.tensor_type) and value.ndim:
                return [element(item) for item in value]
            raise Mismatch

        return convert

    def _int(self, value: Any, strict: bool) -> Any:
        if type(value) is int:
            return value
        if isinstance(value, numbers.Integral) and not (strict and isinstance(value, bool)):
            return _as(int, value)
        return int(self._only_element(value, strict, finite=True))

    def _float(self, value: Any, strict: bool) -> Any:
        if type(value) is float:
            return value
        return _as(float, value if isinstance(value, numbers.Real) else self._only_element(value, strict))

    def _bool(self, value: Any, strict: bool) -> Any:
        if _is_bool(value) or (not strict and (value is None or isinstance(value, numbers.Real))):
            return _as(bool, value)
        return bool(self._only_element(value, strict))

    def _only_element(self, value: Any, strict: bool, finite: bool = False) -> Any:
        if strict or not isinstance(value, self.tensor_type):
            raise Mismatch
        tensor: Any = value
        if tensor.numel() != 1:
            raise Mismatch(by_value=True)
        number = tensor.item()
        if isinstance(number, complex) or (finite and isinstance(number, float) and not math.isfinite(number)):
            raise Mismatch(f"it holds {number}", by_value=True)
        return number


def _as(python_type: type, number: Any) -> Any:
    return number if isinstance(number, Placeholder) else python_type(number)


def _is_bool(value: Any) -> bool:
    return type(value).__name__ == "bool"  # numpy's too


def _number(value: Any, strict: bool) -> Any:
    if type(value) in NUMBERS:
        return value
    if _is_bool(value):
        return bool(value)
    for family, python_type in _PYTHON_TYPES.items():
        if isinstance(value, family):
            return _as(python_type, value)
    raise Mismatch


def _text(value: Any, strict: bool) -> str:
    if not isinstance(value, str):
        raise Mismatch
    return value


def _none(value: Any, strict: bool) -> None:
    if value is not None:
        raise Mismatch


def _tuple(parts: Sequence[Converter], value: Any) -> tuple[Any, ...]:
    if not isinstance(value, tuple | list) or len(value) != len(parts):
        raise Mismatch(by_value=True)
    return tuple(convert(item) for convert, item in zip(parts, value, strict=True))


def _dict(key: Converter, item: Converter, value: Any) -> dict[Any, Any]:
    if not isinstance(value, Mapping):
        raise Mismatch
    try:
        return {key(name): item(member) for name, member in value.items()}
    except Mismatch:
        raise Mismatch(by_value=True) from None


def _first_fit(parts: Sequence[Converter], value: Any) -> Any:
    for convert in parts:
        try:
            return convert(value)
        except Mismatch:
            continue
    raise Mismatch(by_value=True)


def describe_value(value: Any) -> str:
    """A value's type for an error message: `float`, `list of float`."""
    if isinstance(value, list | tuple) and value:
        members = dict.fromkeys(describe_value(item) if item is None else type(item).__name__ for item in value)
        return f"{type(value).__name__} of {' and '.join(members)}"
    return "None" if value is None else type(value).__name__
