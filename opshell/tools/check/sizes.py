"""Sizes just below, at and above the powers of two, in each dimension in turn."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator

import numpy as np

from opshell.tools.check.resizing import Dimension, dimensions, resized, sizes_in
from opshell.tools.check.samples import Sample, floats_as, laid_out, largest_size, operands, with_floats
from opshell.tools.check.subject import Target
from opshell.tools.check.trial import Trial

_POWERS = range(3, 18)
_LONG_SUMS = (9, 12, 16)  # the powers at which 16-bit dtypes are tried
_OTHER_LAYOUTS = (6, 10)
_MOST_DIMENSIONS = 6
_MOST_ELEMENTS = 1 << 21  # in any argument or result
_MOST_SECONDS = 4.0  # of CPU time, for all sizes of one op


class _Ladder:
    """One dimension on its way up."""

    def __init__(self, small: Trial, dimension: Dimension, counts: bool) -> None:
        self.small, self.dimension, self._counts = small, dimension, counts
        self.refusals: Counter[int] = Counter()  # in a row, by the distance from the power of two
        self.elements = self.reached = 0
        self.growth = 2.0

    def at(self, size: int) -> Sample:
        return resized(self.small.sample, self.dimension, size, counts=self._counts)

    def note(self, trial: Trial, judge: Target, size: int, distance: int) -> None:
        is_taken = trial.accepted_by(judge)
        self.refusals[distance] = 0 if is_taken or size < 256 else self.refusals[distance] + 1
        elements = max([largest_size(trial.sample), *(each.size for each in trial.on(judge).arrays.values())])
        if size > 1.5 * self.reached and self.elements:
            self.growth = max(elements / self.elements, 2)
        self.elements, self.reached = elements, size


def powers_of_two(small: Trial, judge: Target) -> Iterator[Trial]:
    ladders, start, seconds = _ladders(small, judge), time.process_time(), 0.0
    for power in _POWERS:
        # A kernel that loops in Python is slow, so it gets the most telling size alone, and then no more.
        spent = time.process_time() - start
        if spent + seconds > _MOST_SECONDS:
            small.runner.remark(f"sizes above {2 ** (power - 1) + 1:,} were not tried, because the op is too slow")
            return
        distances = (-1, 0, 1) if spent + 8 * seconds < _MOST_SECONDS else (1,)
        for ladder in ladders:
            if ladder.elements * ladder.growth <= _MOST_ELEMENTS:
                yield from _rung(ladder, judge, power, distances)
        seconds = 2 * (time.process_time() - start - spent) / len(distances)


def _rung(ladder: _Ladder, judge: Target, power: int, distances: tuple[int, ...]) -> Iterator[Trial]:
    taken = None
    for distance in distances:
        if ladder.refusals[distance] < 2:
            trial = Trial(ladder.small.runner, ladder.at(2**power + distance), "size").fitted(judge)
            yield trial
            ladder.note(trial, judge, 2**power + distance, distance)
            if trial.accepted_by(judge):
                taken = trial
                if power in _OTHER_LAYOUTS and distance >= 0:
                    yield from (trial.with_sample(laid_out(trial.sample, each)) for each in ("transposed", "strided"))
    if taken is not None and power in _LONG_SUMS and any(each.is_float for each in operands(taken.sample).values()):
        # Terms of one sign make a 16-bit sum stall. They are small enough for the sum to fit float16.
        positive = with_floats(taken.sample, lambda values: np.abs(values) / 4)
        yield from (taken.with_sample(floats_as(positive, dtype)) for dtype in ("bfloat16", "float16"))


def _ladders(small: Trial, judge: Target) -> list[_Ladder]:
    """The dimensions that the op lets change. Of those that overlap, the finest is enough."""
    found: list[_Ladder] = []
    for dimension in dimensions(small.sample, is_validated=small.subject.is_aten):
        covered = frozenset().union(*(each.dimension.axes for each in found))
        if dimension.axes <= covered:
            continue
        for ladder in (
            _Ladder(small, dimension, counts) for counts in (not small.subject.is_aten, small.subject.is_aten)
        ):
            probes = (small.with_sample(ladder.at(size)).fitted(judge) for size in (16, 2 * dimension.size, 128))
            if any(probe.accepted_by(judge) and not probe.on(judge).strays for probe in probes):
                found.append(ladder)
                break
    return found[:_MOST_DIMENSIONS]


def all_large(small: Trial, judge: Target) -> Iterator[Trial]:
    """Tiled kernels go wrong where several dimensions have more than one tile, and a ragged last one."""
    rank = max((len(each.shape) for each in operands(small.sample).values()), default=0)
    for sizes in {2: [(33, 67, 129), (64, 128, 256)], 3: [(17, 35, 67), (16, 32, 64)]}.get(
        rank, [(9, 17, 19)] * (rank > 3)
    ):
        sample = small.sample
        for position, ladder in enumerate(_ladders(small, judge)):
            grown = resized(sample, ladder.dimension, sizes[position % 3], counts=False)
            if largest_size(grown) <= _MOST_ELEMENTS // 8 and small.with_sample(grown).fitted(judge).accepted_by(judge):
                sample = grown
        yield from (
            Trial(small.runner, each, "size").fitted(judge) for each in (sample, laid_out(sample, "transposed"))
        )


def near_own_sizes(base: Trial, judge: Target) -> Iterator[Trial]:
    """A fast path may be chosen by one size, and go wrong in another."""
    if largest_size(base.sample) <= _MOST_ELEMENTS // 8 and max(sizes_in(base.sample), default=0) >= 8:
        for dimension in dimensions(base.sample, is_validated=base.subject.is_aten)[:_MOST_DIMENSIONS]:
            for size in (dimension.size - 1, dimension.size + 1, 2 * dimension.size + 1):
                yield Trial(base.runner, resized(base.sample, dimension, size), "size").fitted(judge)
