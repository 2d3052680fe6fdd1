"""Finite differences that know their own limits: rounding, kinks and the edge of the domain."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from opshell.engines.tensor_access import Array

# Large, because a kernel may compute in float32 whatever it is given. Powers of two add to a float32 exactly.
_STEPS = (2.0**-6, 2.0**-8, 2.0**-10, 2.0**-13)
_FIRST_STEP = 2.0**-10
_ROUNDING = 4 * float(np.finfo(np.float32).eps)
_RELATIVE = 5e-4


class _Slope(NamedTuple):
    step: float
    central: float
    bend: float  # between the slopes on the two sides


def contradiction(terms_at: Callable[[float], Array], claimed: float, unit: float, floor: float) -> float | None:
    """The derivative at 0 of the sum of the terms, if it is beyond doubt and not the claimed one.

    Steps are multiples of `unit`. Differences below `floor` do not count.
    """
    middle = terms_at(0.0)

    def slope(step: float) -> _Slope:
        above, below = (float(np.sum(terms_at(side * step) - middle)) / (side * step) for side in (1, -1))
        return _Slope(step, (above + below) / 2, abs(above - below))

    tolerance = floor + (_RELATIVE * abs(claimed) if math.isfinite(claimed) else 0)
    if abs(slope(_FIRST_STEP * unit).central - claimed) <= tolerance:
        return None
    slopes = [found for found in (slope(step * unit) for step in _STEPS) if math.isfinite(found.central)]
    estimates = [found.central for found in slopes]
    if not slopes or min(estimates) - tolerance <= claimed <= max(estimates) + tolerance:
        return None
    rounding = _ROUNDING * float(np.abs(middle).max(initial=0))
    for coarse, fine in itertools.pairwise(slopes):
        gap = abs(fine.central - claimed) if math.isfinite(claimed) else max(abs(fine.central), 1)
        doubt = 8 * abs(coarse.central - fine.central) + rounding / fine.step + tolerance
        # A smooth bend shrinks with the step, and a kink does not.
        is_kink = fine.bend > max(coarse.bend / 2, min(gap, abs(fine.central)) / 100, rounding / fine.step)
        if gap > doubt and not is_kink:
            return fine.central
    return None
