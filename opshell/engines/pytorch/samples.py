"""A call's arguments, kept so that the call can be made again on another device."""

from __future__ import annotations

from typing import Any, NamedTuple

from opshell.core.keys import AUTOCAST, bits_of
from opshell.engines.pytorch import private
from opshell.engines.pytorch.memory import span
from opshell.engines.pytorch.private import torch

# Indices and masks must be kept to be valid. Floats seldom matter, so large ones are made up.
MAX_KEPT_BYTES = 256 << 20
_MAX_KEPT_FLOAT_BYTES = 256 << 10
_READABLE = AUTOCAST | bits_of("CPU", "CUDA", "ADInplaceOrView", "AutogradCPU", "Conjugate", "Negative")
_PLAIN = (bool, int, str, type(None), torch.dtype, torch.layout, torch.memory_format)


class NotDenseError(Exception):
    """The device has only dense tensors."""


class TensorSample(NamedTuple):
    dtype: Any
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    offset: int
    requires_grad: bool
    memory: Any  # the elements from the first to the last, or None

    def on(self, device: Any) -> Any:
        memory = self.memory
        if memory is None:
            memory = torch.zeros(span(self.shape, self.stride), dtype=self.dtype, device="cpu")
            if self.dtype.is_floating_point:
                memory.fill_(0.5)
        storage = torch.empty(self.offset + len(memory), dtype=self.dtype, device=device)
        storage[self.offset :].copy_(memory)
        return storage.as_strided(self.shape, self.stride, self.offset).detach()


def signature(value: Any, *, coarse: bool = False) -> object:
    """Calls with equal signatures take the same hops. A coarse one leaves sizes out."""
    if isinstance(value, torch.Tensor):
        if value.layout is not torch.strided or value.is_nested or value.is_quantized:
            raise NotDenseError
        geometry = value.dim() if coarse else (value.shape, value.stride())
        return value.dtype, geometry, value.requires_grad
    if isinstance(value, list | tuple):
        return tuple([signature(item, coarse=coarse) for item in value])
    if isinstance(value, float):
        return float, value if value in (0, 1) else None  # a step size changes at every step; a rate of 0 matters
    if isinstance(value, torch.layout) and value is not torch.strided:
        raise NotDenseError
    return value if isinstance(value, _PLAIN) and not (coarse and type(value) is int) else type(value)


class Sampler:
    def __init__(self) -> None:
        self._room = MAX_KEPT_BYTES

    def sample(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.sample(item) for item in value]
        if isinstance(value, torch.Tensor):
            shape, stride = tuple(value.shape), value.stride()
            memory = self._copy(value, span(shape, stride))
            return TensorSample(value.dtype, shape, stride, value.storage_offset(), value.requires_grad, memory)
        return None if isinstance(value, torch.Generator) else value

    def _copy(self, tensor: Any, length: int) -> Any:
        size = length * tensor.itemsize
        is_float = tensor.is_floating_point() or tensor.is_complex()
        if size > self._room or (is_float and size > _MAX_KEPT_FLOAT_BYTES):
            return None
        if private.tensor_keys(tensor).raw_repr() & ~_READABLE:
            return None
        self._room -= size
        return torch.empty(length, dtype=tensor.dtype, device="cpu").copy_(tensor.as_strided((length,), (1,)))
