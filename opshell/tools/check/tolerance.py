"""Whether a kernel's result differs from its reference's by more than rounding explains. `verify` uses it too.

Note [judging rounding]
Most results are close to the reference's, and that settles it. Otherwise the reference runs again in float64, and
the kernel's error against that run may be as large as the sum of:
- a few units in the last place, of the element and of the largest element;
- several times the reference's own error in the same dtype;
- what the op makes of rounding errors in its inputs, which is large where the terms of a sum cancel.
In 16 bits, a few outliers would so hide any error in the other elements. Those are judged once more without them.
A custom op may round on the way, as a quantizer does. A few of its elements may then fall on the other side of a step,
if the reference's do so too when its inputs move by a rounding error. ATen's ops define where each step lies.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from opshell.core import trees
from opshell.core.tensor_spec import Constant, TensorSpec
from opshell.engines.tensor_access import Array

# Runs the reference on other arguments, and gives its outputs by label, or None if it refuses them.
Rerun = Callable[[dict[str, Any]], Mapping[str, Array] | None]


class Precision(NamedTuple):
    epsilon: float
    relative: float  # of the element
    absolute: float  # of the largest element
    tiny: float  # a kernel may flush what is smaller to zero


_SINGLE = Precision(2.0**-23, 1e-4, 1e-5, 2.0**-126)  # a float64 kernel may compute in float32
_EIGHT_BITS = Precision(2.0**-2, 0.26, 0.02, 2.0**-6)
_HALF = Precision(2.0**-10, 5e-3, 2.5e-3, 2.0**-14)
_PRECISIONS = {"bfloat16": Precision(2.0**-7, 3.2e-2, 1.6e-2, 2.0**-126), "float16": _HALF, "complex32": _HALF}
_REFERENCE_ERRORS = 4
_STEPS = {"float64": 1e-9, "float32": 1e-4}  # by which inputs are moved, as a share of themselves
_MASKED = -9000.0
_AT_STEPS = 0.01  # the share of a result's elements that may lie at a step
_OUTLIER = 16  # times the magnitude that nine in ten elements stay under
_FEWEST_WITH_OUTLIERS = 256  # elements
_CHUNK = 1 << 18  # elements; it bounds the memory that large results take


class Mismatch(NamedTuple):
    position: tuple[int, ...]  # of the worst element
    found: Any
    expected: Any
    elements: int  # how many differ
    size: int

    @property
    def is_off_by_one(self) -> bool:
        return isinstance(self.expected, int) and abs(self.found - self.expected) == 1

    def text(self, label: str) -> str:
        """`result[0, 2] is 3, not 4`"""
        return f"{element(label, self.position)} is {number(self.found)}, not {number(self.expected)}"


class Comparison:
    """For one call, given as stored arguments. `rerun` is called only when a result is not close at first sight."""

    def __init__(self, arguments: dict[str, Any], rerun: Rerun | None = None, *, is_custom: bool = False) -> None:
        self._arguments, self._rerun, self._is_custom = arguments, rerun, is_custom
        self._inputs = [each for each in trees.leaves(arguments, TensorSpec) if is_inexact(each.dtype)]
        self._moved: list[Mapping[str, Array] | None] = []

    def mismatch(self, label: str, found: Array, expected: Array) -> Mismatch | None:
        """The arrays have the same shape."""
        with np.errstate(all="ignore"):
            excess = self._excess(label, found, expected)
            if excess is not None and self._is_custom and 0 < np.count_nonzero(excess) <= excess.size * _AT_STEPS:
                excess = self._beside_steps(label, found, excess.reshape(-1))
        if excess is None or not excess.any():
            return None
        position = tuple(map(int, np.unravel_index(int(excess.argmax()), found.shape)))
        return Mismatch(
            position, found[position].item(), expected[position].item(), int((excess > 0).sum()), found.size
        )

    def _excess(self, label: str, found: Array, expected: Array) -> Array | None:
        """For each element, its error if that is too large, and else 0."""
        if found.dtype == expected.dtype and same_bits(found, expected):
            return None
        if not is_inexact(expected.dtype.name):
            wrong = np.asarray(found != expected)
            if wrong.any() and (exact := self._exact(label, expected)) is not None:
                wrong &= found != exact
            return np.where(wrong, np.maximum(np.abs(in_double(found) - in_double(expected)), 1), 0)
        precision = precision_of([expected.dtype.name, *(each.dtype for each in self._inputs)])
        excess = self._beyond_rounding(label, found, expected, precision)
        if (excess is None or not excess.any()) and precision is not _SINGLE and expected.size >= _FEWEST_WITH_OUTLIERS:
            limit = _OUTLIER * _typical(expected)
            if 0 < limit < _scale(expected):
                return self._beyond_rounding(label, found, expected, precision, limit)
        return excess

    def _beyond_rounding(
        self, label: str, found: Array, expected: Array, precision: Precision, limit: float = math.inf
    ) -> Array | None:
        """With a `limit`, only the elements up to that magnitude count."""
        has_limit, is_unmasked = limit < math.inf, _mask_test(expected)

        def is_data(values: Array) -> Array:
            return is_unmasked(values) & (np.abs(values) <= limit) if has_limit else is_unmasked(values)

        scale = max(largest(chunk[is_data(chunk)]) for (chunk,) in _chunks(expected))
        floor = precision.absolute * scale + precision_of([expected.dtype.name]).tiny
        floor += _SINGLE.absolute * _scale(expected) if has_limit else 0
        if not any(_errors(mine, theirs, precision, floor).any() for mine, theirs in _chunks(found, expected)):
            return None
        exact = self._exact(label, expected)
        if exact is None:
            floor, exact = max(floor, precision.absolute * self._terms()), expected
        else:
            own_error = max(largest((mine - precise)[is_data(precise)]) for mine, precise in _chunks(expected, exact))
            floor += _REFERENCE_ERRORS * own_error + self._sensitivity(label, exact, precision, limit)
        parts = []
        for mine, theirs, precise in _chunks(found, expected, exact):
            errors = np.minimum(_errors(mine, theirs, precision, floor), _errors(mine, precise, precision, floor))
            # Where the reference itself overflows on the way, there is no right answer.
            is_open = ~np.isfinite(theirs) & (np.isfinite(precise) | np.iscomplexobj(theirs))
            is_open |= (np.abs(precise) > limit) if has_limit else False
            parts.append(np.where(is_open, 0, np.clip(errors, 1e-37 * (errors > 0), 1e37)).astype(np.float32))
        return np.concatenate(parts)

    def _beside_steps(self, label: str, found: Array, excess: Array) -> Array:
        """The excess without those elements that the reference gives too, for inputs that are a little off."""
        dtype = self._widest[0]
        precision = precision_of([found.dtype.name, *(each.dtype for each in self._inputs)])
        for seed, sign in itertools.product(range(3), (1, -1)):
            if not (self._rerun and dtype and (wrong := np.flatnonzero(excess)).size):
                break
            outputs = self._rerun(widened(self._arguments, dtype, sign * precision.relative / 4, seed)) or {}
            if label in outputs and outputs[label].shape == found.shape:
                mine, moved = in_double(found.flat[wrong]), in_double(outputs[label].flat[wrong])
                is_same = _errors(mine, moved, precision, 0) == 0 if is_inexact(found.dtype.name) else mine == moved
                excess[wrong[is_same]] = 0
        return excess

    @cached_property
    def _widest(self) -> tuple[str, Mapping[str, Array]]:
        """The widest dtype that the reference takes, and its outputs in that."""
        for dtype in _STEPS if self._rerun and self._inputs else ():
            if self._rerun and (outputs := self._rerun(widened(self._arguments, dtype))) is not None:
                return dtype, outputs
        return "", {}

    def _exact(self, label: str, expected: Array) -> Array | None:
        exact = self._widest[1].get(label)
        return exact if exact is not None and exact.shape == expected.shape else None

    def _sensitivity(self, label: str, exact: Array, precision: Precision, limit: float) -> float:
        """How far an element of the result, up to this magnitude, moves when each input is off by a rounding error."""
        dtype, response = self._widest[0], 0.0
        step = _STEPS[dtype]
        while self._rerun and len(self._moved) < (3 if exact.size < 64 or limit < math.inf else 1):
            self._moved.append(self._rerun(widened(self._arguments, dtype, step, len(self._moved))))
        is_data = _mask_test(exact)
        jump = max(_scale(exact), self._terms() / 100) * math.sqrt(step) * 4
        for outputs in self._moved:
            if outputs is not None and label in outputs and outputs[label].shape == exact.shape:
                for moved, still in _chunks(outputs[label], exact):
                    change = np.abs(moved - still)
                    # A jump, as of `floor` at a whole number, is no rounding error.
                    counts = (change < jump) & is_data(still) & (np.abs(still) <= limit)
                    response = max(response, float(np.max(change, where=counts, initial=0)))
        # A plain loop in float32 is a fair way to sum, and its error grows with the number of terms.
        terms = max(each.size for each in self._inputs)
        error = max(precision.epsilon, _SINGLE.epsilon * max(2, math.sqrt(terms) / 4))
        return 3 * error * response / step

    def _terms(self) -> float:
        """Without a second run, the inputs are all that tells how large the terms of a sum may be."""
        growth = max(math.sqrt(max((each.size for each in self._inputs), default=0)) / 8, 1)
        return max((_scale(each.values) for each in self._inputs), default=0.0) / 2 * growth


def is_close(found: Array, expected: Array, inputs: frozenset[np.dtype[Any]]) -> bool:
    """A quick test that settles most calls. It is stricter than `Comparison`, which has the last word."""
    precision = _precision_of_call(expected.dtype, inputs)
    if precision is None or not expected.size:
        return same_bits(found, expected)
    with np.errstate(all="ignore"):
        if precision is _SINGLE and found.itemsize >= 4:
            error, low = found - expected, expected.min()
            allowed = precision.absolute * max(expected.max(), -low if low > _MASKED else 0)
            is_near = max(error.max(), -error.min()) <= allowed < math.inf
        else:
            mine, theirs = found.astype(np.float32), expected.astype(np.float32)
            excess = np.abs(mine - theirs) - precision.relative * np.abs(theirs)
            is_near = excess.max() <= precision.absolute * _typical(expected)
    return bool(is_near) or same_bits(found, expected)


@lru_cache(maxsize=256)
def _precision_of_call(result: np.dtype[Any], inputs: frozenset[np.dtype[Any]]) -> Precision | None:
    return precision_of([result.name, *(dtype.name for dtype in inputs)]) if "float" in result.name else None


def widened(arguments: dict[str, Any], dtype: str, step: float = 0, seed: int = 0) -> dict[str, Any]:
    """With floating point tensors and dtypes in `dtype`, and each element moved by up to `step` of itself."""
    random = np.random.default_rng(seed)

    def widen(leaf: Any) -> Any:
        name = leaf.dtype if isinstance(leaf, TensorSpec) else leaf.name if isinstance(leaf, Constant) else ""
        if not is_inexact(name) or name.startswith("float8"):
            return leaf
        wide = np.result_type(dtype, np.complex64).name if "complex" in name else dtype
        if isinstance(leaf, Constant):
            return Constant("dtype", wide)
        values = leaf.values.astype(wide)
        if step:
            values *= 1 + step * random.uniform(-1.7, 1.7, leaf.own_shape)
        return leaf._replace(dtype=wide, kept=values)

    return trees.map_leaves(widen, arguments)  # type: ignore[no-any-return]


def precision_of(dtypes: Sequence[str]) -> Precision:
    """That of the least precise. An 8-bit input is exact data, so only the first dtype may count as one."""
    return _EIGHT_BITS if dtypes[0].startswith("float8") else max(_PRECISIONS.get(name, _SINGLE) for name in dtypes)


def is_inexact(dtype: str) -> bool:
    return "float" in dtype or "complex" in dtype


def same_bits(first: Array, second: Array) -> bool:
    if first.shape != second.shape or first.dtype != second.dtype:
        return False
    if first.size <= _CHUNK or first.itemsize > 8:
        return first.tobytes() == second.tobytes()
    return bool(np.array_equal(first.view(f"u{first.itemsize}"), second.view(f"u{first.itemsize}")))


def largest(array: Array) -> float:
    """The largest finite magnitude."""
    magnitudes = (np.abs(chunk) for (chunk,) in _chunks(array))
    return max((float(np.max(each, where=np.isfinite(each), initial=0)) for each in magnitudes), default=0.0)


def _mask_test(array: Array) -> Callable[[Array], Array]:
    """Tells data from an additive mask, such as attention's -1e9, which would hide any error in the data."""
    reals = (chunk.real for (chunk,) in _chunks(array))
    data = max((largest(each[each > _MASKED]) for each in reals), default=0)
    has_mask = 0 < data < -_MASKED / 8
    return lambda values: values.real > _MASKED if has_mask else np.ones(values.shape, bool)


def _scale(array: Array) -> float:
    top = largest(array)
    if top < -_MASKED:
        return top
    is_data = _mask_test(array)
    return max(largest(chunk[is_data(chunk)]) for (chunk,) in _chunks(array))


def _typical(array: Array) -> float:
    """The magnitude that nine in ten elements stay under, judged from a few thousand. Zeros and masks do not count."""
    some = in_double(array.flat[:: array.size // 4096 | 1])
    sizes = np.abs(some[np.isfinite(some) & (some != 0) & (some.real > _MASKED)])
    return float(np.partition(sizes, sizes.size * 9 // 10)[sizes.size * 9 // 10]) if sizes.size else 0.0


def in_double(array: Array) -> Array:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def _chunks(*arrays: Array) -> Iterator[list[Array]]:
    flat = [array.reshape(-1) for array in arrays]
    for start in range(0, flat[0].size, _CHUNK):
        yield [in_double(array[start : start + _CHUNK]) for array in flat]


def _errors(found: Array, expected: Array, precision: Precision, floor: float) -> Array:
    error = np.abs(found - expected)
    is_close = (error <= floor + precision.relative * np.abs(expected)) & np.isfinite(expected)
    is_close |= (found == expected) | (np.isnan(found) & np.isnan(expected))
    return np.where(is_close, 0, np.where(np.isnan(error), np.inf, error))


def element(label: str, index: tuple[Any, ...]) -> str:
    return f"{label}[{', '.join(map(str, index))}]" if index else label


def number(value: Any) -> str:
    plain = np.asarray(value).item()
    return f"{plain + 0:.6g}" if isinstance(plain, float | complex) else str(plain)
