"""Values for the arguments that are no tensors, going by their types and names."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from opshell.core.schema import Argument, Type, holds_tensors
from opshell.core.tensor_spec import Constant, TensorSpec
from opshell.tools.check import numbers
from opshell.tools.check.samples import DEVICE_UNDER_TEST, Sample, operands
from opshell.tools.check.subject import Subject

_INTEGERS = ("int", "SymInt")
_LONG_LIST = 129
_WORDS = {
    "rounding_mode": ["floor", "trunc"],
    "approximate": ["none", "tanh"],
    "reduce": ["sum", "add", "prod", "amax", "mean"],
    "reduction": ["mean", "sum", "none"],
    "padding": ["same", "valid"],
    "ord": ["fro"],
    "indexing": ["ij", "xy"],
    "side": ["left", "right"],
    "UPLO": ["L", "U"],
}
_FLOATS: dict[str, list[Any]] = {
    "eps": [1e-5, 0.25],
    "p": [0.5, 2.0],
    "min": [-0.5],
    "min_val": [-0.5],
    "start": [0.5],
    "end": [4.5],
}
_BY_KIND: dict[str, list[Any]] = {
    "bool": [False, True],
    "SymBool": [False, True],
    "complex": [0.5 + 1j],
    "ScalarType": [Constant("dtype", "float64"), Constant("dtype", "float32")],
    "Device": [DEVICE_UNDER_TEST],
    "Any": [2],
}
# Numbers that take the place of a tensor's elements, and so may be anything that those may be.
DATA_SCALARS = frozenset({"other", "value", "fill_value", "s", "min", "max"})
# ATen's options that leave results open, choose an implementation, or must agree with other arguments.
_LEFT_ALONE = frozenset(
    {"sorted", "half_to_float", "sparse", "sparse_grad", "self_is_result", "is_result", "implicit", "pin_memory"}
)


def candidates(name: str, type_: Type) -> list[Any]:
    """The likeliest to be valid comes first. None at all for a type that cannot be made up."""
    kind = type_.kind
    if kind == "Optional":
        return [*candidates(name, type_.elements[0]), None]
    if kind == "List":
        return _lists(name, type_)
    if kind == "Tuple":
        members = [candidates(name, element) for element in type_.elements]
        return [tuple(each[0] for each in members)] if all(members) else []
    if kind in _INTEGERS:
        return _dims(name) if is_dim(name) else [0, 1] if name in ("start", "offset", "low", "from") else [2, 1, 3, 0]
    if kind in ("float", "Scalar", "SymFloat"):
        return _FLOATS.get(name, [0.5, 2] if kind == "Scalar" else [0.5, 2.0])
    return _WORDS.get(name, ["mean", "sum", "none", ""]) if kind == "str" else _BY_KIND.get(kind, [])


def is_dim(name: str) -> bool:
    return name.rstrip("012s").endswith(("dim", "axi", "axe", "dimension")) or name in ("source", "destination")


def _dims(name: str) -> list[int]:
    return [0, 1, -1] if name in ("dim0", "dim2", "axis0", "source", "start_dim") else [1, 0, -1]


def _lists(name: str, type_: Type) -> list[Any]:
    element, size = type_.elements[0], type_.size
    if element.kind not in _INTEGERS:
        values = [True] if element.kind == "bool" else candidates(name, element)[:1]
        return [[value] * length for value in values for length in ([size] if size else [2, 1, 3])]
    if is_dim(name):
        return [[dim] for dim in _dims(name)] + [[1, 0], [0, 1]]
    if name in ("stride", "dilation", "padding", "output_padding"):
        return [[int(name != "output_padding")] * length for length in ([size] if size else [2, 1, 3])]
    return [[2] * size, [1] * size] if size else [[2, 3], [3, 2], [3], [2], [1, 0], [1, 1], [2, 2, 3]]


def other_values(subject: Subject, argument: Argument, sample: Sample) -> Iterator[tuple[Any, bool]]:
    """What else to give an argument, and whether results may be judged if the kernel takes it."""
    name, is_optional, type_ = argument.name, argument.type.kind == "Optional", argument.type.without_optional
    value = sample.get(name, argument.default_value)
    if subject.is_aten and (name in _LEFT_ALONE or type_.kind == "Device" or name.startswith("running_")):
        return
    if is_optional and value is not None and type_.kind != "Device":
        yield None, True
    if holds_tensors(type_):
        yield from ((other, True) for other in _other_tensors(type_, value, sample))
    elif type_.kind in ("float", "Scalar"):
        is_whole = type(value) is int and not any(operand.is_float for operand in operands(sample).values())
        yield from ((other, True) for other in ([2, 3] if is_whole else candidates(name, type_)))
        yield from ((other, False) for other in ((0, 1) if is_whole else (0.0, 1.0)))
    elif type_.kind == "str" and not subject.is_aten:
        yield from ((word, True) for word in subject.words_in_kernels())
    elif type_.kind in ("bool", "ScalarType") or is_dim(name) or (type_.kind == "str" and name in _WORDS):
        yield from ((other, True) for other in candidates(name, type_))
    elif type_.kind in _INTEGERS:
        yield from _other_integers(subject, name, value)


def _other_integers(subject: Subject, name: str, value: Any) -> Iterator[tuple[int, bool]]:
    if subject.is_aten:
        yield from ((other, True) for other in ((0, 1, 2) if name == "reduction" else (1, 2)))
        return
    # A count that does not fit the tensors may be invalid, so results are judged only for a slightly smaller one.
    if isinstance(value, int):
        yield (value - 1 if value > 1 else value + 1), True
    elif subject.has_reference:
        yield 1, True
    yield from ((other, False) for other in (0, 1, 2))


def _other_tensors(type_: Type, value: Any, sample: Sample) -> Iterator[Any]:
    model = next(iter(operands(sample).values()), None)
    if value is None and model is not None:
        for shape in dict.fromkeys([model.shape, model.shape[-1:], model.shape[:1], model.shape[1:2]]):
            made = numbers.made_up(shape, model.values.dtype, seed=5)
            yield made if type_.kind == "Tensor" else [made]
    elif isinstance(value, list) and value and isinstance(value[-1], TensorSpec):
        yield value[:1]
        yield [*value, value[-1].holding(np.flip(value[-1].values))]


def harder_values(subject: Subject, argument: Argument, sample: Sample) -> Iterator[Any]:
    """Values that only a reference can judge, since it alone knows whether the op is meant for them."""
    type_ = argument.type.without_optional
    value = sample.get(argument.name, argument.default_value)
    if type_.kind in ("float", "Scalar") and (type(value) is not int or type_.kind == "Scalar"):
        yield from (0.0, 1.0, -1.5, 3, -2) if type_.kind == "Scalar" else (0.0, 1.0, -1.5, 30.0)
        if argument.name in DATA_SCALARS:
            yield from (math.inf, -math.inf, math.nan, -0.0)
        if isinstance(value, float) and value:
            yield value * (1 + 2**-8)  # a cache's key may round it
    elif type_.kind in _INTEGERS and not (subject.is_aten and argument.name in _LEFT_ALONE):
        yield from (0, 3, -1, -2)
    elif type_.kind == "List" and type_.elements[0].kind in _INTEGERS and not is_dim(argument.name):
        values = list(value) if isinstance(value, list | tuple) else [value] * (type_.size or 1)
        if values and all(type(each) is int for each in values):
            yield [each + 1 for each in values]
            yield [values[0] + 1, *values[1:]]
            yield [*values[:-1], values[-1] - 1]
    elif type_.kind == "List" and is_dim(argument.name):
        yield from ([], [-1, 0], [-2])
    elif type_.kind == "List" and isinstance(value, list) and value and isinstance(value[-1], TensorSpec):
        last = value[-1]._replace(storage=None)  # kernels take long lists in batches
        yield [*value, *(last.holding(np.roll(last.values, shift)) for shift in range(_LONG_LIST))]
    elif type_.kind == "MemoryFormat":
        yield from (Constant("memory_format", name) for name in ("contiguous_format", "channels_last"))
    elif type_.kind == "List" and type_.elements[0].kind == "bool" and isinstance(value, list):
        yield from ([position != off for position in range(len(value))] for off in range(len(value)))
