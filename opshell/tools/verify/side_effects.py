"""Faults that leave a call's own results right, and spoil another tensor of the program."""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple

import numpy as np

from opshell.engines.references import References, View
from opshell.engines.tensor_access import Array
from opshell.tools.verify.copies import Copies, same_bytes

_MARGIN = 16 << 10  # bytes on each side. A whole storage may be a large cache, of which each call fills one row
_FINGERPRINT = 256  # bytes


class Surroundings:
    """The memory before, between and after the elements of written arguments. Make it before the kernel runs."""

    def __init__(self, references: References, copies: Copies) -> None:
        self._references, self._copies = references, copies
        self._before: dict[int, tuple[str, Any, int, Array]] = {}
        for label, view in copies.written.items():
            size = view.storage.nbytes()
            if 0 < view.element_bytes < size and id(view.storage) not in self._before:
                start, stop = view.byte_range
                if stop == view.element_bytes and not copies.is_read(label):
                    continue  # ATen makes an `out` larger than its result, where a kernel needs room to work
                start, stop = max(start - _MARGIN, 0), min(stop + _MARGIN, size)
                data = references.read(view.storage, start, stop).copy()
                self._before[id(view.storage)] = label, view.storage, start, data

    def stray_write(self) -> str:
        """Says where the kernel has written outside those arguments, if it has."""
        for label, storage, start, before in self._before.values():
            if storage.nbytes() < start + before.size:
                continue
            changed = self._references.read(storage, start, start + before.size) != before
            written, tensors = self._copies.written, self._copies.tensors
            # An `out` argument may have been given another shape.
            for view in (*written.values(), *(self._references.view(tensors[each]) for each in written)):
                if view.storage is storage:
                    _clear(changed, start, view)
            if changed.any():
                size = written[label].dtype.itemsize
                elements = np.unique((np.flatnonzero(changed) + start) // size)
                first = f"the first at the storage offset {elements[0]:,}"
                return f"it writes to {elements.size:,} of the elements around {label} in its storage, {first}"
        return ""


def _clear(flags: Array, start: int, view: View) -> None:
    """`flags` has one element for each byte of the view's storage, from `start` on."""
    (first, last), size = view.byte_range, view.dtype.itemsize
    if first == last or last <= start or first >= start + flags.size:
        return
    shape, strides = (*view.shape, size), (*(stride * size for stride in view.strides), 1)
    if start <= first and last <= start + flags.size:
        np.ndarray(shape, bool, flags, first - start, strides)[...] = False
    else:
        flags[max(first - start, 0) : last - start] = False


class _Result(NamedTuple):
    storage: weakref.ref[Any]  # a weak reference to a tensor would make `torch.utils.swap_tensors` fail
    start: int
    head: Array


class LastResults:
    """Tells when a kernel returns memory that its previous result still lies in."""

    def __init__(self, references: References) -> None:
        self._references = references
        self._last: dict[tuple[str, str], _Result] = {}

    def is_overwritten(self, op: str, label: str, view: View) -> bool:
        """For a new result that shares no memory with an argument. A constant that is returned again is no fault."""
        start, stop = view.byte_range
        head = self._references.read(view.storage, start, min(stop, start + _FINGERPRINT)).copy()
        last = self._last.get((op, label))
        self._last[op, label] = _Result(weakref.ref(view.storage), start, head)
        if last is None or (storage := last.storage()) is None or last.start != start or start == stop:
            return False
        address, size = view.storage.data_ptr(), min(head.size, last.head.size)
        return storage.data_ptr() == address and not same_bytes(head[:size], last.head[:size])
