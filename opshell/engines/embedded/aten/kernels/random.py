"""Random tensors. They come from numpy's generator, so a seed gives other numbers than it does in PyTorch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from opshell.core.errors import OpRuntimeError
from opshell.engines.embedded.aten.kernels.creation import allocate
from opshell.engines.embedded.aten.kernels.memory import empty_like, require_writable
from opshell.engines.embedded.aten.rules import Aten, composite, primitive
from opshell.engines.embedded.aten.scalars import limits_of
from opshell.engines.embedded.tensor.dtypes import Array
from opshell.engines.embedded.tensor.runtime import Runtime
from opshell.engines.embedded.tensor.tensor import Tensor


def fill_drawn(tensor: Tensor, draw: Callable[[], Array]) -> Tensor:
    """Write what `draw` gives into the tensor. Nothing is drawn for a meta tensor."""
    require_writable(tensor)
    if not tensor.is_meta:
        tensor._array[...] = draw()
    return tensor


def rounded_below(values: Array, tensor: Tensor, low: float, high: float) -> Array:
    """The values in the tensor's dtype. Those that rounding takes up to `high` become `low`."""
    rounded = values.astype(tensor._array.dtype)
    return np.where(rounded < high, rounded, low)


def require_floating(tensor: Tensor, name: str) -> None:
    if not tensor.is_floating_point():
        raise OpRuntimeError(f"{name} fills floating point tensors, and this one is {tensor.dtype}")


@primitive("uniform_")
def uniform_(runtime: Runtime, self: Tensor, low: float, high: float, generator: object) -> Tensor:
    require_floating(self, "uniform_")
    lowest, largest = limits_of(self._array.dtype)
    if not lowest <= low <= high <= largest or high - low > largest:
        raise OpRuntimeError(f"uniform_ cannot draw {self.dtype} numbers from {low} up to {high}")
    return fill_drawn(self, lambda: rounded_below(runtime.random.uniform(low, high, self.shape), self, low, high))


@primitive("normal_")
def normal_(runtime: Runtime, self: Tensor, mean: float, std: float, generator: object) -> Tensor:
    require_floating(self, "normal_")
    if not std >= 0:
        raise OpRuntimeError(f"a standard deviation cannot be {std}")
    return fill_drawn(self, lambda: runtime.random.normal(mean, std, self.shape))


@composite("uniform")
def uniform(aten: Aten, self: Tensor, low: float, high: float, generator: object) -> Any:
    return aten.uniform_.default(aten.empty_like.default(self), low, high)


@composite("normal_functional")
def normal(aten: Aten, self: Tensor, mean: float, std: float, generator: object) -> Any:
    return aten.normal_.default(aten.empty_like.default(self), mean, std)


@composite("rand")
def rand(aten: Aten, size: list[int], *options: Any) -> Any:
    return aten.uniform_.default(allocate(aten, size, *options))


@composite("randn")
def randn(aten: Aten, size: list[int], *options: Any) -> Any:
    return aten.normal_.default(allocate(aten, size, *options))


@composite("rand_like")
def rand_like(aten: Aten, self: Tensor, *options: Any) -> Any:
    return aten.uniform_.default(empty_like(aten, self, *options))


@composite("randn_like")
def randn_like(aten: Aten, self: Tensor, *options: Any) -> Any:
    return aten.normal_.default(empty_like(aten, self, *options))
