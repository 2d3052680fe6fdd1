"""Finds a call that mixes a device's tensors with the CPU's, which a real device refuses.

An exported module gets a copy of this function. `check_device` in a project's project.h has the same rule.
"""

from __future__ import annotations

from typing import Any

import torch

from opshell.core.trees import leaves


def mixed_devices(op: Any, args: Any, kwargs: dict[str, Any]) -> str:
    """The error that a real device raises for this call, or an empty text.

    As on CUDA, an ATen op may read a CPU tensor that has no dimensions, and take indices and lengths from the CPU.
    """
    device = next((tensor.device for tensor in leaves([args, kwargs], torch.Tensor) if not tensor.is_cpu), None)
    if device is None or op.namespace != "aten":
        return ""
    if not op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CPU) and "overrideable" not in op.name():
        return ""  # a copy, or a composite op such as `type_as`
    parameters = op._schema.arguments
    given = dict(zip((parameter.name for parameter in parameters), args, strict=False)) | kwargs
    for parameter in parameters:
        is_index = str(parameter.type) == "List[Optional[Tensor]]"
        takes_cpu = is_index or parameter.name.endswith(("lengths", "batch_sizes", "scalars", "philox_seed"))
        for tensor in leaves(given.get(parameter.name), torch.Tensor):
            if tensor.is_cpu and (parameter.is_write or (tensor.dim() and not takes_cpu)):
                found = f"found at least two devices, {device} and cpu! (argument {parameter.name} of {op.name()})"
                return f"Expected all tensors to be on the same device, but {found}"
    return ""
