"""Sizes just below, at and above the powers of two, in each dimension in turn."""

from __future__ import annotations

import itertools
import math
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial

import numpy as np

from opshell.core.tensor_spec import Layout
from opshell.tools.check.combinations import combinations
from opshell.tools.check.hard_inputs import with_element
from opshell.tools.check.resizing import Dimension, dimensions, largest_size_at, resized, sizes_in
from opshell.tools.check.samples import (
    Sample,
    floats_as,
    is_index,
    laid_out,
    largest_size,
    operands,
    with_floats,
    with_values,
)
from opshell.tools.check.subject import Target
from opshell.tools.check.trial import Trial

_POWERS = range(3, 18)
_LONG_SUMS = (9, 12, 16)  # the powers at which 16-bit dtypes are tried
_FAR_INDICES = (8, 17)
_OTHER_LAYOUTS: dict[int, tuple[Layout, ...]] = {6: ("transposed", "strided", "sliced", "offset"), 10: ("transposed",)}
_TILED = {2: [(33, 67, 129), (64, 128, 256)], 3: [(17, 35, 67), (16, 32, 64)], 4: [(9, 17, 19)]}  # by rank
_MOST_DIMENSIONS = 6
_MOST_ELEMENTS = 1 << 21  # in any argument or result
_THIN_FROM = 1 << 19  # elements; beyond it, the other dimensions are made as small as the op allows


class _Sweep:
    """The sizes that one dimension has been tried at, and the sample at any other."""

    def __init__(self, small: Trial, dimension: Dimension, counts: bool) -> None:
        self.small, self.dimension, self.counts = small, dimension, counts
        self.thin = small.sample
        self._results = [(1, 0)] * 2  # the last two sizes that were taken, each with the elements of its results
        self._refusals: Counter[int] = Counter()  # in a row, by the distance from the power of two
        self._tried: set[int] = set()

    def at(self, size: int) -> Sample:
        return resized(self._start(size), self.dimension, size, counts=self.counts)

    def fits(self, size: int) -> bool:
        """Results may grow faster than the arguments, as an outer product does."""
        (small, few), (large, many) = self._results
        exponent = round(math.log(many / few, large / small)) if 0 < few < many and 1.5 * small < large else 1
        elements = many * (size / large) ** exponent
        return max(elements, largest_size_at(self._start(size), self.dimension, size)) <= _MOST_ELEMENTS

    def _start(self, size: int) -> Sample:
        return self.thin if largest_size_at(self.small.sample, self.dimension, size) > _THIN_FROM else self.small.sample

    def tried(self, judge: Target, power: int, distance: int, *, light: bool) -> Generator[Trial, None, Trial | None]:
        """Gives the trials of one size, and returns the first if the op takes it."""
        size = 2**power + distance
        if self._refusals[distance] >= 2 or size in self._tried or not self.fits(size):
            return None
        self._tried.add(size)
        trial = Trial(self.small.runner, self.at(size), "size", light=light).fitted(judge)
        yield trial
        is_taken = trial.accepted_by(judge)
        self._refusals[distance] = 0 if is_taken or size < 256 else self._refusals[distance] + 1
        if is_taken and size > 1.5 * self._results[1][0]:
            elements = max((each.size for each in trial.on(judge).arrays.values()), default=0)
            self._results = [self._results[1], (size, elements)]
        for layout in _OTHER_LAYOUTS.get(power, ()) if is_taken and distance >= 0 else ():
            yield Trial(trial.runner, laid_out(trial.sample, layout), "size", light=light or layout != "transposed")
        return trial if is_taken else None


def powers_of_two(small: Trial, judge: Target) -> Iterator[Trial]:
    """A size of one more than a power of two shows the most faults, so those sizes come first and get the most time."""
    sweeps = _sweeps(small, judge)
    for sweep in sweeps:
        if largest_size_at(small.sample, sweep.dimension, 2 ** _POWERS[-1]) > _THIN_FROM:
            sweep.thin = _thinned(sweep, sweeps, judge)
    slow = untried = yield from _in_time(partial(_above_power, light=False), sweeps, judge, _POWERS, 2.5)
    if slow:  # most of the time goes into gradients, so the kernels alone may get further
        untried = yield from _in_time(partial(_above_power, light=True), sweeps, judge, slow, 0.5)
        _remark(small, slow, "sizes above {} got only the checks of schema, values and bounds")
        _remark(small, untried, "sizes above {} were not tried")
    tried = [power for power in _POWERS if power not in untried]
    at_and_below = partial(_at_and_below_power, light=bool(slow))
    left = yield from _in_time(at_and_below, sweeps, judge, tried, 0.25 if slow else 1.0)
    _remark(small, left, "above {}, only sizes one more than a power of two were tried")


def _remark(small: Trial, left: Sequence[int], text: str) -> None:
    """If some powers were left out, say so. The text gets the largest size before them."""
    if left:
        small.runner.remark(text.format(f"{2 ** (left[0] - 1) + 1:,}") + ", to keep the check short")


def _in_time(
    trials: Callable[[_Sweep, Target, int], Iterator[Trial]],
    sweeps: list[_Sweep],
    judge: Target,
    powers: Sequence[int],
    seconds: float,
) -> Generator[Trial, None, Sequence[int]]:
    """Gives the trials of each power until the next would exceed the CPU time, and returns the powers that are left."""
    start, spent, latest = time.process_time(), 0.0, 0.0
    for position, power in enumerate(powers):
        if spent + 2 * latest > seconds:
            return powers[position:]
        for sweep in sweeps:
            yield from trials(sweep, judge, power)
        latest = time.process_time() - start - spent
        spent += latest
    return ()


def _thinned(sweep: _Sweep, sweeps: list[_Sweep], judge: Target) -> Sample:
    """The sample with its other dimensions as small as the op allows."""
    sample, fixed = sweep.small.sample, sweep.dimension.axes
    for other in sweeps:
        if other.dimension.axes.isdisjoint(fixed):  # an axis that was resized twice would end up empty
            thinner = (resized(sample, other.dimension, size, counts=other.counts) for size in (1, 2))
            smaller = (each for each in thinner if largest_size(each) < largest_size(sample))
            trials = (sweep.small.with_sample(each).fitted(judge) for each in smaller)
            if found := next((each for each in trials if each.runs_cleanly_on(judge)), None):
                sample, fixed = found.sample, fixed | other.dimension.axes
    return sample


def _above_power(sweep: _Sweep, judge: Target, power: int, *, light: bool) -> Iterator[Trial]:
    """An op that takes only multiples of a block gets the power itself instead."""
    for distance in (1, 0):
        taken = yield from sweep.tried(judge, power, distance, light=light)
        if taken is not None and power in _LONG_SUMS:
            # Terms of one sign make a 16-bit sum stall. They are small enough for the sum to fit float16.
            positive = with_floats(taken.sample, lambda values: np.abs(values) / 4)
            yield from (taken.with_sample(floats_as(positive, dtype)) for dtype in ("bfloat16", "float16"))
        if taken is not None and power in _FAR_INDICES:
            yield from _far_indices(taken, 2**power + distance - 1)
        if taken is not None:
            return


def _far_indices(trial: Trial, last: int) -> Iterator[Trial]:
    """An index or a length that reaches the end of the dimension. Only a reference can say if it is valid."""
    subject, tensors = trial.subject, operands(trial.sample)
    if subject.validates_sizes or (not subject.is_aten and subject.has_reference):
        for label in (label for label, tensor in tensors.items() if is_index(tensor) and tensor.size):
            far = with_values(trial.sample, label, with_element(-1, last)(tensors[label].values))
            yield Trial(trial.runner, far, "size", mild=not subject.is_specified, light=True)


def _at_and_below_power(sweep: _Sweep, judge: Target, power: int, *, light: bool) -> Iterator[Trial]:
    yield from sweep.tried(judge, power, 0, light=light or power not in _OTHER_LAYOUTS)
    yield from sweep.tried(judge, power, -1, light=True)


def _sweeps(small: Trial, judge: Target) -> list[_Sweep]:
    """The dimensions that the op lets change. Of those that overlap, the finest is enough."""
    found: list[_Sweep] = []
    for dimension in dimensions(small.sample, is_validated=small.subject.validates_sizes):
        covered = frozenset().union(*(each.dimension.axes for each in found))
        if dimension.axes <= covered:
            continue
        # An integer that equals the size most likely follows it in a custom op, and does not in ATen.
        for counts in (False, True) if small.subject.is_aten else (True, False):
            sweep = _Sweep(small, dimension, counts)
            sizes = filter(sweep.fits, (16, 2 * dimension.size, 128))
            if any(small.with_sample(sweep.at(size)).fitted(judge).runs_cleanly_on(judge) for size in sizes):
                found.append(sweep)
                break
    return found[:_MOST_DIMENSIONS]


def all_large(small: Trial, judge: Target) -> Iterator[Trial]:
    """Tiled kernels go wrong where several dimensions have more than one tile, and a ragged last one."""
    sweeps = _sweeps(small, judge)
    rank = max((len(each.shape) for each in operands(small.sample).values()), default=0)
    for sizes in _TILED.get(min(rank, 4), ()):
        sample = _grown(small, judge, sweeps, sizes, _MOST_ELEMENTS // 8)
        yield from (
            Trial(small.runner, each, "size").fitted(judge) for each in (sample, laid_out(sample, "transposed"))
        )
    yield from combinations(small, _grown(small, judge, sweeps, (35, 19, 67) if rank < 3 else (19, 5, 7), 1 << 13))


def _grown(small: Trial, judge: Target, sweeps: list[_Sweep], sizes: tuple[int, ...], most: int) -> Sample:
    sample = small.sample
    for sweep, size in zip(sweeps, itertools.cycle(sizes)):
        if largest_size_at(sample, sweep.dimension, size) <= most:
            grown = resized(sample, sweep.dimension, size, counts=sweep.counts)
            sample = grown if small.with_sample(grown).fitted(judge).runs_cleanly_on(judge) else sample
    return sample


def near_own_sizes(base: Trial, judge: Target) -> Iterator[Trial]:
    """A fast path may be chosen by one size, and go wrong in another."""
    if largest_size(base.sample) <= _MOST_ELEMENTS // 8 and max(sizes_in(base.sample), default=0) >= 8:
        for dimension in dimensions(base.sample, is_validated=base.subject.validates_sizes)[:_MOST_DIMENSIONS]:
            for size in (dimension.size - 1, dimension.size + 1, 2 * dimension.size + 1):
                if largest_size_at(base.sample, dimension, size) <= _MOST_ELEMENTS:
                    yield Trial(base.runner, resized(base.sample, dimension, size), "size").fitted(judge)
