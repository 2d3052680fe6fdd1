"""The CPU memory for the copies of arguments. It is used again, since fresh pages cost more than the copy itself."""

from __future__ import annotations

import threading

from opshell.engines.references import References
from opshell.engines.tensor_access import Array

_MOST_KEPT_BYTES = 128 << 20
_OVERHEAD_BYTES = 16 << 10  # counted for each buffer, which limits the number of small ones


class Buffer:
    """A storage, and an array of its bytes."""

    def __init__(self, references: References, size: int) -> None:
        self.storage, self.size = references.allocate(size), size
        self._references = references
        self._address, self._bytes = self.storage.data_ptr(), references.read(self.storage, 0, size)

    @property
    def is_resized(self) -> bool:
        """A reference may enlarge an `out` argument, which moves its memory."""
        return bool(self.storage.data_ptr() != self._address or self.storage.nbytes() != self.size)

    @property
    def bytes(self) -> Array:
        return self._references.read(self.storage, 0, self.size) if self.is_resized else self._bytes


class Buffers(threading.local):
    """Each thread has its own free buffers."""

    def __init__(self, references: References) -> None:
        self.references = references
        self._free: dict[int, list[Buffer]] = {}  # by size
        self._kept_bytes = 0

    def take(self, size: int) -> Buffer:
        if free := self._free.get(size):
            self._kept_bytes -= size + _OVERHEAD_BYTES
            return free.pop()
        return Buffer(self.references, size)

    def give_back(self, buffer: Buffer) -> None:
        """No tensor on its storage may be used afterwards."""
        cost = buffer.size + _OVERHEAD_BYTES
        if cost > _MOST_KEPT_BYTES or buffer.is_resized:
            return
        if self._kept_bytes + cost > _MOST_KEPT_BYTES:
            self._free, self._kept_bytes = {}, 0
        self._free.setdefault(buffer.size, []).append(buffer)
        self._kept_bytes += cost
