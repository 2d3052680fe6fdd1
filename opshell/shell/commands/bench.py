"""`bench CALL`"""

from __future__ import annotations

import contextlib
import io
import statistics
import timeit
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from opshell.core.errors import CommandError, Place
from opshell.core.precedence import ALIASES, EXPLICIT
from opshell.core.records import Total
from opshell.engines.recorder import Recorder
from opshell.shell.commands.invocation import Invocation
from opshell.shell.workspace.snippets import Snippet
from opshell.shell.workspace.state import Workspace
from opshell.tools.results import Bench, Timing

if TYPE_CHECKING:
    from opshell.engines.embedded.graph.capture import GraphCall

_BATCH_SECONDS = 0.01
_TOTAL_SECONDS = 1.0
_FEWEST_BATCHES, _MOST_BATCHES = 3, 21
_TRACED_BATCHES, _MOST_TRACED_CALLS = 3, 200
_GRAPH_WARM_UPS = 2  # one call may capture anew, and the next may plan


class _Discard(io.TextIOBase):
    def write(self, text: str) -> int:
        return len(text)


def run(workspace: Workspace, invocation: Invocation) -> Bench:
    code = invocation.required_code
    if callable(workspace.namespace.get(code.title)):
        raise CommandError(f"this names {code.title}, and does not call it", hint=f"write `bench {code.title}(…)`")
    call = workspace.prepare(code)
    runtime = getattr(workspace.engine, "runtime", None)
    if runtime is None or runtime.graphs is None:
        workspace.keep_result(call())  # the first call pays for what is set up once
        return Bench(code.title, (measure(workspace, call),))

    from opshell.engines.embedded.graph.capture import graph_calls

    value, calls = graph_calls(runtime, call)
    workspace.keep_result(value)
    if len(calls) == 1 and calls[0].result is value:
        return _three_ways(workspace, code.title, calls[0])
    return Bench(code.title, (measure(workspace, call),))


def _three_ways(workspace: Workspace, title: str, call: GraphCall) -> Bench:
    from opshell.engines.embedded.graph.static import StaticGraph

    is_static = isinstance(call.callee, StaticGraph)
    fast = call.callee if is_static else StaticGraph(call.graph)
    timings = []
    for label, callee in (("eager", call.graph.function), ("interpreted", call.graph), ("static", fast)):
        bound = partial(callee, *call.args, **call.named)
        with silenced():
            for _ in range(_GRAPH_WARM_UPS):
                bound()
        # A static graph computes outside any hop, so a trace cannot tell its kernels from the rest.
        timings.append(measure(workspace, bound, label, split=callee is not fast))
    return Bench(title, tuple(timings), subject=2 if is_static else 1)


def silenced() -> contextlib.AbstractContextManager[object]:
    """Drop what repeated calls print."""
    return contextlib.redirect_stdout(_Discard())


def measure(workspace: Workspace, call: Callable[[], Any], label: str = "", split: bool = True) -> Timing:
    """Time a call that has run once already."""
    nothing = workspace.prepare(Snippet("None", Place("<bench>", 1)))
    overhead_ns = min(timeit.repeat(nothing, number=200, repeat=5)) / 200 * 1e9
    with silenced():
        calls, seconds = _batch_size(call)
        batches = max(_FEWEST_BATCHES, min(_MOST_BATCHES, int(_TOTAL_SECONDS / seconds)))
        samples = timeit.repeat(call, number=calls, repeat=batches)
        times_ns = [max(sample / calls * 1e9 - overhead_ns, 0.0) for sample in samples]
        median_ns = statistics.median(times_ns)
        timing = Timing(label, median_ns, min(times_ns), statistics.stdev(times_ns), batches, calls)
        return _with_split(workspace, call, timing) if split else timing


def _batch_size(call: Callable[[], Any]) -> tuple[int, float]:
    calls = 1
    while (seconds := timeit.timeit(call, number=calls)) < _BATCH_SECONDS:
        calls *= 4 if seconds < _BATCH_SECONDS / 8 else 2
    return calls, seconds


def _with_split(workspace: Workspace, call: Callable[[], Any], timing: Timing) -> Timing:
    """Kernel time is the self time of the hops that compute. All the rest of the call counts as dispatch."""
    calls = min(timing.calls, _MOST_TRACED_CALLS)
    traces = []
    for _ in range(_TRACED_BATCHES if timing.calls > 1 else 1):
        recorder = Recorder(max_hops=0)
        with workspace.engine.tracing(recorder):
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
