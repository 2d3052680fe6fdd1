"""Everyday ops that only rearrange or combine what other ops give."""

from __future__ import annotations

from typing import Any

from opshell.core.errors import OpRuntimeError
from opshell.engines.embedded.aten.rules import Aten, composite
from opshell.engines.embedded.tensor.geometry import wrap_dims
from opshell.engines.embedded.tensor.tensor import Tensor


def _add_split(name: str, least_rank: int, dim: int) -> None:
    @composite(f"{name}.int", f"{name}.array")
    def split_along(aten: Aten, self: Tensor, parts: Any) -> Any:
        if self.ndim < least_rank:
            raise OpRuntimeError(f"{name} needs at least {least_rank} dimensions, not {self.ndim}")
        along = min(dim, self.ndim - 1)
        if isinstance(parts, int) and (not parts or self.shape[along] % parts):
            raise OpRuntimeError(f"{self.shape[along]} elements do not divide into {parts} equal parts")
        return list(self.tensor_split(parts, along))


_add_split("hsplit", 1, 1)
_add_split("vsplit", 2, 0)
_add_split("dsplit", 3, 2)


@composite("kron")
def kron(aten: Aten, self: Tensor, other: Tensor) -> Any:
    rank = max(self.ndim, other.ndim)
    pairs = list(zip(*((1,) * (rank - each.ndim) + each.shape for each in (self, other)), strict=True))
    blocks = self.reshape([length for mine, _ in pairs for length in (mine, 1)])
    within = other.reshape([length for _, theirs in pairs for length in (1, theirs)])
    return (blocks * within).reshape([mine * theirs for mine, theirs in pairs])


@composite("fill_diagonal_")
def fill_diagonal_(aten: Aten, self: Tensor, value: complex, wrap: bool) -> Any:
    if self.ndim < 2 or (self.ndim > 2 and len(set(self.shape)) > 1):
        raise OpRuntimeError(f"a tensor of the shape {list(self.shape)} has no main diagonal")
    rows, columns = self.shape[:2]
    for start in range(0, rows if wrap else min(rows, 1), columns + 1):
        first = self.storage_offset() + start * self.stride(0)
        self.as_strided([min(rows - start, columns)], [sum(self.stride())], first).fill_(value)
    return self


@composite("rot90")
def rot90(aten: Aten, self: Tensor, turns: int, dims: list[int]) -> Any:
    if len(dims) != 2 or self.ndim < 2:
        raise OpRuntimeError("a rotation needs two dimensions")
    first, second = wrap_dims(dims, self.ndim)
    if turns % 2:
        return self.flip(second if turns % 4 == 1 else first).transpose(first, second)
    return self.flip(first, second) if turns % 4 else self.clone()


@composite("pixel_shuffle")
def pixel_shuffle(aten: Aten, self: Tensor, factor: int) -> Any:
    if self.ndim < 3 or factor <= 0 or self.shape[-3] % factor**2:
        raise OpRuntimeError(f"the channels of {list(self.shape)} do not fill squares of {factor} by {factor}")
    *batch, channels, height, width = self.shape
    tiles = self.reshape(*batch, channels // factor**2, factor, factor, height, width).movedim((-4, -3), (-3, -1))
    return tiles.reshape(*batch, channels // factor**2, height * factor, width * factor).clone()


@composite("pixel_unshuffle")
def pixel_unshuffle(aten: Aten, self: Tensor, factor: int) -> Any:
    if self.ndim < 3 or factor <= 0 or self.shape[-1] % factor or self.shape[-2] % factor:
        raise OpRuntimeError(f"an image of {list(self.shape)} does not divide into squares of {factor} by {factor}")
    *batch, channels, height, width = self.shape
    tiles = self.reshape(*batch, channels, height // factor, factor, width // factor, factor)
    shape = (*batch, channels * factor**2, height // factor, width // factor)
    return tiles.movedim((-3, -1), (-4, -3)).reshape(shape).clone()


@composite("bilinear")
def bilinear(aten: Aten, first: Tensor, second: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
    if first.shape[:-1] != second.shape[:-1] or weight.shape[1:] != first.shape[-1:] + second.shape[-1:]:
        shapes = f"{list(first.shape)} and {list(second.shape)}"
        raise OpRuntimeError(f"bilinear's inputs of {shapes} do not fit a weight of {list(weight.shape)}")
    result = aten.einsum("...i,oij,...j->...o", [first, weight, second])
    return result if bias is None else result + bias
