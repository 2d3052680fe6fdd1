"""Padding with an image's own elements. Amounts come in pairs, the last dimension's first; negative ones crop."""

from __future__ import annotations

from typing import Any

import numpy as np

from opshell.core.errors import OpRuntimeError, UnsupportedError
from opshell.engines.embedded.aten.checked import checked, require_ndim, require_shape, same_dtype
from opshell.engines.embedded.aten.rules import Aten, composite
from opshell.engines.embedded.aten.taps import Taps, blended, spread
from opshell.engines.embedded.tensor.dtypes import Array
from opshell.engines.embedded.tensor.geometry import Shape
from opshell.engines.embedded.tensor.storage import blank
from opshell.engines.embedded.tensor.tensor import Tensor

_OPS_BY_MODE = {"reflect": "reflection_pad", "replicate": "replication_pad"}


def _sides(shape: Shape, padding: list[int]) -> list[tuple[int, int, int]]:
    """Each padded dimension's length, and the amounts before and after it, outermost first."""
    return list(zip(shape[::-1], padding[::2], padding[1::2], strict=False))[::-1]


def _register(mode: str, count: int) -> None:
    name = f"{_OPS_BY_MODE[mode]}{count}d"

    def shape(self: Array, padding: list[int]) -> Array:
        require_ndim("the input", self.shape, count + 1, count + 2)
        if len(padding) != 2 * count:
            raise OpRuntimeError(f"the padding needs {2 * count} numbers, not {list(padding)}")
        sides = _sides(self.shape, padding)
        for length, before, after in sides:
            if not length or before + length + after < 1 or (mode == "reflect" and max(before, after) >= length):
                raise OpRuntimeError(f"{length} elements are too few to {mode} by {before} and {after}")
        return blank(self.shape[:-count] + tuple(map(sum, sides)), self.dtype)

    def gradient_shape(grad: Array, self: Array, padding: list[int]) -> Array:
        require_shape("the gradient", grad, shape(self, padding).shape)
        return blank(self.shape, same_dtype(self, grad))

    def sources(length: int, before: int, after: int) -> Taps:
        places, last = np.arange(-before, length + after), length - 1
        return Taps(last - np.abs(last - np.abs(places)) if mode == "reflect" else np.clip(places, 0, last))

    @checked(name, shapes=shape)
    def pad_image(self: Array, padding: list[int]) -> Any:
        return blended(self, [sources(*side) for side in _sides(self.shape, padding)])

    @checked(f"{name}_backward", shapes=gradient_shape)
    def pad_image_backward(grad: Array, self: Array, padding: list[int]) -> Any:
        return spread(grad, [sources(*side) for side in _sides(self.shape, padding)], self.shape)


for _mode in _OPS_BY_MODE:
    for _count in 1, 2, 3:
        _register(_mode, _count)


@composite("_pad_circular")
def pad_circular(aten: Aten, self: Tensor, padding: list[int]) -> Any:
    sides = _sides(self.shape, padding)
    for dim, (length, before, after) in enumerate(sides, -len(sides)):
        if max(before, after) > length or before + length + after < 0:
            raise OpRuntimeError(f"{length} elements are too few to wrap around by {before} and {after}")
        kept = aten.slice.Tensor(self, dim, max(-before, 0), length + min(after, 0))
        before, after, length = max(before, 0), max(after, 0), kept.size(dim)
        shape = list(kept.shape)
        shape[dim] += before + after
        self = kept.new_empty(shape)
        self.narrow(dim, before, length).copy_(kept)
        self.narrow(dim, 0, before).copy_(kept.narrow(dim, length - before, before))
        self.narrow(dim, before + length, after).copy_(kept.narrow(dim, 0, after))
    return self


@composite("pad")
def pad(aten: Aten, self: Tensor, padding: list[int], mode: str, value: float | None) -> Any:
    count, is_odd = divmod(len(padding), 2)
    if is_odd or count > self.ndim:
        raise OpRuntimeError(f"pad takes two numbers for each of up to {self.ndim} dimensions, not {list(padding)}")
    if mode == "constant":
        return aten.constant_pad_nd.default(self, padding, value or 0.0)
    if mode not in (*_OPS_BY_MODE, "circular"):
        raise UnsupportedError(f"pad has no mode {mode!r}", hint="use constant, reflect, replicate or circular")
    if value:
        raise OpRuntimeError(f"padding in the mode {mode!r} takes no value")
    if count not in (1, 2, 3) or self.ndim - count not in (1, 2):
        raise UnsupportedError(
            f"the mode {mode!r} cannot pad {count} of {self.ndim} dimensions",
            hint="it pads the last 1 to 3, after 1 or 2 for the batch and channels",
        )
    op = aten._pad_circular if mode == "circular" else getattr(aten, f"{_OPS_BY_MODE[mode]}{count}d")
    return op.default(self, padding)
