"""Looking at an op's call in the same way on both engines. A plugin may not import opshell's own helpers for this."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

_SHORT_DTYPES = {"bfloat": "bf", "float": "f", "uint": "u", "int": "i", "complex": "c"}


class Call(NamedTuple):
    """What a fallback gets."""

    op: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def arguments(self) -> Iterator[tuple[Any, Any]]:
        """Each argument of the schema that was given, with its value."""
        for index, argument in enumerate(self.op._schema.arguments):
            if index < len(self.args):
                yield argument, self.args[index]
            elif argument.name in self.kwargs:
                yield argument, self.kwargs[argument.name]

    def tensors(self) -> list[Any]:
        return list(tensors_in([self.args, list(self.kwargs.values())]))

    def written(self) -> list[Any]:
        values = [value for argument, value in self.arguments() if argument.alias_info and argument.alias_info.is_write]
        return list(tensors_in(values))

    def with_tensors(self, change: Callable[[Any], Any]) -> Call:
        kwargs = {name: map_tensors(change, value) for name, value in self.kwargs.items()}
        return Call(self.op, map_tensors(change, self.args), kwargs)

    def text(self, tensor_text: Callable[[Any], str]) -> str:
        """The call as it could be typed, without the defaults that can be left out."""
        positional = [pair for pair in self.arguments() if not pair[0].kwarg_only]
        while positional and _is_default(*positional[-1]):
            positional.pop()
        parts = [value_text(value, tensor_text) for _, value in positional]
        parts += [
            f"{argument.name}={value_text(value, tensor_text)}"
            for argument, value in self.arguments()
            if argument.kwarg_only and not _is_default(argument, value)
        ]
        return f"{self.op.name()}({', '.join(parts)})"


def is_tensor(value: Any) -> bool:
    return hasattr(value, "untyped_storage")


def tensors_in(value: Any) -> Iterator[Any]:
    if is_tensor(value):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)


def map_tensors(change: Callable[[Any], Any], value: Any) -> Any:
    if is_tensor(value):
        return change(value)
    if type(value) in (list, tuple):
        return type(value)(map_tensors(change, item) for item in value)
    return value


def summary(tensor: Any) -> str:
    """`f32[2,3]`, as in a trace."""
    dtype = str(tensor.dtype).removeprefix("torch.")
    for long, short in _SHORT_DTYPES.items():
        dtype = dtype.replace(long, short)
    return f"{dtype}[{','.join(map(str, tensor.shape))}]"


def value_text(value: Any, tensor_text: Callable[[Any], str]) -> str:
    if is_tensor(value):
        return tensor_text(value)
    if type(value) in (list, tuple):
        return f"[{', '.join(value_text(item, tensor_text) for item in value)}]"
    if type(value).__name__.lower() == "device":
        return str(value.type)
    return reprlib.repr(value).removeprefix("torch.")


def _is_default(argument: Any, value: Any) -> bool:
    if not argument.has_default_value() or any(True for _ in tensors_in(value)):
        return False
    # PyTorch's factories spell out `pin_memory=False` where the schema says None.
    return bool(value == argument.default_value) or (argument.name == "pin_memory" and not value)
