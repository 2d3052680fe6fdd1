"""Converts a record to JSON's types and back, by its annotations. Reading runs no code, and checks every field."""

from __future__ import annotations

import sys
import types
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

Record = TypeVar("Record")


def to_data(record: object) -> Any:
    """Raises TypeError for anything that is not plain data, such as a function, an exception or a tensor."""
    if record is None or isinstance(record, str | int | float):
        return record
    if isinstance(record, tuple) and hasattr(record, "_fields"):
        return {name: to_data(value) for name, value in zip(record._fields, record, strict=True)}
    if isinstance(record, Mapping):
        return {key: to_data(value) for key, value in record.items()}
    if isinstance(record, Sequence | frozenset):
        return [to_data(item) for item in (sorted(record) if isinstance(record, frozenset) else record)]
    raise TypeError(f"a record cannot hold a {type(record).__name__}")


def from_data(kind: type[Record], data: object) -> Record:
    """Raises ValueError, with the path of the field, for data of another form. Unknown fields are passed over."""
    return cast(Record, _read(kind, data, kind.__name__))


def _read(kind: Any, data: Any, path: str) -> Any:
    origin, members = get_origin(kind), get_args(kind)
    if origin in (Union, types.UnionType):
        return _read_any_of(members, data, path)
    if origin is Literal and data in members:
        return data
    if hasattr(kind, "_fields") and isinstance(data, list):  # as the json module writes a named tuple
        data = dict(zip(kind._fields, data, strict=False))
    if hasattr(kind, "_fields") and isinstance(data, dict):
        if missing := [name for name in kind._fields if name not in data and name not in kind._field_defaults]:
            raise ValueError(f"{path} lacks {missing[0]}")
        fields = _fields_of(kind)
        return kind(**{name: _read(fields[name], data[name], f"{path}.{name}") for name in fields if name in data})
    if origin in (dict, Mapping) and isinstance(data, dict):
        return {key: _read(members[1], value, f"{path}[{key!r}]") for key, value in data.items()}
    if origin in (tuple, list, frozenset, Sequence) and isinstance(data, list):
        is_fixed = origin is tuple and ... not in members
        if not is_fixed or len(members) == len(data):
            kinds: Iterable[Any] = members if is_fixed else [members[0]] * len(data)
            items = (
                _read(each, item, f"{path}[{at}]") for at, (each, item) in enumerate(zip(kinds, data, strict=True))
            )
            return (tuple if origin is Sequence else origin)(items)
    if type(data) is kind or (kind is float and type(data) is int):
        return data
    raise ValueError(f"{path} cannot be {type(data).__name__ if data is not None else 'null'}")


def _read_any_of(kinds: Sequence[Any], data: Any, path: str) -> Any:
    faults = []
    for kind in kinds:
        try:
            return _read(kind, data, path)
        except ValueError as fault:
            faults.append(fault)
    raise faults[0]


@cache
def _fields_of(kind: type) -> dict[str, Any]:
    return get_type_hints(kind, vars(sys.modules[kind.__module__]))
