"""Turns the kernels of `impl` and `fallback` into functions that PyTorch can call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from opshell.engines.protocol import Kernel
from opshell.engines.pytorch import calls, memory, private, tables
from opshell.engines.pytorch.private import torch
from opshell.engines.pytorch.results import Misfit, fit_results
from opshell.errors import OpRuntimeError
from opshell.records import Source
from opshell.schema import Argument, Schema
from opshell.schema.defaults import SCALAR_TYPES

# What a default stands for, where schemas give it as a number.
_ENUMS: dict[str, dict[int, Any]] = {
    "ScalarType": {number: getattr(torch, name) for name, number in SCALAR_TYPES.items() if name in vars(torch)},
    "Layout": {0: torch.strided},
    "MemoryFormat": dict(
        enumerate((torch.contiguous_format, torch.preserve_format, torch.channels_last, torch.channels_last_3d))
    ),
}


class _Signature:
    """Puts back the arguments that PyTorch drops because they equal their defaults."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self._positional = [argument for argument in schema.arguments if not argument.kwarg_only]
        self._keywords = [argument for argument in schema.arguments if argument.kwarg_only]

    def complete(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        if len(args) < len(self._positional):
            args += tuple(map(_default, self._positional[len(args) :]))
        if len(kwargs) < len(self._keywords):
            kwargs = {
                each.name: kwargs[each.name] if each.name in kwargs else _default(each) for each in self._keywords
            }
        return args, kwargs


def _default(argument: Argument) -> Any:
    value, type_ = argument.default_value, argument.type
    if value is None:
        return None
    kind = type_.elements[0].kind if type_.kind == "Optional" else type_.kind
    if kind in _ENUMS:
        return _ENUMS[kind].get(value, value)
    if kind == "Device":
        return torch.device(value)
    return list(value) if isinstance(value, list) else value


class _Arrays:
    """One call's tensors as arrays, and the way back."""

    def __init__(self, on_cpu: bool) -> None:
        self._on_cpu = on_cpu
        self._pairs: list[tuple[memory.Array, Any]] = []

    def unwrap(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            array = memory.array_of(value)
            self._pairs.append((array, value))
            return array
        if isinstance(value, torch.dtype):
            return memory.numpy_dtype(value)
        if type(value) in (list, tuple):
            return type(value)(map(self.unwrap, value))
        if type(value) is dict:
            return {key: self.unwrap(member) for key, member in value.items()}
        return value

    def wrap(self, value: Any) -> Any:
        """None when the value can be no tensor."""
        if not isinstance(value, np.ndarray | np.generic) or memory.torch_dtype(value.dtype) is None:
            return None
        for array, tensor in self._pairs:
            if array is value and array.shape == tensor.shape:
                return tensor
        storages = [tensor.untyped_storage() for _, tensor in self._pairs]
        return memory.tensor_of(np.asarray(value), storages, self._on_cpu)


def adapt(op: str, key: str, kernel: Kernel) -> Callable[..., Any]:
    """The function to register for one op. It takes the key set first."""
    function = kernel.function
    if function is None:
        return torch.library.fallthrough_kernel  # type: ignore[no-any-return]
    signature = _Signature(tables.schema(op))

    def run(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        return _run(op, key, kernel, signature, keys, args, kwargs)

    return run


def adapt_fallback(key: str, kernel: Kernel) -> Callable[..., Any]:
    """The function to register for every op. It takes the key set and the op first."""
    if kernel.function is None:
        return torch.library.fallthrough_kernel  # type: ignore[no-any-return]
    signatures: dict[Any, _Signature] = {}  # by handle, since a name may be defined again with another schema

    def run(keys: Any, handle: Any, /, *args: Any, **kwargs: Any) -> Any:
        op = handle.name()
        if handle not in signatures:
            signatures[handle] = _Signature(tables.schema(op))
        return _run(op, key, kernel, signatures[handle], keys, args, kwargs)

    return run


def _run(
    op: str, key: str, kernel: Kernel, signature: _Signature, keys: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    assert kernel.function is not None
    args, kwargs = signature.complete(args, kwargs)
    given = args
    wrap = None
    if kernel.style == "arrays":
        arrays = _Arrays(on_cpu=key == "CPU")
        args, kwargs, wrap = arrays.unwrap(args), arrays.unwrap(kwargs), arrays.wrap
    elif kernel.style == "boxed":
        args = (private.overload(op), *args)
    running = calls.enter(op, keys)
    try:
        result = kernel.function(*args, **kwargs)
    finally:
        running.pop()
    try:
        return fit_results(signature.schema, given, result, wrap)
    except Misfit as misfit:
        raise OpRuntimeError(f"{op}: {_naming(kernel.source, key)} {misfit}", hint=misfit.hint) from None


def _naming(source: Source, key: str) -> str:
    label = f" {source.label}" if source.label else ""
    place = f" ({source.file}:{source.line})" if source.file else ""
    return f"the {key} kernel{label}{place}"
