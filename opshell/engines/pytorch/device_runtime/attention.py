"""Sends `scaled_dot_product_attention` to the device's fused kernel, while the device has one.

PyTorch chooses a fused kernel through a C++ dispatch stub, which Python cannot register. So attention itself gets a
kernel that makes the choice, and loses it again with the fused kernel.
"""

from __future__ import annotations

from typing import Any

from opshell.core.catalogue.facts import FUSED_ATTENTION
from opshell.core.kernel_source import KernelSource
from opshell.engines.pytorch import memory, private, registry
from opshell.engines.pytorch.private import torch

ATTENTION = "aten::scaled_dot_product_attention"
_CHOICE = "aten::_fused_sdp_choice"
_OVERRIDEABLE = 4  # SDPBackend.OVERRIDEABLE
_KEY, _AUTOGRAD_KEY = "PrivateUse1", "AutogradPrivateUse1"

_unfused = memory.stock_kernel("scaled_dot_product_attention", "CPU")  # the composite kernel, which suits any device


def _attend(
    keys: Any,
    query: Any,
    key: Any,
    value: Any,
    mask: Any = None,
    dropout: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> Any:
    arguments = (query, key, value, mask, dropout, is_causal)
    if not _is_fused(arguments, options):
        return _unfused(keys, *arguments, **options)
    if mask is not None and mask.dtype == torch.bool:
        mask = torch.where(mask, query.new_zeros(()), query.new_full((), -torch.inf))
    return private.overload(FUSED_ATTENTION)(query, key, value, mask, dropout, is_causal, scale=options.get("scale"))[0]


def _is_fused(arguments: tuple[Any, ...], options: dict[str, Any]) -> bool:
    """A call that PyTorch would refuse is left to it, as is one without elements."""
    query, key, value, mask, _, is_causal = arguments
    for tensor in (query, key, value):
        if (tensor.dtype, tensor.device) != (query.dtype, query.device) or tensor.dim() < 2 or not tensor.numel():
            return False
    if mask is not None and (is_causal or mask.dtype not in (torch.bool, torch.float32, query.dtype)):
        return False
    choices = registry.attachments(_CHOICE).get(_KEY)
    if choices and choices[-1].source.record.is_authored:
        return bool(private.overload(_CHOICE)(*arguments, **options) == _OVERRIDEABLE)
    is_plain = query.dim() == key.dim() == value.dim() == 4 and query.shape[:2] == key.shape[:2] == value.shape[:2]
    return is_plain and query.is_floating_point() and bool(private.is_fused_attention_enabled())


_choosers: list[registry.Attachment] = []


def _follow_fused_kernel(event: registry.Event, op: str) -> None:
    if event != "kernels" or op not in (FUSED_ATTENTION, ATTENTION) or memory.device is None:
        return
    keys = (_KEY, _AUTOGRAD_KEY)
    has_fused = any(key in registry.attachments(FUSED_ATTENTION) for key in keys)
    present = (each for key in keys for each in registry.attachments(ATTENTION).get(key, ()))
    is_wanted = has_fused and all(each.function is _attend for each in present)
    # Adding and dropping call this function again, so the list changes first.
    if is_wanted and not _choosers:
        source = KernelSource("derived", label="chooses the fused kernel")
        _choosers.extend(registry.Attachment(ATTENTION, key, _attend, source) for key in keys)
        for chooser in _choosers:
            chooser.add()
    elif not is_wanted:
        while _choosers:
            _choosers.pop().drop()


def watch() -> None:
    registry.observers.append(_follow_fused_kernel)
