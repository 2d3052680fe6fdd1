"""Weighted sums along the last dimensions of an array, one dimension at a time: averaging, resizing, padding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from opshell.engines.embedded.tensor.dtypes import Array


class Taps(NamedTuple):
    """Along one dimension, the result's element i sums `weights[:, i] * input[positions[:, i]]`."""

    positions: Array
    weights: Array | None = None  # None where each element is a plain copy, and `positions` has one dimension


def blended(array: Array, taps: Sequence[Taps]) -> Array:
    for axis, (positions, weights) in enumerate(taps, array.ndim - len(taps)):
        array = array.take(positions, axis)
        if weights is not None:
            weights = weights.reshape(weights.shape + (1,) * (array.ndim - axis - 2))
            terms = array * weights.astype(array.dtype)
            array = (terms if weights.all() else np.where(weights, terms, 0)).sum(axis)  # 0 times inf is NaN
    return array


def spread(grad: Array, taps: Sequence[Taps], shape: Sequence[int]) -> Array:
    """The transpose of `blended`, for an input of this shape."""
    for axis, (positions, weights) in enumerate(taps, grad.ndim - len(taps)):
        rows = np.moveaxis(grad, axis, 0)
        if weights is not None:
            tap, source = weights.nonzero()
            factors = weights[tap, source].astype(grad.dtype).reshape((-1,) + (1,) * (grad.ndim - 1))
            rows, positions = rows[source] * factors, positions[tap, source]
        grad = np.moveaxis(summed_into(shape[axis], positions, rows), 0, axis)
    return grad


def summed_into(count: int, places: Array, rows: Array) -> Array:
    """`count` rows, where row i sums the rows whose place is i. `np.add.at` does the same, but is slow on rows."""
    result = np.zeros((count, *rows.shape[1:]), rows.dtype)
    order = np.argsort(places, kind="stable")
    used, starts = np.unique(places[order], return_index=True)
    if used.size:
        result[used] = np.add.reduceat(rows[order], starts)
    return result
