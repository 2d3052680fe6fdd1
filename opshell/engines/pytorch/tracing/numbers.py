"""Numbers in the place of tensors.

C++ passes the 1 of `x + 1` as a tensor marked as a wrapped number, which takes no part in type promotion. A hook gets
it as a plain number, and must hand on a marked tensor again.
"""

from __future__ import annotations

import threading
from typing import Any

from opshell.engines.pytorch import private
from opshell.engines.pytorch.private import torch

NUMBER_TYPES = frozenset((bool, int, float, complex))
_CACHE_SIZE = 512
_SPARE_KEY = private.KEYS["CustomRNGKeyId"]  # it lies just above the backends, and only a C++ generator brings it
_wrapping = threading.RLock()
_cache: dict[tuple[str, bool], Any] = {}


def wrapped(number: complex) -> Any:
    """The tensor that C++ would make for this number."""
    identity = (repr(number), torch.is_inference_mode_enabled())  # 1 equals 1.0, and 0.0 equals -0.0
    tensor = _cache.get(identity)
    if tensor is None:
        tensor = _newly_wrapped(number)
        if len(_cache) >= _CACHE_SIZE:
            _cache.clear()
        _cache[identity] = tensor
    return tensor


def _newly_wrapped(number: complex) -> Any:
    """`floor_divide` wraps any number that it gets, and returns its `out`: Python's one way to such a tensor.

    For this one call the op gets a kernel that does nothing, since the program may have replaced its CPU kernel.
    """
    with _wrapping:
        library = private.open_library("IMPL", "aten", "", private.HIDDEN_FILE, 0)
        try:
            private.raw_impl(library, "floor_divide.out", _SPARE_KEY, lambda *numbers, out: None, False)
            with private.unobserved(), private.IncludeKey(_SPARE_KEY):
                return torch.floor_divide(number, number, out=number)
        finally:
            private.raw_reset(library)


def _rewrap(value: Any) -> Any:
    if type(value) is list:
        return [_rewrap(item) for item in value]
    return wrapped(value) if type(value) in NUMBER_TYPES else value


def _is_number(value: Any) -> bool:
    if type(value) is list:
        return not NUMBER_TYPES.isdisjoint(map(type, value))
    return type(value) in NUMBER_TYPES


class TensorSlots:
    """Where one op takes and returns tensors."""

    def __init__(self, schema: Any) -> None:
        slots = [(index, argument) for index, argument in enumerate(schema.arguments) if "Tensor" in str(argument.type)]
        self._positions = [index for index, argument in slots if not argument.kwarg_only]
        self._keywords = [argument.name for _, argument in slots if argument.kwarg_only and not argument.is_out]
        self._written = {index for index, argument in slots if argument.is_write}
        self._results = ["Tensor" in str(result.type) for result in schema.returns]
        self._schema = schema
        self.returns = len(self._results)
        self.names = [argument.name for argument in schema.arguments if not argument.kwarg_only]
        # Most ops have only single tensors that are always passed, and a hook checks those without a call.
        self.simple = tuple(
            index
            for index, argument in slots
            if str(argument.type) == "Tensor" and not argument.kwarg_only and not argument.has_default_value()
        )
        self.all_simple = len(self.simple) == len(self._positions) and not self._keywords

    def hold_numbers(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        for index in self._positions:
            if index < len(args) and _is_number(args[index]):
                return True
        return bool(self._keywords) and any(_is_number(kwargs.get(name)) for name in self._keywords)

    def wrap_arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        positional = list(args)
        for index in self._positions:
            if index < len(args):
                is_written = index in self._written and type(args[index]) in NUMBER_TYPES
                positional[index] = _newly_wrapped(args[index]) if is_written else _rewrap(args[index])
        if self._keywords:
            kwargs = {name: _rewrap(value) if name in self._keywords else value for name, value in kwargs.items()}
        return tuple(positional), kwargs

    def wrap_result(self, result: Any) -> Any:
        """An op such as `to` can return its argument, which then turns into a number once more."""
        if self.returns > 1 and type(result) is tuple and len(result) == self.returns:
            pairs = zip(result, self._results, strict=True)
            return tuple(_rewrap(value) if is_tensor else value for value, is_tensor in pairs)
        return _rewrap(result) if self._results == [True] else result

    def split(self, arguments: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Arguments by name, as the positional and the keyword ones that a hook would get."""
        named = dict(arguments)
        given = max((index + 1 for index, name in enumerate(self.names) if name in named), default=0)
        positional = zip(self.names[:given], self._schema.arguments, strict=False)
        return tuple(named.pop(name, argument.default_value) for name, argument in positional), named
