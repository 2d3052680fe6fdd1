"""Every hop of the real dispatcher, on a release build of PyTorch.

PythonDispatcher is the highest key, and the only one that survives a redispatch. So a hook at that key runs before
every hop, with the hop's true key set, and can call the kernel that the table holds for the next key.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from typing import Any

from opshell.core.garbage import rare_full_collections
from opshell.core.records import Call
from opshell.engines.intercept import Handler, InterceptedCall, Interest
from opshell.engines.pytorch.tracing.blocks import stacked
from opshell.engines.pytorch.tracing.costs import hop_costs
from opshell.engines.pytorch.tracing.handlers import Watcher
from opshell.engines.pytorch.tracing.installation import python_hook
from opshell.engines.pytorch.tracing.outermost import intercepting
from opshell.engines.pytorch.tracing.tracer import Tracer
from opshell.engines.recorder import Recorder


@contextmanager
def tracing(recorder: Recorder, make_calls: Any = None) -> Iterator[None]:
    """Report every hop to the recorder."""
    collections = rare_full_collections() if recorder.max_hops else nullcontext()
    with closing(Tracer(recorder)) as tracer, stacked(tracer, python_hook.serving(tracer), collections):
        recorder.lanes.cost_inside_ns, recorder.lanes.cost_outside_ns = hop_costs()
        with intercepting(make_calls(recorder)) if make_calls else nullcontext():
            yield


@contextmanager
def intercept(handler: Handler, **interest: Any) -> Iterator[None]:
    """See `Engine.intercept`."""
    with closing(Watcher(handler, Interest(**interest))) as watcher, stacked(watcher, python_hook.serving(watcher)):
        yield


@contextmanager
def watching_calls() -> Iterator[list[Call]]:
    """Keep the makings of the last outermost call's key set."""
    calls: list[Call] = []

    def note_and_run(call: InterceptedCall) -> object:
        calls[:] = [call.key_set()]
        return call.run()

    with intercept(note_and_run):
        yield calls
