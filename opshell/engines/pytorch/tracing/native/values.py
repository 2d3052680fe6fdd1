"""Reading the words that values.h keeps of a hop's arguments and results, into the Python hook's snapshots."""

from __future__ import annotations

import functools
import struct
from collections.abc import Iterator, Sequence
from ctypes import PyDLL
from itertools import islice
from typing import Any, overload

from opshell.core.summaries import tensor_summary
from opshell.engines.pytorch.tracing.snapshots import MAX_ITEMS, Label, describe_snapshot, shortened

_NONE, _BOOL, _INT, _FLOAT, _COMPLEX, _STRING, _LABEL, _DEVICE, _TENSOR, _LIST = range(10)
_SIZES = {-1: "…", -2: "?"}  # of a nested tensor, and a symbolic one
_NO_OP = -1
# C++ passes these as integers, and only the schema tells them apart.
_ENUMS = {
    "Layout": ("strided", "sparse_coo", "sparse_csr", "_mkldnn", "sparse_csc", "sparse_bsr", "sparse_bsc", "jagged"),
    "MemoryFormat": ("contiguous_format", "preserve_format", "channels_last", "channels_last_3d"),
}


class Reader:
    """`schemas` has each op's schema by the op's number, as it was when the op was first seen."""

    def __init__(self, library: PyDLL, schemas: Sequence[Any]) -> None:
        self._schemas = schemas
        self._dtype_name = functools.cache(lambda number: library.opshell_dtype_name(number).decode())
        self._device_type = functools.cache(lambda number: library.opshell_device_name(number).decode())
        self._tensor = functools.cache(self._tensor_label)
        self.parameters = functools.cache(self._read_parameters)

    def describe(self, data: bytes) -> tuple[str, ...]:
        words = iter(memoryview(data).cast("q"))
        op = next(words, _NO_OP)
        values = [self._read(tag, words) for tag in words]
        return describe_snapshot(tuple(values) if op == _NO_OP else self._as_called(op, values))

    def _read(self, tag: int, words: Iterator[int]) -> Any:
        numbers = tuple(islice(words, next(words)))
        if tag == _TENSOR:
            return self._tensor(numbers)
        if tag in (_INT, _BOOL, _NONE):
            return None if tag == _NONE else bool(numbers[0]) if tag == _BOOL else numbers[0]
        if tag == _LIST:
            shown = numbers[0] if numbers[0] <= MAX_ITEMS else MAX_ITEMS - 1
            items = tuple(self._read(next(words), words) for _ in range(shown))
            return items if shown == numbers[0] else shortened(items, numbers[0])
        if tag in (_FLOAT, _COMPLEX):
            parts = struct.unpack(f"{len(numbers)}d", struct.pack(f"{len(numbers)}q", *numbers))
            return parts[0] if tag == _FLOAT else complex(*parts)
        if tag == _DEVICE:
            return Label(self._device_type(numbers[0]) + (f":{numbers[1]}" if numbers[1] >= 0 else ""))
        text = bytes(numbers).decode(errors="replace")
        return text if tag == _STRING else Label(text)

    def _tensor_label(self, numbers: tuple[int, ...]) -> Label:
        dtype, device, index, *sizes = numbers
        place = self._device_type(device) + (f":{index}" if index > 0 else "")
        return Label(tensor_summary(self._dtype_name(dtype), [_SIZES.get(size, size) for size in sizes], place))

    def _as_called(self, op: int, values: list[Any]) -> tuple[Any, ...]:
        """As PyTorch would pass them to Python: without the defaults at the end, and the keyword-only ones by name."""
        positional, named, given = [], {}, 0
        for (name, kwarg_only, kind, default), value in zip(self.parameters(op), values, strict=False):
            is_default = type(value) is type(default) and value == default
            if type(value) is int and kind == "ScalarType":
                value = Label(self._dtype_name(value))
            elif type(value) is int and value in range(len(_ENUMS.get(kind, ()))):
                value = Label(_ENUMS[kind][value])
            if not kwarg_only:
                positional.append(value)
                given = given if is_default else len(positional)
            elif not is_default:
                named[name] = value
        return (*positional[:given], named)

    def _read_parameters(self, op: int) -> list[tuple[str, bool, str, Any]]:
        parameters = []
        for argument in self._schemas[op].arguments:
            default = argument.default_value if argument.has_default_value() else ...
            kind = str(argument.real_type).removeprefix("Optional[").removesuffix("]")
            default = tuple(default) if type(default) is list else default
            parameters.append((argument.name, argument.kwarg_only, kind, default))
        return parameters


class Summaries(Sequence[tuple[str, ...]]):
    """The texts of a trace's distinct arguments and results, each written when it is first asked for."""

    def __init__(self, reader: Reader, encoded: list[bytes]) -> None:
        self._encoded = encoded
        self._describe = functools.cache(reader.describe)

    def __len__(self) -> int:
        return len(self._encoded)

    @overload
    def __getitem__(self, index: int) -> tuple[str, ...]: ...
    @overload
    def __getitem__(self, index: slice) -> list[tuple[str, ...]]: ...
    def __getitem__(self, index: int | slice) -> tuple[str, ...] | list[tuple[str, ...]]:
        encoded = self._encoded[index]
        return self._describe(encoded) if isinstance(encoded, bytes) else list(map(self._describe, encoded))

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self[:],)  # a copy or a pickle needs no PyTorch
