"""Dropout, and the Bernoulli draws that it is made of."""

from __future__ import annotations

from typing import Any

import numpy as np

from opshell.core.errors import OpRuntimeError
from opshell.engines.embedded.aten.checked import same_floating
from opshell.engines.embedded.aten.kernels.random import fill_drawn
from opshell.engines.embedded.aten.pointwise import pointwise
from opshell.engines.embedded.aten.rules import Aten, composite, primitive
from opshell.engines.embedded.tensor.array_kernels import QUIET
from opshell.engines.embedded.tensor.dtypes import Array
from opshell.engines.embedded.tensor.geometry import broadcast_shapes, dense_strides_like
from opshell.engines.embedded.tensor.promotion import BOOL, widened
from opshell.engines.embedded.tensor.runtime import Runtime
from opshell.engines.embedded.tensor.tensor import Tensor


def _require_probability(p: float) -> None:
    if not 0 <= p <= 1:
        raise OpRuntimeError(f"a probability must be from 0 to 1, not {p}")


@primitive("bernoulli_.float", everywhere=False)
def bernoulli_(runtime: Runtime, self: Tensor, p: float, generator: object) -> Tensor:
    _require_probability(p)
    return fill_drawn(self, lambda: runtime.random.random(self.shape) < p)


@primitive("bernoulli_.Tensor", everywhere=False)
def bernoulli_from_tensor_(runtime: Runtime, self: Tensor, p: Tensor, generator: object) -> Tensor:
    same_floating(p._array)
    if broadcast_shapes(p.shape, self.shape) != self.shape:
        raise OpRuntimeError(f"probabilities of the shape {list(p.shape)} do not fit a tensor of {list(self.shape)}")

    def draw() -> Array:
        chances = p._array.astype(np.float64)
        _require_probability(chances.min(initial=0))
        _require_probability(chances.max(initial=0))
        return runtime.random.random(self.shape) < chances

    return fill_drawn(self, draw)


@composite("bernoulli")
def bernoulli(aten: Aten, self: Tensor, generator: object) -> Any:
    return aten.bernoulli_.Tensor(aten.empty_like.default(self), self)


@composite("bernoulli.p", "bernoulli.Tensor")
def bernoulli_like(aten: Aten, self: Tensor, p: Any, generator: object) -> Any:
    return aten.bernoulli_(aten.empty_like.default(self), p)


@primitive("native_dropout", everywhere=False)
def native_dropout(runtime: Runtime, input: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    p = 0 if train is False else p
    _require_probability(p)
    values, stride = input._array, dense_strides_like(input.shape, input.stride())
    result = runtime.allocate(input.shape, stride, same_floating(values) if p else values.dtype, input.device)
    kept = runtime.allocate(input.shape, stride, BOOL, input.device)
    if not input.is_meta:
        kept._array[...] = runtime.random.random(input.shape) >= p if p else True
        QUIET.copy().run(_store_masked, result._array, widened(values), kept._array, 1 / (1 - p) if 0 < p < 1 else 1)
    return result, kept


def _store_masked(target: Array, values: Array, mask: Array, scale: float) -> None:
    target[...] = values * mask * scale


@pointwise("native_dropout_backward", operands=2, result="floating")
def native_dropout_backward(grad: Array, mask: Array, scale: float) -> Any:
    return grad * mask * scale


def _is_active(input: Tensor, p: float, train: bool) -> bool:
    _require_probability(p)
    return train and p > 0 and input.numel() > 0


def _noise(blank: Tensor, p: float) -> Any:
    return blank.zero_() if p == 1 else blank.bernoulli_(1 - p).div_(1 - p)


@composite("dropout")
def dropout(aten: Aten, input: Tensor, p: float, train: bool) -> Any:
    if not _is_active(input, p, train):
        return input
    if p < 1 and not (input.is_cpu or input.is_meta):
        return aten.native_dropout.default(input, p, train)[0]
    return input * _noise(aten.empty_like.default(input), p)


@composite("dropout_")
def dropout_(aten: Aten, self: Tensor, p: float, train: bool) -> Any:
    return self.mul_(_noise(aten.empty_like.default(self), p)) if _is_active(self, p, train) else self


@composite("feature_dropout")
def feature_dropout(aten: Aten, input: Tensor, p: float, train: bool) -> Any:
    if not _is_active(input, p, train):
        return input
    if input.ndim < 2:
        raise OpRuntimeError(f"feature_dropout needs a batch and channels, and got the shape {list(input.shape)}")
    return input * _noise(input.new_empty([*input.shape[:2], *[1] * (input.ndim - 2)]), p)
