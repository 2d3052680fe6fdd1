"""Every hop of the real dispatcher, on a release build of PyTorch.

PythonDispatcher is the highest key, and the only one that survives a redispatch. So a hook at that key runs before
every hop, with the hop's true key set, and can call the kernel that the table holds for the next key.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from ctypes import PyDLL
from typing import Any

from opshell.core.errors import UsageError
from opshell.core.garbage import rare_full_collections
from opshell.engines.intercept import Handler, Interest
from opshell.engines.pytorch.tracing import notes
from opshell.engines.pytorch.tracing.blocks import stacked
from opshell.engines.pytorch.tracing.costs import hop_costs, native_hop_costs
from opshell.engines.pytorch.tracing.handlers import Watcher
from opshell.engines.pytorch.tracing.installation import python_hook
from opshell.engines.pytorch.tracing.native.build import NoNativeHookError, native_library
from opshell.engines.pytorch.tracing.native.tracer import NativeTracer
from opshell.engines.pytorch.tracing.tracer import Tracer
from opshell.engines.recorder import Recorder


@contextmanager
def tracing(recorder: Recorder) -> Iterator[None]:
    """Report every hop to the recorder."""
    library = _choose_hook(recorder)
    if not isinstance(library, str):
        recorder.lanes.cost_inside_ns, recorder.lanes.cost_outside_ns = native_hop_costs(library)
        with closing(NativeTracer(library, recorder)) as native, stacked(native):
            yield
        return
    collections = rare_full_collections() if recorder.max_hops else nullcontext()
    with collections, closing(Tracer(recorder)) as tracer, stacked(tracer, python_hook.serving(tracer)):
        costs = hop_costs()
        recorder.lanes.cost_inside_ns, recorder.lanes.cost_outside_ns = costs.inside_ns, costs.outside_ns
        if library:
            recorder.note(notes.INFLATED.format(f"{max(round(costs.left_ns / 1000), 1)} µs", library))
        yield


def _choose_hook(recorder: Recorder) -> PyDLL | str:
    """The native hook's library, or why the Python hook serves. A caller that has asked for it needs no reason."""
    wanted = recorder.hook or os.environ.get("OPSHELL_HOOK")
    if wanted not in (None, "", "native", "python"):
        raise UsageError(f"OPSHELL_HOOK is {wanted!r}", hint="set it to native or python, or leave it unset")
    if wanted == "python":
        return "" if recorder.hook else "OPSHELL_HOOK=python chose it"
    if recorder.stats is not None:
        return "values are read in Python"
    if python_hook.is_installed:
        return "it ran inside a tool that needs that hook"
    try:
        return native_library(recorder.notice, retry=wanted == "native")
    except NoNativeHookError as error:
        if wanted == "native":
            raise
        return error.message


@contextmanager
def intercept(handler: Handler, **interest: Any) -> Iterator[None]:
    """See `Engine.intercept`."""
    with closing(Watcher(handler, Interest(**interest))) as watcher, stacked(watcher, python_hook.serving(watcher)):
        yield
