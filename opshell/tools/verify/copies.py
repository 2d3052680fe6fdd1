"""A call's arguments, copied to the CPU with their strides and with the aliasing between them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from opshell.core.trees import labelled, map_leaves
from opshell.engines.references import References, View
from opshell.engines.tensor_access import Array

# A copy keeps its alignment, since a vectorised kernel may round otherwise on another.
_ALIGNMENT = 64
# Up to this size a second copy is cheap. It shows what a reference writes although its schema does not say so.
_SMALL_BYTES = 64 << 10
_FEW_BYTES = 16 << 10  # these compare faster as `bytes` than in numpy


@dataclass
class _Region:
    """The part of one storage that the arguments use."""

    storage: Any
    start: int
    stop: int
    is_written: bool = False
    is_read: bool = False
    views: dict[int, View] = field(default_factory=dict)  # by the id of the tensor
    copy: Any = None  # the storage that the reference gets
    before: Array | None = None  # the bytes before any kernel ran, if the reference may change `copy`


class Copies:
    """`arguments` are for the reference. With `whole`, storages are copied in full. The op reads no `unread` tensor."""

    def __init__(
        self,
        references: References,
        originals: dict[str, Any],
        written: Collection[str],
        unread: Collection[str],
        *,
        whole: bool,
    ) -> None:
        self._references, self.originals = references, originals
        self.tensors = dict(tensors_in(references, originals))  # by label, the originals
        self._regions: dict[int, _Region] = {}
        self._region_of: dict[str, _Region] = {}
        for label, tensor in self.tensors.items():
            view = references.view(tensor)
            start, stop = (0, view.storage.nbytes()) if whole else view.byte_range
            region = self._regions.get(id(view.storage))
            if region is None:
                region = self._regions[id(view.storage)] = _Region(view.storage, start - start % _ALIGNMENT, stop)
            else:
                region.start, region.stop = min(region.start, start - start % _ALIGNMENT), max(region.stop, stop)
            name = label.partition("[")[0]
            region.is_written |= name in written
            region.is_read |= name not in unread
            region.views[id(tensor)] = view
            self._region_of[label] = region
        for region in self._regions.values():
            size = region.stop - region.start
            region.copy = references.allocate(size)
            if region.is_read:
                data = references.read(region.storage, region.start, region.stop)
                references.read(region.copy, 0, size)[...] = data
                region.before = data.copy() if region.is_written or size <= _SMALL_BYTES else None
        self.arguments = self._on(lambda region: region.copy)

    def again(self) -> dict[str, Any]:
        """Fresh CPU arguments as they were before the call."""
        return self._on(lambda region: self._holding(self._before(region)))

    def dtypes(self) -> frozenset[np.dtype[Any]]:
        return frozenset([view.dtype for region in self._regions.values() for view in region.views.values()])

    def owner_of(self, storage: Any, *, among_copies: bool) -> str | None:
        """The label of an argument that lies in this storage."""
        for label, region in self._region_of.items():
            if storage is (region.copy if among_copies else region.storage):
                return label
        return None

    def is_written(self, label: str) -> bool:
        """Whether the op may write to the argument's storage, or the reference has done so."""
        region = self._region_of[label]
        return region.is_written or not same_bytes(self._before(region), self._copied(region))

    def suspects(self) -> Iterator[str]:
        """After both kernels have run, the arguments that may differ from their copies."""
        differing = {
            id(region)
            for region in self._regions.values()
            if region.is_written
            or not same_bytes(self._references.read(region.storage, region.start, region.stop), self._copied(region))
        }
        return (label for label, region in self._region_of.items() if id(region) in differing)

    def _copied(self, region: _Region) -> Array:
        return self._references.read(region.copy, 0, region.stop - region.start)

    def _before(self, region: _Region) -> Array:
        if not region.is_read:
            return np.zeros(region.stop - region.start, np.uint8)
        return self._copied(region) if region.before is None else region.before

    def _holding(self, data: Array) -> Any:
        storage = self._references.allocate(data.size)
        self._references.read(storage, 0, data.size)[...] = data
        return storage

    def _on(self, storage_for: Callable[[_Region], Any]) -> dict[str, Any]:
        references, copies = self._references, {}
        for region in self._regions.values():
            storage = storage_for(region)
            for identity, (_, dtype, shape, strides, offset, *bits) in region.views.items():
                offset = offset - region.start // dtype.itemsize if all(shape) else 0
                copies[identity] = references.tensor(View(storage, dtype, shape, strides, offset, *bits))

        def on_cpu(value: Any) -> Any:
            if id(value) in copies:
                return copies[id(value)]
            if _may_hold_tensors(value):
                return map_leaves(on_cpu, value, references.tensor_type)
            return references.cpu if type(value) is references.device_type else value

        return {name: on_cpu(value) for name, value in self.originals.items()}


def tensors_in(references: References, named: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Each tensor, under a label such as `tensors[1]`."""
    kind = references.tensor_type
    for name, value in named.items():
        if isinstance(value, kind):
            yield name, value
        elif _may_hold_tensors(value):
            yield from (pair for pair in labelled(name, value) if isinstance(pair[1], kind))


def _may_hold_tensors(value: Any) -> bool:
    return type(value) in (tuple, dict) or (type(value) is list and bool(value) and type(value[0]) is not int)


def same_bytes(first: Array, second: Array) -> bool:
    """Of two flat arrays of bytes with the same length."""
    if first.size <= _FEW_BYTES:
        return first.tobytes() == second.tobytes()
    words = first.size - first.size % 8
    is_head_same = np.array_equal(first[:words].view(np.uint64), second[:words].view(np.uint64))
    return is_head_same and first[words:].tobytes() == second[words:].tobytes()
