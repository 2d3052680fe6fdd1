"""What all benchmarks share: a ratio, and timing two things in turns so that both meet the same noise."""

from __future__ import annotations

import subprocess
import time
import timeit
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

ROUNDS = 15
ROUND_SECONDS = 0.03


class Ratio(NamedTuple):
    work: str
    peer: str
    ours: float
    theirs: float
    bar: float | None = None
    goal: float | None = None
    unit: str = "s"  # or "bytes", or "count"

    @property
    def value(self) -> float:
        return self.ours / self.theirs


def best_times(*calls: Callable[[], object], rounds: int = ROUNDS) -> list[float]:
    """Seconds a call for each, from its fastest round."""
    timers = [timeit.Timer(call) for call in calls]
    counts = [_calls_in_a_round(timer) for timer in timers]
    times = [[timer.timeit(count) / count for timer, count in zip(timers, counts, strict=True)] for _ in range(rounds)]
    return [min(column) for column in zip(*times, strict=True)]


def least_of(*measures: Callable[[], float], rounds: int = ROUNDS) -> list[float]:
    """The smallest result of each function, which measures something by itself."""
    results = [[measure() for measure in measures] for _ in range(rounds)]
    return [min(column) for column in zip(*results, strict=True)]


def warm_time(call: Callable[[], object]) -> float:
    """Seconds for one call, after others have warmed the caches that the other side of a ratio has used."""
    return min(timeit.repeat(call, number=1, repeat=4))


def best_process_times(*commands: Sequence[str], rounds: int = 7) -> list[float]:
    """Wall seconds for each command line, from its fastest run."""
    return least_of(*(partial(_run, command) for command in commands), rounds=rounds)


def _calls_in_a_round(timer: timeit.Timer) -> int:
    timer.timeit(1)
    count = 1
    while timer.timeit(count) < ROUND_SECONDS:
        count *= 2
    return count


def _run(command: Sequence[str]) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start
