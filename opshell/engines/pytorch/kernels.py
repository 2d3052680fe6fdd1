"""Turns the kernels of `impl` and `fallback` into functions that PyTorch can call."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from opshell.core.errors import OpRuntimeError, UnsupportedError
from opshell.core.schema import Argument, Schema
from opshell.core.schema.defaults import SCALAR_TYPES
from opshell.core.trees import map_leaves
from opshell.engines.protocol import Kernel
from opshell.engines.pytorch import calls, memory, printing, private, tables
from opshell.engines.pytorch.cpu_fallback import warn_of_mixed_devices
from opshell.engines.pytorch.private import torch
from opshell.engines.pytorch.result_contracts import contract_of
from opshell.engines.pytorch.results import Misfit, Wrap, fit_results
from opshell.engines.tensor_access import Array

_FALLTHROUGH: Callable[..., Any] = torch.library.fallthrough_kernel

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
    value, kind = argument.default_value, argument.type.without_optional.kind
    if value is None:
        return None
    if kind in _ENUMS:
        return _ENUMS[kind].get(value, value)
    if kind == "Device":
        return torch.device(value)
    return list(value) if isinstance(value, list) else value


class _Arrays:
    """Converts one call's tensors to arrays, and its resulting arrays back to tensors."""

    def __init__(self, device: Any) -> None:
        self._device = device  # that of the results
        self._pairs: list[tuple[Array, Any]] = []
        self._copies: list[tuple[Array, Any]] = []

    def unwrap(self, value: Any) -> Any:
        return map_leaves(self._unwrap_leaf, value)

    def _unwrap_leaf(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            array = memory.array_of(value)
            self._pairs.append((array, value))
            return array
        return memory.numpy_dtype(value) if isinstance(value, torch.dtype) else value

    def has_cpu_tensor(self) -> bool:
        return any(tensor.is_cpu for _, tensor in self._pairs)

    def around(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """A function on Tensors, for a kernel on arrays to call."""

        def wrap(value: Any) -> Any:
            found = memory.torch_dtype(value) if isinstance(value, np.dtype) else self.wrap(value)
            return value if found is None else found

        return lambda *args, **kwargs: self.unwrap(function(*map_leaves(wrap, args), **map_leaves(wrap, kwargs)))

    def wrap(self, value: Any) -> Any:
        """None when the value can be no tensor."""
        if not isinstance(value, np.ndarray | np.generic) or memory.torch_dtype(value.dtype) is None:
            return None
        pairs = [(array, tensor) for array, tensor in self._pairs if tensor.device == self._device]
        for array, tensor in pairs:
            if array is value and array.shape == tensor.shape:
                return tensor
        for array, tensor in self._copies:
            if (view := memory.view_in_copy(np.asarray(value), array, tensor)) is not None:
                return view
        storages = [tensor.untyped_storage() for _, tensor in pairs]
        return memory.tensor_of(np.asarray(value), storages, on_cpu=self._device == memory.CPU)

    def keep_aliases(self, result: Any) -> Any:
        """Results are copied. Those that overlap go on doing so, in one copy of the array that owns their memory."""
        arrays = [each for each in result if isinstance(each, np.ndarray)] if type(result) in (tuple, list) else []
        for first, second in itertools.pairwise(sorted(arrays, key=lambda array: array.ctypes.data)):
            owner = first if first.base is None else first.base
            is_own = isinstance(owner, np.ndarray) and owner.flags.owndata and owner.flags.forc
            if is_own and np.may_share_memory(first, second) and (copy := self.wrap(owner)) is not None:
                self._copies.append((owner, copy))
        return result

    def release(self) -> None:
        windows = [memory.window_of(array) for array, _ in self._pairs]
        self._pairs.clear()
        for window in filter(None, windows):
            memory.pin_if_kept(window)


def adapt(op: str, key: str, kernel: Kernel) -> Callable[..., Any]:
    """The function to register for one op. It takes the key set first."""
    if kernel.function is None:
        return _FALLTHROUGH
    return printing.passed_over(op, key, _Runner(op, key, kernel.function, kernel).run)


def adapt_fallback(key: str, kernel: Kernel) -> Callable[..., Any]:
    """The function to register for every op. It takes the key set and the op first."""
    function = kernel.function
    if function is None:
        return _FALLTHROUGH
    runners: dict[Any, _Runner] = {}  # by handle, since a name may be defined again with another schema

    def run(keys: Any, handle: Any, /, *args: Any, **kwargs: Any) -> Any:
        if handle not in runners:
            runners[handle] = _Runner(handle.name(), key, function, kernel)
        return runners[handle].run(keys, *args, **kwargs)

    return run


class _Runner:
    """Calls one kernel for one op."""

    def __init__(self, op: str, key: str, function: Callable[..., Any], kernel: Kernel) -> None:
        self._op, self._key, self._function, self._kernel = op, key, function, kernel
        self._signature = _Signature(tables.schema(op))
        self._contract = contract_of(op, key)

    def run(self, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = self._signature.complete(args, kwargs)
        arrays = _Arrays(self._result_device(kwargs.get("device"))) if self._kernel.style == "arrays" else None
        running = calls.enter(
            calls.RunningKernel(self._op, self._key, keys, self._kernel.source, arrays.around if arrays else None)
        )
        try:
            if arrays is not None:
                result = self._run_on_arrays(arrays, args, kwargs)
            else:
                leading = (calls.handle(self._op),) if self._kernel.style == "boxed" else ()
                result = self._fit(self._function(*leading, *args, **kwargs), None)
        finally:
            running.pop()
        if self._contract is not None and (broken := self._contract(args, kwargs, result)):
            raise self._error(broken, "PyTorch's own kernels rely on that, and would crash")
        return result

    def _run_on_arrays(self, arrays: _Arrays, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        array_args, array_kwargs = arrays.unwrap(args), arrays.unwrap(kwargs)
        if self._key != "CPU" and arrays.has_cpu_tensor():
            warn_of_mixed_devices(private.overload(self._op), args, kwargs)
        returned = self._function(*array_args, **array_kwargs)
        result = self._fit(arrays.keep_aliases(returned), arrays.wrap)
        del returned, array_args, array_kwargs  # `release` would take these for arrays that the kernel has kept
        arrays.release()
        return result

    def _result_device(self, asked: Any) -> Any:
        """The key's device, unless an op of ATen is asked for another, as `_to_copy` is."""
        is_asked = isinstance(asked, torch.device) and self._op.startswith("aten::")
        key = private.key_for_device(asked.type) if is_asked else self._key
        device = {"CPU": memory.CPU, "PrivateUse1": memory.device}.get(key)
        if device is None:
            raise UnsupportedError(
                f"{self._op} has a kernel for arrays, and numpy cannot reach the memory of {key}",
                hint="attach the kernel with `impl --tensors`",
            )
        return device

    def _fit(self, result: Any, wrap: Wrap) -> Any:
        try:
            return fit_results(self._signature.schema, result, wrap)
        except Misfit as misfit:
            raise self._error(str(misfit), misfit.hint) from None

    def _error(self, fault: str, hint: str) -> OpRuntimeError:
        place = self._kernel.source
        return OpRuntimeError(f"the {self._key} kernel of {self._op} ({place}) {fault}", hint=hint)
