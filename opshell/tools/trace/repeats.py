"""Finding the loops in a sequence of numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

_PERIODS_TRIED = 4  # a loop's body is looked for between a number and each of its next few likes
_FEWEST_IN_A_LOOP = 6  # folding a shorter repeated sequence would hide more than it saves


class Run(NamedTuple):
    start: int
    period: int = 1
    repeats: int = 1

    @property
    def end(self) -> int:
        return self.start + self.period * self.repeats


def find_runs(numbers: Sequence[int]) -> list[Run]:
    """Cut a sequence into runs, from the left. A loop that is noticed in its middle takes back earlier runs."""
    if len(numbers) == 1:
        return [Run(0)]
    following = _next_likes(numbers)
    matched_until: dict[int, int] = {}  # by period, so that no stretch is compared twice
    runs: list[Run] = []
    position = 0
    while position < len(numbers):
        best, best_length = None, 0
        for period in _periods(numbers, following, position):
            if matched_until.get(period, 0) > position or (best and period % best[1] == 0 and period < best_length):
                continue
            first, last = _matching_stretch(numbers, position, period)
            matched_until[period] = last
            length = last + period - first
            if length >= 2 * period and length > best_length and (period == 1 or length >= _FEWEST_IN_A_LOOP):
                best, best_length = (first, period), length
        runs.append(_claim(runs, *best, best_length, position) if best else Run(position))
        position = runs[-1].end
    return runs


def _next_likes(numbers: Sequence[int]) -> list[int]:
    following = [0] * len(numbers)
    last_seen: dict[int, int] = {}
    for position, number in enumerate(numbers):
        if number in last_seen:
            following[last_seen[number]] = position
        last_seen[number] = position
    return following


def _periods(numbers: Sequence[int], following: list[int], position: int) -> list[int]:
    """The distances to the next few likes. A loop's body has several hops, so a neighbour must have its like too."""
    periods = []
    like, last = position, len(numbers) - 1
    for _ in range(_PERIODS_TRIED):
        if not (like := following[like]):
            break
        if (
            like == position + 1
            or (like < last and numbers[position + 1] == numbers[like + 1])
            or (position and numbers[position - 1] == numbers[like - 1])
        ):
            periods.append(like - position)
    return periods


def _matching_stretch(numbers: Sequence[int], position: int, period: int) -> tuple[int, int]:
    """The stretch around a position in which every number equals the one a period later."""
    first, last, limit = position, position + 1, len(numbers) - period
    while last < limit and numbers[last] == numbers[last + period]:
        last += 1
    while first > 0 and numbers[first - 1] == numbers[first - 1 + period]:
        first -= 1
    return first, last


def _claim(runs: list[Run], first: int, period: int, length: int, position: int) -> Run:
    """The run for a periodic stretch, in place of the earlier runs that lie inside it."""
    kept = len(runs)
    while kept and runs[kept - 1].start >= first:
        kept -= 1
    start = runs[kept].start if kept < len(runs) else position
    run = Run(start, period, (first + length - start) // period)
    if run.repeats < 2 or run.end <= position:
        return Run(position)
    del runs[kept:]
    return run
