"""The values in made-up tensors. They are the same in every run."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opshell.core.tensor_spec import TensorSpec
from opshell.engines.tensor_access import Array

_FEW = 256  # elements

# Ways into the domains of log, acos and acosh.
DOMAINS: tuple[Callable[[Array], Array], ...] = (
    np.abs,
    lambda values: np.abs(values) / 2 ** np.ceil(np.log2(np.abs(values).max(initial=1) + 1)),
    lambda values: np.abs(values) + 1,
)


def mixed(shape: Sequence[int], seed: int = 0) -> Array:
    """Distinct values between -2 and 2 with both signs, in no order.

    They are odd multiples of a power of two: short to print, exact in every dtype, and never on a kink at 0, ½ or 1.
    """
    count = math.prod(shape)
    steps = max(8, 1 << max(count - 1, 0).bit_length())
    if count > _FEW:
        return _scrambled(count, steps, seed).reshape(shape)
    random = np.random.default_rng([seed, count])
    magnitudes = (2 * random.permutation(steps)[:count] + 1) / steps
    signs = np.where(random.permutation(count) % 2 == seed % 2, -1, 1)
    values: Array = (magnitudes * signs).reshape(shape)
    return values


def _scrambled(count: int, steps: int, seed: int) -> Array:
    """Like `mixed`, by a hash that permutes the numbers below `steps`, which is much faster than a shuffle."""
    bits, mask = steps.bit_length(), np.uint32(2 * steps - 1)
    numbers = np.arange(count, dtype=np.uint32)
    for factor in (0x9E3779B1, 0x85EBCA6B, 0xC2B2AE35):
        numbers += np.uint32(seed * 40503 % 2**32 + 1)
        numbers *= np.uint32(factor)
        numbers &= mask
        numbers ^= numbers >> (bits // 2)
    values: Array = (2 * numbers.astype(np.float32) + np.float32(1 - 2 * steps)) / np.float32(steps)
    return values


def made_up(shape: Sequence[int], dtype: Any = np.float32, seed: int = 0) -> TensorSpec:
    values, kind = mixed(shape, seed), np.dtype(dtype).kind
    if kind == "b":
        values = values > 0
    elif kind in "iu":
        values = np.ceil(np.abs(values) * 4) * (np.sign(values) if kind == "i" else 1)
    elif kind == "c":
        values = values + 1j * mixed(shape, seed + 1)
    return TensorSpec.of(np.asarray(values).astype(dtype))


def indices(shape: Sequence[int], limit: int = 2) -> TensorSpec:
    """Integers below a limit. Along the last dimension they repeat only when they must."""
    return TensorSpec.of(np.asarray((np.indices(shape).sum(axis=0) + 1) % limit, np.int64))


def resized(operand: TensorSpec, shape: Sequence[int], seed: int = 0) -> TensorSpec:
    """Cut down to a shape, or filled up to it. Integers may be indices, so they only repeat."""
    values = operand.values
    if values.size and len(shape) <= values.ndim:
        inner = values[(0,) * (values.ndim - len(shape))]
        if all(new <= old for new, old in zip(shape, np.shape(inner), strict=True)):
            return operand.holding(np.asarray(inner)[tuple(map(slice, shape))])
    if values.dtype.kind == "c":
        return operand.holding(made_up(shape, values.dtype, seed).values)
    if not operand.is_float:
        return operand.holding(np.resize(values, shape))
    fresh = mixed(shape, seed)
    if values.size and (values > 0).all():
        fresh = DOMAINS[2 if (values >= 1).all() else 1](fresh)
    return operand.holding(np.asarray(fresh).astype(values.dtype, copy=False))
