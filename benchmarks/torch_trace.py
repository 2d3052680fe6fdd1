"""Tracing a small op on the real dispatcher, against `torch.utils._debug_mode.DebugMode`."""

from __future__ import annotations

import timeit
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial

from benchmarks.timing import ROUNDS, Ratio, least_of

CALLS = 1000


def measure() -> list[Ratio]:
    import torch
    from torch.utils._debug_mode import DebugMode

    from opshell.engines.pytorch.tracing import tracing
    from opshell.engines.recorder import Recorder

    x = torch.ones(8)

    def seconds_a_call(context: Callable[[], AbstractContextManager[object]]) -> float:
        with context():
            x + x  # the first call looks the kernels up
            return timeit.timeit(lambda: x + x, number=CALLS) / CALLS

    contexts = (lambda: tracing(Recorder()), DebugMode)
    ours, theirs = least_of(*(partial(seconds_a_call, context) for context in contexts), rounds=ROUNDS * 2)
    return [Ratio("tracing an op, --torch", "DebugMode", ours, theirs, bar=0.4, goal=0.15)]
