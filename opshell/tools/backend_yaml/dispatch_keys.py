"""Which backend a file's `dispatch:` keys are about, and which entries give that backend a kernel."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

from opshell.tools.backend_yaml import torchgen_rules as rules
from opshell.tools.backend_yaml.model import ListedOp, Section

_DEVICE = re.compile(r"(?:Autograd|Quantized|SparseCsr|Sparse|NestedTensor|Mkldnn)?(.*)", re.DOTALL)
_NO_DEVICES = ("", "Math", "DefaultBackend", "ZeroTensor", "Generic", "ScalarOnly")


def device_of(key: str) -> str | None:
    """`XPU` for `SparseXPU` and `AutogradXPU`. None for a key that is no one device's."""
    device = _DEVICE.sub(r"\1", key, count=1)
    return None if device in _NO_DEVICES or device.startswith("Composite") else device


def dispatched_device(sections: Sequence[Section], backend: str | None) -> str | None:
    """The device that most entries name. A file that was copied from PyTorch's own may keep a stray key of another."""
    entries = [entry for section in sections for entry in section.entries]
    votes = Counter(device for entry in entries for device in dict.fromkeys(map(device_of, entry.dispatch)) if device)
    if backend in votes or (votes and backend in rules.DEVICE_KEYS and backend != "PrivateUse1"):
        return backend
    # Every structured op may have a Meta kernel beside the backend's, and a prototype a CPU kernel.
    device = max(votes, key=lambda device: (device != "Meta", votes[device], device != "CPU"), default=None)
    # In the other forms an entry without `dispatch:` has a kernel too, so a few keys do not outvote the rest.
    unkeyed = [entry for each in sections if not each.is_native_form for entry in each.entries if not entry.dispatch]
    is_stray = device in rules.DEVICE_KEYS and device != "PrivateUse1" and len(unkeyed) > votes[device]
    return None if is_stray else device


def for_device(section: Section, device: str) -> Section:
    """The section with only this device's keys, and with the entries marked that give it no kernel."""
    own = {entry.op for entry in section.entries if device in entry.dispatch}
    is_native_form = section.is_native_form  # there, an op without the device's key has no kernel for it

    def restricted(entry: ListedOp) -> ListedOp:
        keys = tuple(key for key in entry.dispatch if device_of(key) in (device, None))
        if not (is_native_form and entry.is_aten and entry.schema):
            return entry._replace(dispatch=keys, has_kernel=entry.has_kernel and bool(keys or not entry.dispatch))
        keys = tuple(filter(device_of, keys))
        delegate = entry.item.get("structured_delegate")
        if _is_ufunc(entry, device) or (delegate and f"aten::{delegate.text}" in own):
            keys = (*keys, device)
        return entry._replace(dispatch=keys, has_kernel=bool(keys))

    own |= {entry.op for entry in section.entries if _is_ufunc(entry, device)}
    return section._replace(entries=tuple(map(restricted, section.entries)))


def _is_ufunc(entry: ListedOp, device: str) -> bool:
    return device in ("CPU", "CUDA") and entry.item.get("ufunc_inner_loop") is not None
