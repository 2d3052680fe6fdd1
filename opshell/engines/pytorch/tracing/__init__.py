"""Every hop of the real dispatcher, on a release build of PyTorch.

PythonDispatcher is the highest key, and the only one that survives a redispatch. So a Python kernel at that key runs
before every hop, with the hop's true key set, and can call the kernel that the table holds for the next key.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from opshell.core.garbage import rare_full_collections
from opshell.core.records import Call
from opshell.engines.pytorch.tracing.calls import describe_call
from opshell.engines.pytorch.tracing.costs import hop_costs
from opshell.engines.pytorch.tracing.interception import intercepting
from opshell.engines.pytorch.tracing.outermost import Invocation, OutermostCalls
from opshell.engines.pytorch.tracing.tracer import Tracer
from opshell.engines.recorder import Recorder


@contextmanager
def tracing(recorder: Recorder, make_tracer: Callable[[Recorder], Tracer] = Tracer) -> Iterator[None]:
    """Report every hop to the recorder."""
    recorder.cost_inside_ns, recorder.cost_outside_ns = hop_costs()
    with rare_full_collections() if recorder.max_hops else nullcontext(), intercepting(make_tracer(recorder)):
        yield


@contextmanager
def watching_calls() -> Iterator[list[Call]]:
    """Keep the makings of the last outermost call's key set."""
    calls: list[Call] = []

    def note_and_run(invocation: Invocation) -> object:
        calls[:] = [describe_call(invocation)]
        return invocation.run()

    with intercepting(OutermostCalls(Recorder(max_hops=0), note_and_run)):
        yield calls
