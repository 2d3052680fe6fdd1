"""Calling a reference function with an op's arguments."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from opshell.core.schema import Schema
from opshell.engines.stored_calls import split_arguments


def arguments_for(
    function: Callable[..., Any], schema: Schema, given: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """In the first way that the function's signature takes. It may leave out defaults and the op's output buffers."""
    complete = {each.name: each.default_value for each in schema.arguments if each.has_default_value()} | given
    written = [each.name for each in schema.arguments if each.is_write]
    with contextlib.suppress(ValueError):  # a built-in function has no signature
        signature = inspect.signature(function)
        names = set(signature.parameters)
        by_name: list[tuple[list[Any], dict[str, Any]]] = (
            [([], {name: complete[name] for name in names})]
            if set(complete) - set(written) <= names <= set(complete)
            else []
        )
        for args, kwargs in (*by_name, *_ways(schema, complete, given, written)):
            with contextlib.suppress(TypeError):
                signature.bind(*args, **kwargs)
                return args, kwargs
    return split_arguments(schema, given)


def _ways(
    schema: Schema, complete: dict[str, Any], given: dict[str, Any], written: list[str]
) -> Iterator[tuple[list[Any], dict[str, Any]]]:
    defaults = {each.name: repr(each.default_value) for each in schema.arguments if each.has_default_value()}
    chosen = {name: value for name, value in given.items() if name not in defaults or repr(value) != defaults[name]}
    for left_out in ([], written, written[:1]):
        rest = schema._replace(arguments=tuple(each for each in schema.arguments if each.name not in left_out))
        for arguments in (complete, given, chosen):
            kept = {each.name: arguments[each.name] for each in rest.arguments if each.name in arguments}
            yield split_arguments(rest, kept)
            if list(kept) == [each.name for each in rest.arguments[: len(kept)]]:
                yield list(kept.values()), {}
