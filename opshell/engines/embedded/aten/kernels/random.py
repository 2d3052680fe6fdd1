"""Random tensors. They come from numpy's generator, so a seed gives other numbers than it does in PyTorch."""

from __future__ import annotations

from typing import Any

import numpy as np

from opshell.core.errors import OpRuntimeError
from opshell.engines.embedded.aten.kernels.creation import allocate, empty_like
from opshell.engines.embedded.aten.kernels.memory import require_writable
from opshell.engines.embedded.aten.rules import Aten, composite, primitive
from opshell.engines.embedded.tensor.runtime import Runtime
from opshell.engines.embedded.tensor.tensor import Tensor


def _require_fillable(tensor: Tensor, name: str) -> None:
    if not tensor.is_floating_point():
        raise OpRuntimeError(f"{name} fills floating point tensors, and this one is {tensor.dtype}")
    require_writable(tensor)


@primitive("uniform_")
def uniform_(runtime: Runtime, self: Tensor, low: float, high: float, generator: object) -> Tensor:
    if low > high:
        raise OpRuntimeError(f"uniform_ cannot draw from {low} up to {high}")
    _require_fillable(self, "uniform_")
    if not self.is_meta:
        values = runtime.random.uniform(low, high, self.shape).astype(self._array.dtype)
        self._array[...] = np.where(values < high, values, low)  # rounding may have reached the open end
    return self


@primitive("normal_")
def normal_(runtime: Runtime, self: Tensor, mean: float, std: float, generator: object) -> Tensor:
    if std < 0:
        raise OpRuntimeError(f"a standard deviation cannot be {std}")
    _require_fillable(self, "normal_")
    if not self.is_meta:
        self._array[...] = runtime.random.normal(mean, std, self.shape)
    return self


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
