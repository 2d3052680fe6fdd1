"""A sample as a call that can be pasted at the prompt of either engine."""

from __future__ import annotations

import keyword
import math
from typing import Any

import numpy as np

from opshell.core.schema import Schema
from opshell.engines.tensor_access import Array
from opshell.tools.check.samples import GAP, DeviceUnderTest, Operand, Sample, operands

_MOST_ELEMENTS = 256  # a larger tensor is written without its values
_IMPLIED_DTYPES = ("float32", "int64", "bool", "complex64")
_NAMED_DTYPES = ("float16", "bfloat16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "bool")


def qualified(op: str) -> str:
    """The way to an op from the names that every session has."""
    namespace, _, name = op.partition("::")
    return f"aten.{name}" if namespace == "aten" else f"ops.{namespace}.{name}"


def call_text(callee: str, schema: Schema, sample: Sample, device: str) -> str:
    parts, by_position = [], True
    for argument in schema.arguments:
        by_position = by_position and argument.name in sample and not argument.kwarg_only
        if argument.name not in sample:
            continue
        text = _value(sample[argument.name], device)
        if by_position:
            parts.append(text)
        else:
            is_reserved = keyword.iskeyword(argument.name)
            parts.append(f'**{{"{argument.name}": {text}}}' if is_reserved else f"{argument.name}={text}")
    return f"{callee}({', '.join(parts)})"


def circumstance(sample: Sample) -> str:
    """What is unusual about a shrunk sample, as the end of a sentence."""
    for label, operand in operands(sample).items():
        if not operand.values.size:
            return f" when {label} is empty"
        if operand.layout != "contiguous":
            words = {"offset": "at an offset in its storage", "irregular": "not contiguous"}
            return f" when {label} is {words.get(operand.layout, operand.layout)}"
    return ""


def _value(value: Any, device: str) -> str:
    if isinstance(value, Operand):
        return _tensor(value, "cpu" if value.stays_on_cpu else device) + ".requires_grad_()" * value.requires_grad
    if value is DeviceUnderTest:
        return f'"{device}"'
    if isinstance(value, np.dtype):
        return _dtype(value)
    if isinstance(value, list | tuple):
        return f"[{', '.join(_value(member, device) for member in value)}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_value(member, device)}" for key, member in value.items()) + "}"
    if isinstance(value, float) and not math.isfinite(value):
        return repr(value).replace("inf", "np.inf").replace("nan", "np.nan")
    return repr(value)


def _tensor(operand: Operand, device: str) -> str:
    values, rank = operand.values, operand.values.ndim
    match operand.layout:
        case "transposed":
            return _contiguous(values.swapaxes(-1, -2), device) + (".t()" if rank == 2 else ".transpose(-1, -2)")
        case "channels-last":
            order = ", ".join(map(str, [0, rank - 1, *range(1, rank - 1)]))
            return f"{_contiguous(np.moveaxis(values, 1, -1), device)}.permute({order})"
        case "strided":
            spaced = np.stack([values, np.full_like(values, GAP)], axis=-1).reshape(*values.shape[:-1], -1)
            return _contiguous(spaced, device) + ("[::2]" if rank == 1 else "[..., ::2]")
        case "offset":
            return _contiguous(np.concatenate([np.full_like(values[:1], GAP), values]), device) + "[1:]"
        case "expanded":
            return f"{_contiguous(values[:1], device)}.expand({list(values.shape)})"
        case "irregular":
            strides, offset = operand.geometry()
            geometry = f"{list(values.shape)}, {list(strides)}, {offset}"
            return f"{_contiguous(operand.storage(), device)}.as_strided({geometry})"
    return _contiguous(values, device)


def _contiguous(values: Array, device: str) -> str:
    name, where = values.dtype.name, "" if device == "cpu" else f', device="{device}"'
    if not 0 < values.size <= _MOST_ELEMENTS:
        factory = "randn" if values.size and "float" in name else "zeros"
        dtype = "" if name == "float32" else f", dtype={_dtype(values.dtype)}"
        return f"{factory}({list(values.shape)}{dtype}{where})"
    if name in _IMPLIED_DTYPES:
        return f"tensor({_elements(values)}{where})"
    return f"tensor({_elements(values)}, dtype={_dtype(values.dtype)}{where})"


def _elements(values: Array) -> str:
    if values.ndim:
        return f"[{', '.join(_elements(np.asarray(row)) for row in values)}]"
    # numpy prints the fewest digits that give the same float32 again.
    number = float(str(values)) if values.dtype == np.float32 else values.item()
    return _value(number, "")


def _dtype(dtype: np.dtype[Any]) -> str:
    if dtype.name in _NAMED_DTYPES:
        return "bool_" if dtype.name == "bool" else dtype.name
    return f'from_numpy(np.zeros(0, "{dtype.name}")).dtype'
