"""The error function on arrays, which numpy lacks: a short Taylor series around the nearest point of a table."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from opshell.core.errors import OpRuntimeError
from opshell.engines.embedded.tensor.dtypes import Array, NumpyType

_POINTS_PER_UNIT = 256


def erf(x: Array) -> Any:
    return _from_table(x, math.erf, sign=1, reach=6, terms=4 if x.itemsize < 8 else 7)


def erfc(x: Array) -> Any:
    return _from_table(x, math.erfc, sign=-1, reach=28, terms=5 if x.itemsize < 8 else 11)


def _from_table(x: Array, function: Callable[[float], float], sign: int, reach: int, terms: int) -> Any:
    """Beyond `reach` the function is constant, as far as float64 can tell."""
    if x.dtype.kind == "c":
        raise OpRuntimeError(f"{function.__name__} takes real numbers, not {x.dtype}")
    scaled = np.clip(x, -reach, reach) * _POINTS_PER_UNIT
    nearest = np.rint(scaled)
    offset = (scaled - nearest) / _POINTS_PER_UNIT
    index = np.fmax(nearest + reach * _POINTS_PER_UNIT, 0).astype(np.intp)  # a NaN gets 0, and lives on in `offset`
    highest, *others = _coefficients(function, sign, reach, terms, x.dtype)[::-1]
    total = highest.take(index)
    for coefficients in others:
        total *= offset
        total += coefficients.take(index)
    return total


@cache
def _coefficients(
    function: Callable[[float], float], sign: int, reach: int, terms: int, dtype: NumpyType
) -> list[Array]:
    points = np.arange(-reach * _POINTS_PER_UNIT, reach * _POINTS_PER_UNIT + 1) / _POINTS_PER_UNIT
    rows = [np.array([function(point) for point in points.tolist()])]
    rows.append(sign * 2 / math.sqrt(math.pi) * np.exp(-points * points))
    for n in range(terms - 2):  # both functions solve y'' = -2xy'
        rows.append(-2 * ((n + 1) * points * rows[n + 1] + n * rows[n]) / ((n + 1) * (n + 2)))
    return [row.astype(dtype) for row in rows]
