"""Questions about a tensor's geometry, as ops."""

from __future__ import annotations

from opshell.engines.embedded.aten.rules import Aten, composite
from opshell.engines.embedded.tensor.dtypes import MemoryFormat
from opshell.engines.embedded.tensor.tensor import Tensor


@composite("size.int", "sym_size.int")
def size(aten: Aten, self: Tensor, dim: int) -> int:
    return self.size(dim)


@composite("stride.int", "sym_stride.int")
def stride(aten: Aten, self: Tensor, dim: int) -> int:
    return self.stride(dim)


@composite("dim")
def rank(aten: Aten, self: Tensor) -> int:
    return self.ndim


@composite("is_conj", "is_neg", "is_pinned")
def never(aten: Aten, self: Tensor, *device: object) -> bool:
    return False


@composite("numel", "sym_numel")
def numel(aten: Aten, self: Tensor) -> int:
    return self.numel()


@composite("sym_storage_offset")
def storage_offset(aten: Aten, self: Tensor) -> int:
    return self.storage_offset()


@composite("sym_is_contiguous")
def is_contiguous(aten: Aten, self: Tensor, memory_format: MemoryFormat) -> bool:
    return self.is_contiguous(memory_format)


@composite("is_same_size")
def is_same_size(aten: Aten, self: Tensor, other: Tensor) -> bool:
    return self.shape == other.shape
