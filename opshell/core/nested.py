"""The tensors inside a call's arguments or results, on either engine: `kind` is that engine's tensor class."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def instances_in(kind: type, value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return [found for member in value for found in instances_in(kind, member)]
    return [value] if isinstance(value, kind) else []


def map_instances(kind: type, change: Callable[[Any], Any], value: Any) -> Any:
    """The value's lists and tuples anew, with each instance changed."""
    if isinstance(value, list | tuple):
        members = [map_instances(kind, change, member) for member in value]
        return members if isinstance(value, list) else tuple(members)
    return change(value) if isinstance(value, kind) else value
