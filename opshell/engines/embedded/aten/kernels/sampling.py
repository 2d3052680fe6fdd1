"""Random integers, permutations and choices, and further distributions."""

from __future__ import annotations

from typing import Any

import numpy as np

from opshell.core.errors import OpRuntimeError
from opshell.engines.embedded.aten.kernels.creation import allocate
from opshell.engines.embedded.aten.kernels.memory import empty_like, resize_
from opshell.engines.embedded.aten.kernels.random import fill_drawn, require_floating, rounded_below
from opshell.engines.embedded.aten.rules import Aten, composite, primitive
from opshell.engines.embedded.aten.scalars import limits_of
from opshell.engines.embedded.tensor import dtypes
from opshell.engines.embedded.tensor.dtypes import Array, DType
from opshell.engines.embedded.tensor.geometry import broadcast_shapes, contiguous_strides
from opshell.engines.embedded.tensor.promotion import INT64
from opshell.engines.embedded.tensor.runtime import Runtime
from opshell.engines.embedded.tensor.tensor import Tensor

_EXACT_BITS = {"bfloat16": 8, "float16": 11, "float32": 24, "float64": 53, "complex64": 24, "complex128": 53}


def _whole_numbers(dtype: DType) -> range:
    """Those that a dtype holds without gaps."""
    if dtype.name in _EXACT_BITS:
        return range(-(1 << _EXACT_BITS[dtype.name]), (1 << _EXACT_BITS[dtype.name]) + 1)
    return range(2) if dtype is dtypes.bool_ else range(np.iinfo(dtype.dtype).min, np.iinfo(dtype.dtype).max + 1)


@primitive("random_.from")
def random_between(runtime: Runtime, self: Tensor, low: int, high: int | None, generator: object) -> Tensor:
    possible = _whole_numbers(self.dtype)
    high = possible.stop if high is None else high
    if low >= high:
        raise OpRuntimeError(f"there is no whole number from {low} up to {high}")
    lowest, largest = (0, 1) if self.dtype is dtypes.bool_ else limits_of(self._array.dtype)
    if low < lowest or high - 1 > largest:
        raise OpRuntimeError(f"the numbers from {low} up to {high} do not fit in {self.dtype}")

    def draw() -> Array:
        values = runtime.random.integers(low, min(high, 1 << 63), self.shape)
        return values if low in possible and high <= possible.stop else rounded_below(values, self, low, high)

    return fill_drawn(self, draw)


@primitive("random_.to")
def random_below(runtime: Runtime, self: Tensor, high: int, generator: object) -> Tensor:
    return random_between(runtime, self, 0, high, generator)


@primitive("random_")
def random_any(runtime: Runtime, self: Tensor, generator: object) -> Tensor:
    return random_between(runtime, self, 0, None, generator)


@composite("random", "random.to", "random.from")
def random(aten: Aten, self: Tensor, *bounds_and_generator: Any) -> Any:
    return aten.empty_like.default(self).random_(*bounds_and_generator[:-1])


@composite("randint")
def randint(aten: Aten, high: int, size: list[int], *options: Any) -> Any:
    return randint_from(aten, 0, high, size, *options)


@composite("randint.low")
def randint_from(aten: Aten, low: int, high: int, size: list[int], dtype: DType | None, *options: Any) -> Any:
    return allocate(aten, size, dtype or dtypes.int64, *options).random_(low, high)


@composite("randint_like")
def randint_like(aten: Aten, self: Tensor, high: int, *options: Any) -> Any:
    return randint_like_from(aten, self, 0, high, *options)


@composite("randint_like.low_dtype")
def randint_like_from(aten: Aten, self: Tensor, low: int, high: int, *options: Any) -> Any:
    return empty_like(aten, self, *options).random_(low, high)


@composite("randperm")
def randperm(aten: Aten, n: int, dtype: DType | None, *options: Any) -> Any:
    return aten.randperm.generator_out(n, generator=None, out=allocate(aten, [n], dtype or dtypes.int64, *options))


@primitive("randperm.generator_out")
def randperm_out(runtime: Runtime, n: int, generator: object, out: Tensor) -> Tensor:
    if n < 0 or n > _whole_numbers(out.dtype).stop:
        raise OpRuntimeError(f"a tensor of {out.dtype} cannot hold a permutation of {n} numbers")
    return fill_drawn(resize_(runtime, out, [n], None), lambda: runtime.random.permutation(n))


@primitive("exponential_", everywhere=False)
def exponential_(runtime: Runtime, self: Tensor, rate: float, generator: object) -> Tensor:
    require_floating(self, "exponential_")
    if not rate > 0:
        raise OpRuntimeError(f"exponential_ needs a positive rate, not {rate}")
    return fill_drawn(self, lambda: runtime.random.exponential(1 / rate, self.shape))


@composite("exponential")
def exponential(aten: Aten, self: Tensor, rate: float, generator: object) -> Any:
    return aten.exponential_.default(aten.empty_like.default(self), rate)


@composite("normal.float_float")
def normal_of_size(aten: Aten, mean: float, std: float, size: list[int], generator: object, *options: Any) -> Any:
    return aten.normal_.default(allocate(aten, size, *options), mean, std)


@primitive("normal.Tensor_float", "normal.float_Tensor", "normal.Tensor_Tensor", everywhere=False)
def normal(runtime: Runtime, mean: Any, std: Any, generator: object) -> Tensor:
    model = mean if isinstance(mean, Tensor) else std
    means, stds = (np.asarray(getattr(each, "_array", each)) for each in (mean, std))
    require_floating(model, "normal")
    shape = broadcast_shapes(means.shape, stds.shape)
    result = runtime.allocate(shape, contiguous_strides(shape), model.dtype.dtype, model.device)
    if not result.is_meta:
        if not (stds >= 0).all():
            raise OpRuntimeError("a standard deviation cannot be negative")
        result._array[...] = runtime.random.normal(means.astype(float), stds.astype(float), shape)
    return result


@primitive("multinomial", everywhere=False)
def multinomial(runtime: Runtime, self: Tensor, count: int, replacement: bool, generator: object) -> Tensor:
    if self.ndim not in (1, 2) or not self.is_floating_point():
        raise OpRuntimeError("multinomial takes a vector or a matrix of floating point weights")
    if count <= 0 or (count > self.size(-1) and not replacement):
        raise OpRuntimeError(f"cannot draw {count} of {self.size(-1)} categories")
    shape = (*self.shape[:-1], count)
    result = runtime.allocate(shape, contiguous_strides(shape), INT64, self.device)
    if self.is_meta:
        return result
    weights = np.atleast_2d(self._array).astype(float)
    if not (np.isfinite(weights).all() and (weights >= 0).all() and weights.any(-1).all()):
        raise OpRuntimeError("the weights must be finite, not negative, and not all zero")
    if replacement:
        # Row i's cumulative probabilities are shifted to run from i to i + 1, so that one search serves all rows.
        rows, totals = np.arange(len(weights))[:, None], weights.cumsum(-1)
        draws = rows + runtime.random.random((len(weights), count))
        found = np.searchsorted((rows + totals / totals[:, -1:]).ravel(), draws, "right") - rows * self.size(-1)
    else:
        # The largest of the weights, each divided by an exponential draw, is a draw in proportion to them.
        found = np.argsort(-weights / runtime.random.exponential(size=weights.shape), -1)[:, :count]
    result._array[...] = found.reshape(shape)
    return result
