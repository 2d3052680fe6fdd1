"""Devices whose kernels run later than their launch."""

from __future__ import annotations

from collections.abc import Callable

from opshell.core import keys as key_table
from opshell.core.records import Site
from opshell.engines.pytorch import private
from opshell.engines.pytorch.private import torch
from opshell.engines.pytorch.tracing import notes
from opshell.engines.recorder import Recorder

_ASYNCHRONOUS = ("CUDA", "HIP", "XPU", "MPS")
_LAYOUTS = ("SparseCsr", "Sparse", "Quantized", "NestedTensor")


def device_wait(site: Site, recorder: Recorder) -> Callable[[], None] | None:
    """What to call after a hop so that its time is its kernel's. Without `sync`, the trace gets a note instead."""
    backend = next((site.key.removeprefix(layout) for layout in _LAYOUTS if site.key.startswith(layout)), site.key)
    if not recorder.sync:
        if backend in _ASYNCHRONOUS:
            recorder.note(notes.LAUNCH_TIMES.format(backend))
        return None
    if backend not in key_table.BACKENDS or backend in ("CPU", "Meta"):
        return None
    device = private.private_device_name() if backend == "PrivateUse1" else key_table.device_name(backend)
    module = getattr(torch, device, None)
    synchronize = getattr(module, "synchronize", None)
    if synchronize is None:
        recorder.note(notes.NO_SYNCHRONIZE.format(device))
        return None
    is_capturing = getattr(module, "is_current_stream_capturing", bool)

    def wait() -> None:
        if not is_capturing():  # nothing runs while a graph is captured, and waiting would end the capture
            synchronize()

    return wait
