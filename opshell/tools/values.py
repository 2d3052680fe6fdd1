"""The values of a hop's results, for `trace --values`."""

from __future__ import annotations

import hashlib
import zlib
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np

from opshell.core.errors import OpshellError
from opshell.core.records import Stats
from opshell.engines.protocol import Engine
from opshell.engines.tensor_access import Array, TensorAccess
from opshell.tools.unwritten import UnwrittenMemory

_CHUNK = 1 << 15  # elements at a time: they stay in the cache, and a large result is never copied whole
_HASH_DIGITS = 16


def readable(access: TensorAccess, value: Any) -> Array | None:
    """A tensor's elements. None for anything else, and for a meta, fake, sparse or wrapped tensor."""
    if not isinstance(value, access.tensor_type):
        return None
    try:
        return access.array(value) if access.address(value) or not value.numel() else None  # type: ignore[attr-defined]
    except (OpshellError, RuntimeError, TypeError):
        return None


class ValueStats:
    """What a recorder calls with each hop's results."""

    def __init__(self, engine: Engine) -> None:
        self._access = engine.tensor_access()
        self._unwritten = UnwrittenMemory(engine)
        self._last: tuple[object, Stats | None] = (None, None)  # a large result's checksum, and its statistics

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
        if not known or len(known) < len(arrays):
            return None
        return self._of_large(known[0]) if len(known) == 1 and known[0].size > _CHUNK else stats_of(known)

    def _of_large(self, array: Array) -> Stats | None:
        """Each hop of a call returns the same result. A checksum shows that in a fraction of the time."""
        checksum = 0
        for chunk in _chunks(array, "K"):
            checksum = zlib.crc32(chunk.view(np.uint8).data, checksum)
        key, last = (array.ctypes.data, array.dtype, array.shape, array.strides, checksum), self._last
        self._last = last = last if last[0] == key else (key, stats_of([array]))
        return last[1]


def _chunks(array: Array, order: Literal["C", "K"]) -> Iterable[Array]:
    if array.size <= _CHUNK:
        return [array.ravel(order)]
    pieces: Any = np.nditer(array, ("external_loop", "buffered"), order=order, buffersize=_CHUNK)
    return map(np.ascontiguousarray, pieces)


def stats_of(arrays: Sequence[Array]) -> Stats:
    """The hash covers dtypes, shapes and every bit, but no layout. A complex number counts by its size."""
    digest = hashlib.sha256()
    least, most, total, finite, nan, inf = np.inf, -np.inf, 0.0, 0, 0, 0
    size = sum(array.size for array in arrays)
    for array in arrays:
        digest.update(f"{array.dtype.name}{array.shape}".encode())
        for chunk in _chunks(array, "C"):
            digest.update(chunk.view(np.uint8).data)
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
        return Stats(None, None, None, nan, inf, digest.hexdigest()[:_HASH_DIGITS])
    return Stats(
        least, most, min(max(total * (size / finite), least), most), nan, inf, digest.hexdigest()[:_HASH_DIGITS]
    )
