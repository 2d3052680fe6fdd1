"""The backend that BackendSelect picks. For an op without tensors, no hook sees the hop that follows."""

from __future__ import annotations

from typing import Any

from opshell.core.records import Site
from opshell.engines.pytorch import private
from opshell.engines.pytorch.private import torch

_LAYOUT_PREFIXES = {torch.strided: "", torch.sparse_coo: "Sparse", private.mkldnn_layout: "Mkldnn"}
_QUANTIZED = frozenset((torch.qint8, torch.quint8, torch.qint32, torch.quint4x2, torch.quint2x4))


def is_generated(site: Site) -> bool:
    """Whether the kernel is one of those that torchgen writes for ATen, and which all work alike."""
    file = site.source.file if site.source else ""
    return site.op.startswith("aten::") and ("/autograd/generated/" in file or "RegisterBackendSelect" in file)


def hides_next_hop(site: Site) -> bool:
    """PyTorch's own BackendSelect kernels go on with a fresh key set when the op has no tensors."""
    if site.served_from != "BackendSelect" or not is_generated(site):
        return False
    schema = private.schema_of(site.op)
    return selects_backend(schema) and not any("Tensor" in str(argument.type) for argument in schema.arguments)


def selects_backend(schema: Any) -> bool:
    return {"dtype", "layout", "device"} <= {argument.name for argument in schema.arguments if argument.kwarg_only}


def selected_backend(options: dict[str, Any]) -> str:
    """The key for a call's `dtype`, `layout` and `device`."""
    device, layout = options.get("device"), options.get("layout")
    backend = "CPU" if device is None else private.key_for_device(device.type)
    prefix = "" if layout is None else _LAYOUT_PREFIXES.get(layout, "SparseCsr")
    if not prefix and options.get("dtype") in _QUANTIZED:
        prefix = "Quantized"
    return f"{prefix}{backend}"
