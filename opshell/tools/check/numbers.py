"""The values in made-up tensors. They are the same in every run."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opshell.engines.tensor_access import Array
from opshell.tools.check.samples import Operand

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
    random = np.random.default_rng([seed, count])
    magnitudes = (2 * random.permutation(steps)[:count] + 1) / steps
    signs = np.where(random.permutation(count) % 2 == seed % 2, -1, 1)
    values: Array = (magnitudes * signs).reshape(shape)
    return values


def made_up(shape: Sequence[int], dtype: Any = np.float32, seed: int = 0) -> Operand:
    values, kind = mixed(shape, seed), np.dtype(dtype).kind
    if kind == "b":
        values = values > 0
    elif kind in "iu":
        values = np.ceil(np.abs(values) * 4) * (np.sign(values) if kind == "i" else 1)
    elif kind == "c":
        values = values + 1j * mixed(shape, seed + 1)
    return Operand(np.asarray(values).astype(dtype))


def indices(shape: Sequence[int], limit: int = 2) -> Operand:
    """Integers below a limit. Along the last dimension they repeat only when they must."""
    return Operand(np.asarray((np.indices(shape).sum(axis=0) + 1) % limit, np.int64))


def resized(operand: Operand, shape: Sequence[int], seed: int = 0) -> Operand:
    """Cut down to a shape, or filled up to it. Integers may be indices, so they only repeat."""
    values = operand.values
    if values.size and len(shape) <= values.ndim:
        inner = values[(0,) * (values.ndim - len(shape))]
        if all(new <= old for new, old in zip(shape, np.shape(inner), strict=True)):
            return operand.holding(np.asarray(inner)[tuple(map(slice, shape))])
    if not operand.is_float:
        return operand.holding(np.resize(values, shape))
    fresh = mixed(shape, seed)
    is_positive = values.size and (values > 0).all()
    return operand.holding(np.asarray(DOMAINS[1](fresh) if is_positive else fresh).astype(values.dtype))
