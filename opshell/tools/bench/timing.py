"""The time of one call, and how it splits into dispatch and kernel."""

from __future__ import annotations

import contextlib
import io
import statistics
import timeit
from collections.abc import Callable, Iterable
from time import perf_counter
from typing import Any

from opshell.core.precedence import ALIASES, EXPLICIT
from opshell.core.records import Total
from opshell.engines.protocol import Engine
from opshell.engines.recorder import Recorder
from opshell.tools.results import Timing

_FEWEST_BATCHES, _MOST_BATCHES = 3, 201
_TRACED_BATCHES, _MOST_TRACED_CALLS = 3, 200
_SLOW_NS = 10_000_000  # a traced batch is no longer than this, unless one call is


class _Discard(io.TextIOBase):
    def write(self, text: str) -> int:
        return len(text)


def silenced() -> contextlib.AbstractContextManager[object]:
    """Drop what repeated calls print."""
    return contextlib.redirect_stdout(_Discard())


class Stopwatch:
    """`settle` has functions that make a device which defers its work catch up."""

    def __init__(self, engine: Engine, settle: Iterable[Callable[[], None]] = ()) -> None:
        self.engine, self._settle = engine, tuple(settle)

    def wait(self) -> None:
        """Return once every device has done what it was asked to."""
        for settle in self._settle:
            settle()
        self.engine.tensor_access().references().synchronize()

    def measure(
        self, call: Callable[[], Any], label: str = "", *, seconds: float = 1.0, blank: Callable[[], Any] | None = None
    ) -> Timing:
        """Time a call that has run once already, for up to `seconds`. `blank` is an empty call, to subtract."""
        overhead_ns = min(timeit.repeat(blank, number=200, repeat=5)) / 200 * 1e9 if blank else 0.0
        with silenced():
            # Most batches are too short for the scheduler to interrupt, so the median holds on a busy machine too.
            calls, least = 1, max(seconds / 2000, 0.0002)
            while (elapsed := self._batch(call, calls)) < least:  # this warms it up too
                calls *= 4 if elapsed < least / 8 else 2
            times_ns: list[float] = []
            deadline = perf_counter() + seconds
            while len(times_ns) < _FEWEST_BATCHES or (len(times_ns) < _MOST_BATCHES and perf_counter() < deadline):
                times_ns.append(max(self._batch(call, calls) / calls * 1e9 - overhead_ns, 0.0))
        low, median, high = statistics.quantiles(times_ns, method="inclusive")
        return Timing(label, median, min(times_ns), (high - low) / 2, len(times_ns), calls)

    def _batch(self, call: Callable[[], Any], calls: int) -> float:
        """An asynchronous device returns before it has computed, so the clock stops only once it has."""
        self.wait()
        elapsed = timeit.timeit(call, number=calls)
        started = perf_counter()
        self.wait()
        return elapsed + perf_counter() - started

    def with_split(self, call: Callable[[], Any], timing: Timing) -> Timing:
        """Kernel time is the self time of the hops that compute. All the rest of the call counts as dispatch."""
        calls = max(min(int(_SLOW_NS / (timing.median_ns or 1)), _MOST_TRACED_CALLS), 1)
        traces = []
        for _ in range(_TRACED_BATCHES if timing.median_ns < _SLOW_NS else 1):
            recorder = Recorder(max_hops=0, sync=True)
            with silenced(), self.engine.tracing(recorder):
                timeit.timeit(call, number=calls)
            traces.append(recorder.finish())
        trace = min(traces, key=lambda trace: sum(total.self_ns for total in trace.totals))
        if not trace.count:
            return timing
        traced_ns = sum(total.self_ns for total in trace.totals) / calls
        computing_ns = sum(total.self_ns for total in trace.totals if _computes(total)) / calls
        # Where tracing slowed the hops down, their shares still hold.
        kernel_ns = computing_ns * min(timing.median_ns / traced_ns, 1) if traced_ns else 0.0
        return timing._replace(dispatch_ns=timing.median_ns - kernel_ns, kernel_ns=kernel_ns, hops=trace.count // calls)


def _computes(total: Total) -> bool:
    return total.key in ALIASES[EXPLICIT] or (total.served_from or "").startswith("Composite")
