"""A sample as a call that can be pasted at the prompt of either engine."""

from __future__ import annotations

import contextlib
import io
import keyword
import math
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from opshell.core.files import cache_folder, write_atomically
from opshell.core.op_names import op_name
from opshell.core.schema import Schema
from opshell.core.tensor_spec import Constant, TensorSpec, geometry, numpy_dtype
from opshell.engines.stored_calls import GAP, Padding, storage_bytes
from opshell.engines.tensor_access import Array
from opshell.tools.check.samples import Sample, operands
from opshell.tools.check.tolerance import is_inexact

_MOST_ELEMENTS = 128  # the values of a larger tensor go into a file
_MOST_SAVED_BYTES = 512 << 20  # beyond it, the oldest files are removed
_ROOM = 8  # elements after a tensor, to show a write past its end
_IMPLIED_DTYPES = ("float32", "int64", "bool", "complex64")
_NAMED_DTYPES = ("float16", "bfloat16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8")


def qualified(op: str) -> str:
    """The way to an op from the names that every session has."""
    name = op_name(op)
    return f"aten.{name.unqualified}" if name.namespace == "aten" else f"ops.{name.namespace}.{name.unqualified}"


def call_text(callee: str, schema: Schema, sample: Sample, device: str, *, with_room: bool = False) -> str:
    """`with_room` puts each tensor into a larger storage, as it was when it was checked."""
    speller, parts, by_position = _Speller(sample, device, with_room), [], True
    for argument in schema.arguments:
        by_position = by_position and argument.name in sample and not argument.kwarg_only
        if argument.name not in sample:
            continue
        text = speller.value(sample[argument.name])
        if by_position:
            parts.append(text)
        else:
            is_reserved = keyword.iskeyword(argument.name)
            parts.append(f'**{{"{argument.name}": {text}}}' if is_reserved else f"{argument.name}={text}")
    return f"{callee}({', '.join(parts)})"


class _Speller:
    def __init__(self, sample: Sample, device: str, with_room: bool) -> None:
        self._tensors, self._device, self._with_room = list(operands(sample).values()), device, with_room
        self._named: set[int | None] = set()

    def value(self, value: Any) -> str:
        if isinstance(value, TensorSpec):
            return self._tensor(value) + ".requires_grad_()" * (value.requires_grad and is_inexact(value.dtype))
        if isinstance(value, Constant):
            if value.kind == "device":
                return f'"{value.name or self._device}"'
            return _dtype(value.name) if value.kind == "dtype" else f"torch.{value.name}"
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(self.value, value))}]"
        if isinstance(value, dict):
            return "{" + ", ".join(f"{key!r}: {self.value(member)}" for key, member in value.items()) + "}"
        return _number(value)

    def _tensor(self, tensor: TensorSpec) -> str:
        device = tensor.device or self._device
        sharing = [each for each in self._tensors if each.storage == tensor.storage and tensor.storage is not None]
        if len({each.signature for each in sharing}) == 1 < len(sharing):
            return self._shared(tensor, lambda: self._alone(tensor, device))
        if len(sharing) > 1:
            flat = self._shared(tensor, lambda: _contiguous(_flat(sharing, tensor.dtype, 0), device))
            same_dtype = all(each.dtype == tensor.dtype for each in sharing)
            return flat + f".view({_dtype(tensor.dtype)})" * (not same_dtype) + _as_strided(tensor)
        return self._alone(tensor, device)

    def _shared(self, tensor: TensorSpec, spell: Callable[[], str]) -> str:
        name, is_new = f"shared{tensor.storage}", tensor.storage not in self._named
        self._named.add(tensor.storage)
        return f"({name} := {spell()})" if is_new else name

    def _alone(self, tensor: TensorSpec, device: str) -> str:
        if tensor.conj:
            return self._alone(tensor._replace(conj=False, kept=tensor.values.conj()), device) + ".conj()"
        if tensor.neg:
            return self._alone(tensor._replace(neg=False, kept=-tensor.values), device) + "._neg_view()"
        if not tensor.size and not self._with_room:
            return _contiguous(tensor.values, device)
        if self._with_room or tensor.layout == "irregular" or tensor.offset != geometry(tensor.shape, tensor.layout)[1]:
            return _contiguous(_flat([tensor], tensor.dtype, _ROOM * self._with_room), device) + _as_strided(tensor)
        return _regular(tensor, device)


def _flat(tensors: list[TensorSpec], dtype: str, room: int) -> Array:
    kind = numpy_dtype(dtype)
    memory = storage_bytes(tensors, Padding(room * kind.itemsize))
    return np.append(memory, np.zeros(-memory.size % kind.itemsize, np.uint8)).view(kind)


def _as_strided(tensor: TensorSpec) -> str:
    return f".as_strided({list(tensor.shape)}, {list(tensor.strides)}, {tensor.offset})"


def _regular(tensor: TensorSpec, device: str) -> str:
    values, rank = tensor.values, len(tensor.shape)
    match tensor.layout:
        case "transposed":
            return _contiguous(values.swapaxes(-1, -2), device) + (".t()" if rank == 2 else ".transpose(-1, -2)")
        case "channels-last":
            order = ", ".join(map(str, [0, rank - 1, *range(1, rank - 1)]))
            return f"{_contiguous(np.moveaxis(values, 1, -1), device)}.permute({order})"
        case "strided":
            spaced = np.stack([values, np.full_like(values, GAP)], axis=-1).reshape(*values.shape[:-1], -1)
            return _contiguous(spaced, device) + ("[::2]" if rank == 1 else "[..., ::2]")
        case "sliced":
            wider = np.concatenate([values, np.full_like(values, GAP)], axis=-1)
            return f"{_contiguous(wider, device)}[..., :{tensor.shape[-1]}]"
        case "permuted":
            return f"{_contiguous(values.swapaxes(0, 1), device)}.transpose(0, 1)"
        case "offset" if rank:
            return _contiguous(np.concatenate([np.full_like(values[:1], GAP), values]), device) + "[1:]"
        case "offset":
            return _contiguous(np.stack([np.full_like(values, GAP), values]), device) + "[1]"
        case "expanded":
            return f"{_contiguous(values[:1], device)}.expand({list(values.shape)})"
    return _contiguous(values, device)


def _contiguous(values: Array, device: str) -> str:
    name, where = values.dtype.name, "" if device == "cpu" else f', device="{device}"'
    dtype = f", dtype={_dtype(name)}"
    if not values.size:
        return f"zeros({list(values.shape)}{dtype * (name != 'float32')}{where})"
    if values.size > 16 and (values == values.flat[0]).all():
        return f"full({list(values.shape)}, {_elements(np.asarray(values.flat[0]))}{dtype}{where})"
    if values.size > _MOST_ELEMENTS:
        return _from_file(values) + f'.to("{device}")' * (device != "cpu")
    return f"tensor({_elements(values)}{dtype * (name not in _IMPLIED_DTYPES)}{where})"


def _from_file(values: Array) -> str:
    """The file is in the user's cache, under a name that follows from its content."""
    is_native = values.dtype.type.__module__ == "numpy"
    folder = os.path.join(cache_folder(), "check")
    path, content = os.path.join(folder, f"{TensorSpec.of(values).digest}.npy"), io.BytesIO()
    np.save(content, np.ascontiguousarray(values if is_native else values.astype(np.float32)))
    try:
        os.makedirs(folder, exist_ok=True)
        _make_room(folder)
        write_atomically(path, content.getvalue())
    except Exception as error:  # the finding matters more than its file
        return f"values_that_could_not_be_saved({str(error)!r})"
    return f"from_numpy(np.load({path!r}))" + f".to({_dtype(values.dtype.name)})" * (not is_native)


def _make_room(folder: str) -> None:
    with contextlib.suppress(FileNotFoundError):  # another process is at it too
        total = 0
        for entry in sorted(os.scandir(folder), key=lambda entry: -entry.stat().st_mtime):
            total += entry.stat().st_size
            if total > _MOST_SAVED_BYTES:
                os.unlink(entry.path)


def _elements(values: Array) -> str:
    if values.ndim:
        return f"[{', '.join(_elements(np.asarray(row)) for row in values)}]"
    # numpy prints the fewest digits that give the same float32 again.
    return _number(float(str(values)) if values.dtype == np.float32 else values.item())


def _number(value: object) -> str:
    if isinstance(value, float) and not math.isfinite(value):
        return repr(value).replace("inf", "np.inf").replace("nan", "np.nan")
    return repr(value)


def _dtype(name: str) -> str:
    if name in _NAMED_DTYPES or name == "bool":
        return "bool_" if name == "bool" else name
    return f'from_numpy(np.zeros(0, "{name}")).dtype' if name in np.sctypeDict else f"torch.{name}"
