"""The values of a hop's results, for `trace --values`."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from opshell.core.errors import OpshellError
from opshell.core.op_names import op_name
from opshell.core.records import Stats
from opshell.core.schema import returns_view
from opshell.engines.protocol import Engine
from opshell.engines.tensor_access import Array, TensorAccess

_CHUNK = 1 << 20  # elements at a time, so that a large result is never copied whole as float64
_HASH_BYTES = 8


def readable(access: TensorAccess, value: Any) -> Array | None:
    """A tensor's elements. None for anything else, and for a meta, fake, sparse or wrapped tensor."""
    if not isinstance(value, access.tensor_type):
        return None
    try:
        return access.array(value) if access.address(value) or not value.numel() else None  # type: ignore[attr-defined]
    except (OpshellError, RuntimeError, TypeError):
        return None


def leaves_memory_unwritten(op: str) -> bool:
    """Whether the op's result holds whatever its memory held before."""
    name = op_name(op)
    words = name.name.split("_")
    return name.namespace == "aten" and ("empty" in words or "resize" in words or name.name == "set_")


class UnwrittenMemory:
    """The storages that `empty` and its kin gave out, and that no op has filled since."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._access = engine, engine.tensor_access()
        self._addresses: set[int] = set()

    def __contains__(self, tensor: Any) -> bool:
        return self._access.address(tensor) in self._addresses

    def is_defined(self, op: str, result: Any) -> bool:
        """Take note of an op's result, and say whether its values mean anything."""
        address, schema = self._access.address(result), self._engine.schema(op)
        if leaves_memory_unwritten(op):
            self._addresses.add(address)
            return False
        if returns_view(schema):
            return address not in self._addresses
        if not schema.is_mutable or result.numel() * result.element_size() >= result.untyped_storage().nbytes():
            self._addresses.discard(address)
        return True


class ValueStats:
    """What a recorder calls with each hop's results."""

    def __init__(self, engine: Engine) -> None:
        self._access = engine.tensor_access()
        self._unwritten = UnwrittenMemory(engine)

    def __call__(self, op: str, results: Sequence[Any]) -> tuple[Stats | None, ...]:
        return tuple(self._of_result(op, result) for result in results)

    def _of_result(self, op: str, result: Any) -> Stats | None:
        if isinstance(result, bool | int | float | complex):
            return stats_of([np.asarray(result)])
        members = result if isinstance(result, list | tuple) else [result]
        arrays = [readable(self._access, member) for member in members]
        known = [
            array
            for member, array in zip(members, arrays, strict=True)
            if array is not None and self._unwritten.is_defined(op, member)
        ]
        return stats_of(known) if known and len(known) == len(arrays) else None


def stats_of(arrays: Sequence[Array]) -> Stats:
    """The hash covers dtypes, shapes and every bit, but no layout. A complex number counts by its size."""
    digest = hashlib.blake2b(digest_size=_HASH_BYTES)
    least, most, total, finite, nan, inf = np.inf, -np.inf, 0.0, 0, 0, 0
    size = sum(array.size for array in arrays)
    for array in arrays:
        digest.update(f"{array.dtype.name}{array.shape}".encode())
        flat = np.ascontiguousarray(array).reshape(-1)
        digest.update(flat.view(np.uint8).data)
        for start in range(0, flat.size, _CHUNK):
            chunk = flat[start : start + _CHUNK]
            with np.errstate(all="ignore"):
                wide = (np.abs(chunk) if chunk.dtype.kind == "c" else chunk).astype(np.float64)
            is_finite = np.isfinite(wide)
            if not is_finite.all():
                nans = int(np.isnan(chunk if chunk.dtype.kind == "c" else wide).sum())
                nan, inf = nan + nans, inf + int((~is_finite).sum()) - nans
                wide = wide[is_finite]
            if wide.size:
                least, most = min(least, float(wide.min())), max(most, float(wide.max()))
                total, finite = total + float((wide / size).sum()), finite + wide.size  # a plain sum could overflow
    if not finite:
        return Stats(None, None, None, nan, inf, digest.hexdigest())
    return Stats(least, most, min(max(total * (size / finite), least), most), nan, inf, digest.hexdigest())
