"""A call's arguments, copied to the CPU with their strides and with the aliasing between them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable
from typing import Any

import numpy as np

from opshell.core.trees import labelled, map_leaves
from opshell.engines.references import References, View
from opshell.engines.tensor_access import Array
from opshell.tools.verify.buffers import Buffer, Buffers

# A copy keeps its alignment, since a vectorised kernel may round otherwise on another.
_ALIGNMENT = 64
# Up to this size a second copy is cheap. It shows what a reference writes although its schema does not say so.
_SMALL_BYTES = 64 << 10
_OPTIONS = frozenset((bool, int, str, type(None)))
_PLAIN = _OPTIONS | {float}


class _Region:
    """The part of one storage that the arguments use."""

    is_written = is_read = False
    copy: Buffer  # what the reference gets
    before: Buffer | None = None  # the bytes before any kernel ran, if the reference may change `copy`

    def __init__(self, label: str, storage: Any, start: int, stop: int) -> None:
        self.label, self.storage, self.start, self.stop = label, storage, start, stop


class Copies:
    """`arguments` holds the copies, for the reference.

    `written` and `unread` name the arguments that the op may write to, and those that it does not read. With `whole`,
    storages are copied in full.
    """

    def __init__(
        self,
        buffers: Buffers,
        originals: dict[str, Any],
        written: Collection[str],
        unread: Collection[str],
        *,
        whole: bool,
    ) -> None:
        references = self._references = buffers.references
        self._buffers, self.originals = buffers, originals
        self.tensors = tensors_in(references, originals)  # by label, the originals
        self.written: dict[str, View] = {}  # by label, those that the op may write to
        self._views: dict[int, tuple[View, _Region]] = {}  # by the id of the tensor
        self._regions: dict[int, _Region] = {}  # by the id of the storage
        for label, tensor in self.tensors.items():
            view, region = self._views.get(id(tensor)) or self._add(label, tensor, whole)
            name = label.partition("[")[0]
            if name in written:
                region.is_written, self.written[label] = True, view
            if name not in unread:
                region.is_read = True
        for region in self._regions.values():
            size = region.stop - region.start
            region.copy = buffers.take(size)
            if region.is_read:
                region.copy.bytes[...] = data = references.read(region.storage, region.start, region.stop)
                if region.is_written or size <= _SMALL_BYTES:
                    region.before = buffers.take(size)
                    region.before.bytes[...] = data
        self.arguments = self._on(lambda region: region.copy.storage)

    def release(self) -> None:
        """Let later calls use the memory. The reference must not have kept its arguments."""
        for region in self._regions.values():
            self._buffers.give_back(region.copy)
            if region.before is not None:
                self._buffers.give_back(region.before)

    def _add(self, label: str, tensor: Any, whole: bool) -> tuple[View, _Region]:
        view = self._references.view(tensor)
        storage = view.storage
        start, stop = (0, storage.nbytes()) if whole else view.byte_range
        start -= start % _ALIGNMENT
        region = self._regions.get(id(storage))
        if region is None:
            region = self._regions[id(storage)] = _Region(label, storage, start, stop)
        else:
            region.start, region.stop = min(region.start, start), max(region.stop, stop)
        found = self._views[id(tensor)] = view, region
        return found

    def again(self) -> dict[str, Any]:
        """Fresh CPU arguments as they were before the call."""
        return self._on(lambda region: self._holding(self._before(region)))

    def signature(self) -> Hashable:
        """All that may decide which path a kernel takes, apart from values and offsets."""
        options = [value for value in self.originals.values() if type(value) in _OPTIONS]
        return *options, *[view[1:4] for view, _ in self._views.values()]

    def dtypes(self) -> frozenset[np.dtype[Any]]:
        return frozenset([view.dtype for view, _ in self._views.values()])

    def owner_of(self, storage: Any, *, among_copies: bool) -> str | None:
        """The label of an argument that lies in this storage."""
        for region in self._regions.values():
            if storage is (region.copy.storage if among_copies else region.storage):
                return region.label
        return None

    def is_read(self, label: str) -> bool:
        """Whether the op reads the argument's storage."""
        return self._views[id(self.tensors[label])][1].is_read

    def is_written(self, label: str) -> bool:
        """Whether the op may write to the argument's storage, or the reference has done so."""
        _, region = self._views[id(self.tensors[label])]
        return region.is_written or not same_bytes(self._before(region), region.copy.bytes)

    def suspects(self) -> list[str]:
        """After both kernels have run, the arguments that may differ from their copies."""
        read = self._references.read
        differing = [
            region
            for region in self._regions.values()
            if region.is_written or not same_bytes(read(region.storage, region.start, region.stop), region.copy.bytes)
        ]
        suspects = []
        for label, tensor in self.tensors.items():
            view, region = self._views[id(tensor)]
            if region in differing or tensor.shape != view.shape or tensor.stride() != view.strides:
                suspects.append(label)
        return suspects

    def _before(self, region: _Region) -> Array:
        if not region.is_read:
            return np.zeros(region.stop - region.start, np.uint8)
        return (region.before or region.copy).bytes

    def _holding(self, data: Array) -> Any:
        storage = self._references.allocate(data.size)
        self._references.read(storage, 0, data.size)[...] = data
        return storage

    def _on(self, storage_for: Callable[[_Region], Any]) -> dict[str, Any]:
        references, copies = self._references, {}
        storages = {region: storage_for(region) for region in self._regions.values()}
        for identity, (view, region) in self._views.items():
            offset = 0 if 0 in view.shape else view.offset - region.start // view.dtype.itemsize
            copies[identity] = references.tensor(view, storages[region], offset)

        def on_cpu(value: Any) -> Any:
            if id(value) in copies:
                return copies[id(value)]
            if _may_hold_tensors(value):
                return map_leaves(on_cpu, value, references.tensor_type)
            return references.cpu if type(value) is references.device_type else value

        return {name: value if type(value) in _PLAIN else on_cpu(value) for name, value in self.originals.items()}


def tensors_in(references: References, named: dict[str, Any]) -> dict[str, Any]:
    """Each tensor, under a label such as `tensors[1]`."""
    kind, found = references.tensor_type, {}
    for name, value in named.items():
        if type(value) in _PLAIN:
            continue
        if isinstance(value, kind):
            found[name] = value
        elif _may_hold_tensors(value):
            found.update(pair for pair in labelled(name, value) if isinstance(pair[1], kind))
    return found


def _may_hold_tensors(value: Any) -> bool:
    return type(value) in (tuple, dict) or (type(value) is list and bool(value) and type(value[0]) is not int)


def same_bytes(first: Array, second: Array) -> bool:
    """Of two flat arrays of bytes with the same length."""
    if first.size <= _SMALL_BYTES:  # these compare faster as `bytes`
        return first.tobytes() == second.tobytes()
    words = first.size - first.size % 8
    is_head_same = np.array_equal(first[:words].view(np.uint64), second[:words].view(np.uint64))
    return is_head_same and first[words:].tobytes() == second[words:].tobytes()
