"""The makings of a call's key set, for `why`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from opshell.core.records import ArgumentKeys, Call
from opshell.engines.pytorch import private
from opshell.engines.pytorch.private import torch
from opshell.engines.pytorch.tracing.factories import selected_backend, selects_backend
from opshell.engines.pytorch.tracing.hooks import HOOK_KEY
from opshell.engines.pytorch.tracing.numbers import NUMBER_TYPES, wrapped
from opshell.engines.pytorch.tracing.snapshots import summarize


def describe_call(op: str, hooked_keys: Any, values: dict[str, Any]) -> Call:
    schema = private.schema_of(op)
    arguments = [
        keys
        for argument in schema.arguments
        if "Tensor" in str(argument.type)
        for keys in _argument_keys(argument.name, values.get(argument.name))
    ]
    selects = hooked_keys.has(private.DispatchKey.BackendSelect) and selects_backend(schema)
    return Call(
        op,
        tuple(arguments),
        private.key_names(private.included_keys().remove(HOOK_KEY)),
        private.key_names(private.excluded_keys()),
        selected_backend(values) if selects else None,
    )


def _argument_keys(name: str, value: Any) -> Iterator[ArgumentKeys]:
    if type(value) is list:
        for index, item in enumerate(value):
            yield from _argument_keys(f"{name}[{index}]", item)
    elif type(value) in NUMBER_TYPES:
        yield ArgumentKeys(name, private.key_names(private.tensor_keys(wrapped(value))), summarize(value))
    elif isinstance(value, torch.Tensor):
        yield ArgumentKeys(name, private.key_names(private.tensor_keys(value)), summarize(value))
