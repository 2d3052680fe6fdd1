"""Pinned memory. The device's memory is the host's, so pinning only marks a storage."""

from __future__ import annotations

import functools
from typing import Any

from opshell.engines.pytorch import memory
from opshell.engines.pytorch.private import torch


def pin_memory(tensor: Any, device: Any = None) -> Any:
    pinned = memory.allocate(tensor.shape, tensor.stride(), tensor.dtype, on_cpu=True)
    storage = pinned.untyped_storage()
    start, size = tensor.storage_offset() * tensor.itemsize, storage.nbytes()
    memory.bytes_of(storage)[:] = memory.bytes_of(tensor.untyped_storage())[start : start + size]
    return _marked(pinned)


def is_pinned(tensor: Any, device: Any = None) -> bool:
    return hasattr(tensor.untyped_storage(), "was_pinned")


def _marked(tensor: Any) -> Any:
    tensor.untyped_storage().was_pinned = True
    return tensor


def allow_non_blocking_copies() -> None:
    """For `.to("cpu", non_blocking=True)`, PyTorch would ask the device's hooks for pinned memory."""
    stock = torch.Tensor.to

    @functools.wraps(stock)
    def to(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        # Of the two switches that may be positional, `non_blocking` is the first.
        index = next((index for index, value in enumerate(args) if isinstance(value, bool)), None)
        is_non_blocking = kwargs.get("non_blocking") if index is None else args[index]
        if not is_non_blocking or not memory.is_on_device(self):
            return stock(self, *args, **kwargs)
        if index is None:
            copy = stock(self, *args, **(kwargs | {"non_blocking": False}))
        else:
            copy = stock(self, *args[:index], False, *args[index + 1 :], **kwargs)
        return _marked(copy) if copy.is_cpu else copy

    torch.Tensor.to = to
