"""Finite differences that know their own limits: rounding, kinks, steps and the edge of the domain."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from opshell.engines.tensor_access import Array
from opshell.tools.check.tolerance import in_double, largest

Index = tuple[int, ...]


class _Precision(NamedTuple):
    steps: tuple[float, ...]  # each is about a quarter of the one before. Powers of two add to a float exactly
    rounding: float
    relative: float


# The steps are large because a kernel may compute in float32 whatever it is given.
_WIDE = _Precision((2.0**-6, 2.0**-8, 2.0**-10, 2.0**-13), 4 * 2.0**-23, 5e-4)
_NARROW = _Precision((2.0**-1, 2.0**-3, 2.0**-5), 2.0**-7, 6e-2)
_DOUBLE_STEP = 2.0**-20
_BISECTIONS = 16


class Contradiction(NamedTuple):
    position: Index
    claimed: complex
    expected: complex


class _Slope(NamedTuple):
    step: float
    central: float
    bend: float  # between the slopes on the two sides


class Differences:
    """The derivatives of a sum of real terms with respect to one array.

    `terms_at` gives the terms for other values of the array, or NaN outside the domain. A complex array's gradient
    has the derivative by the real part as its real part, as in PyTorch.
    """

    def __init__(self, terms_at: Callable[[Array], Array], values: Array, *, is_narrow: bool, is_symmetric: bool):
        self._terms_at, self._is_symmetric = terms_at, is_symmetric
        self._is_double = values.dtype.name in ("float64", "complex128")
        self._values = in_double(np.asarray(values))
        self._precision = _NARROW if is_narrow else _WIDE
        self.has_agreed = False  # whether some derivative was found to be the claimed one

    def contradiction(self, gradient: Array, most: int) -> Contradiction | None:
        """An element whose gradient is wrong beyond doubt. At most `most` are tried one by one."""
        if self._is_double and self._gap(self._everywhere, gradient, _DOUBLE_STEP) <= self._floor(gradient):
            self.has_agreed = True
            return None
        found = (self.at(index, gradient) for index in self._suspects(gradient, most))
        return next(filter(None, found), None)

    def at(self, index: Index, gradient: Array) -> Contradiction | None:
        if not np.isfinite(self._values[index]):
            return None
        for part in (1, 1j) if self._values.dtype.kind == "c" else (1,):
            direction = np.zeros_like(self._values)
            direction[index] = part
            expected = self._contradicting(direction, gradient, index)
            if expected is not None and self._is_one_of_a_pair(index):
                expected = self._contradicting(direction + _adjoint(direction), gradient, index)
                gradient = gradient + _adjoint(gradient)
            if expected is not None:
                claimed = gradient[index].item()
                right = complex(claimed.real, expected) if part == 1j else complex(expected, claimed.imag)
                return Contradiction(index, claimed, right if isinstance(claimed, complex) else expected)
        return None

    def is_stepwise(self) -> bool:
        """Whether most terms stand still under a small change and move under a large one, as rounded values do."""
        if self._precision is _NARROW:
            return False
        small, *large = (self._moved(step) for step in (_DOUBLE_STEP if self._is_double else 2.0**-15, 2.0**-3, 1))
        return small == 0 < max(large) or small < large[0] / 2 or self.is_quantized

    @cached_property
    def is_quantized(self) -> bool:
        """Elements are moved alone, since all terms move with the one that a quantizer takes its scale from."""
        some = np.random.default_rng(0).choice(self._values.size, min(8, self._values.size), replace=False)
        return any(self._climbs_steps(self._index(position)) for position in some)

    def _climbs_steps(self, index: Index) -> bool:
        """Whether the terms, as one element moves, are flat at three levels or jump between two. A clamp does not."""
        direction, levels = np.zeros_like(self._values), []
        direction[index] = largest(self._values)
        for step in (0, 1 / 16, -1 / 16, 1 / 4, -1 / 4, 1 / 2, -1 / 2):
            change = self._change(direction, step)
            if np.array_equal(change, self._change(direction, step + 2.0**-12)):
                levels.append(np.sum(change))
            elif not step:
                return False
        if np.sum(np.diff(sorted(levels)) > self._least_step) >= 2:
            return True
        return any(self._jumps(direction, far) for far in (math.e, -math.e))  # past zero, and never exactly on it

    def _jumps(self, direction: Array, far: float) -> bool:
        """Whether the terms are different at `far`, and bisection finds no value in between."""
        near, level = 0.0, self._change(direction, far)
        if not largest(level) > self._least_step:
            return False
        for _ in range(_BISECTIONS):
            halfway = (near + far) / 2
            change = self._change(direction, halfway)
            if not change.any():
                near = halfway
            elif np.array_equal(change, level):
                far = halfway
            else:
                return False
        return True

    def _moved(self, step: float) -> int:
        return int(np.count_nonzero(np.nan_to_num(self._change(self._everywhere, step))))

    @cached_property
    def _middle(self) -> Array:
        return self._terms_at(self._values)

    @cached_property
    def _least_step(self) -> float:
        """Two levels of the terms that are closer than this count as one."""
        return largest(self._middle) / 1024

    @cached_property
    def _everywhere(self) -> Array:
        """A direction in which every element moves."""
        random, shape = np.random.default_rng(0), self._values.shape
        parts = random.uniform(0.5, 1, (2, *shape)) * random.choice([-1, 1], (2, *shape))
        direction = np.asarray(parts[0] + 1j * parts[1] if self._values.dtype.kind == "c" else parts[0])
        return direction + _adjoint(direction) if self._is_symmetric else direction

    def _change(self, direction: Array, step: float) -> Array:
        return np.asarray(self._terms_at(np.asarray(self._values + step * direction)) - self._middle)

    def _gap(self, direction: Array, gradient: Array, step: float) -> float:
        slope = np.sum(self._change(direction, step) - self._change(direction, -step)) / (2 * step)
        return float(np.nan_to_num(abs(slope - _along(direction, gradient)), nan=np.inf))

    def _floor(self, gradient: Array) -> float:
        return self._precision.relative / 50 * largest(gradient) + 1e-9

    def _suspects(self, gradient: Array, most: int) -> Iterator[Index]:
        """Every element of a small array. Of a larger one, the ends, the extremes, a few more, and the worst."""
        flat = self._values.real.reshape(-1)
        others = np.random.default_rng(0).choice(flat.size, min(most, flat.size), replace=False).tolist()
        chosen = sorted(list(dict.fromkeys([0, flat.size - 1, int(flat.argmin()), int(flat.argmax()), *others]))[:most])
        yield from map(self._index, chosen)
        if flat.size > most:
            yield self._index(self._worst(gradient))

    def _worst(self, gradient: Array) -> int:
        """By bisection: of two halves, the one whose joint derivative is further from the claimed one."""
        elements, whole = range(self._values.size), self._everywhere.reshape(-1)

        def gap(half: range) -> float:
            direction = np.zeros_like(whole)
            direction[half.start : half.stop] = whole[half.start : half.stop]
            return self._gap(direction.reshape(self._values.shape), gradient, self._precision.steps[1])

        while len(elements) > 1:
            elements = max(elements[: len(elements) // 2], elements[len(elements) // 2 :], key=gap)
        return elements[0]

    def _index(self, position: int) -> Index:
        return tuple(map(int, np.unravel_index(position, self._values.shape)))

    def _is_one_of_a_pair(self, index: Index) -> bool:
        """Whether the element can only move with its mirror image, as in a symmetric matrix.

        An op that reads one triangle, as `cholesky` does, takes its argument for such a matrix.
        """
        if not is_square(self._values.shape) or index[-1] == index[-2]:
            return False
        upper, step = np.triu(np.abs(self._everywhere), 1), self._precision.steps[0]
        is_read = [bool(self._change(each, step).any()) for each in (upper, _adjoint(upper))]
        return self._is_symmetric or is_read[0] != is_read[1]

    def _contradicting(self, direction: Array, gradient: Array, index: Index) -> float | None:
        """The derivative in this direction, if it is beyond doubt and not the claimed one."""
        precision, claimed = self._precision, _along(direction, gradient)
        unit = 2.0 ** round(math.log2(max(abs(self._values[index]), 1)))

        def slope(step: float) -> _Slope:
            above, below = (float(np.sum(self._change(direction, side * step))) / (side * step) for side in (1, -1))
            return _Slope(step, (above + below) / 2, abs(above - below))

        tolerance = self._floor(gradient) + (precision.relative * abs(claimed) if math.isfinite(claimed) else 0)
        if abs(slope(precision.steps[-2] * unit).central - claimed) <= tolerance:
            self.has_agreed = True
            return None
        slopes = [found for found in (slope(step * unit) for step in precision.steps) if math.isfinite(found.central)]
        estimates = [found.central for found in slopes]
        if not slopes or min(estimates) - tolerance <= claimed <= max(estimates) + tolerance:
            return None
        rounding = precision.rounding * float(np.abs(self._middle).max(initial=0))
        for coarse, fine in itertools.pairwise(slopes):
            gap = abs(fine.central - claimed) if math.isfinite(claimed) else max(abs(fine.central), 1)
            doubt = 8 * abs(coarse.central - fine.central) + rounding / fine.step + tolerance
            # A smooth bend shrinks with the step, and a kink does not.
            is_kink = fine.bend > max(coarse.bend / 2, min(gap, abs(fine.central)) / 100, rounding / fine.step)
            if gap > doubt and not is_kink:
                return fine.central
        return None


def is_square(shape: tuple[int, ...]) -> bool:
    return len(shape) >= 2 and shape[-1] == shape[-2] > 1


def _adjoint(matrices: Array) -> Array:
    return np.conj(matrices.swapaxes(-1, -2))


def _along(direction: Array, gradient: Array) -> float:
    """The claimed derivative in a direction. A NaN at an element that does not move is left out."""
    return float(np.sum((np.conj(gradient) * direction).real, where=direction != 0))
