"""What a hop costs outside the hook, where its clock cannot tell that from the kernel's time."""

from __future__ import annotations

import functools
import timeit
from collections.abc import Callable
from contextlib import closing
from ctypes import PyDLL
from typing import NamedTuple

import numpy as np

from opshell.core.records import Trace
from opshell.engines.intercept import InterceptedCall, Interest
from opshell.engines.pytorch import memory, private
from opshell.engines.pytorch.private import torch
from opshell.engines.pytorch.tracing.handlers import Watcher
from opshell.engines.pytorch.tracing.hooks import HOOK_KEY
from opshell.engines.pytorch.tracing.native.tracer import NativeTracer
from opshell.engines.pytorch.tracing.patches import postponing_ctrl_c
from opshell.engines.pytorch.tracing.threads import using_layers
from opshell.engines.pytorch.tracing.tracer import Tracer
from opshell.engines.recorder import Recorder

_CALLS = 40


class _NotStock(Exception):
    pass


class HopCosts(NamedTuple):
    inside_ns: int  # the way out of the hook, which is in the hop's own time
    outside_ns: int  # the way into it, which is in its parent's
    left_ns: int  # what is still in the time of a typical hop when those two are taken out


@functools.cache
def hop_costs() -> HopCosts:
    """The hook must be installed. The two costs are the least that any hop has, so that no time comes out too short."""
    with postponing_ctrl_c(), private.unobserved():
        x = _matrix()
        inside, outside = _least_costs(_traced(lambda: torch.is_same_size(x, x), Recorder()))

        def small_ops() -> object:
            return torch.addmm(x, x.t(), x.view(2, 2) * 2).sum(0).narrow(0, 0, 1)

        if not _has_only_stock_kernels(small_ops):
            return HopCosts(inside, outside, inside + outside)
        recorder = Recorder()
        recorder.lanes.cost_inside_ns, recorder.lanes.cost_outside_ns = inside, outside
        trace = _traced(small_ops, recorder)
        plain_ns = 1e9 * min(timeit.repeat(small_ops, number=1, repeat=_CALLS))
    each = max(len(trace.hops) // _CALLS, 1)
    reported = [sum(hop.total_ns for hop in trace.hops[call * each : (call + 1) * each]) for call in range(_CALLS)]
    left = int((min(reported) - plain_ns) * _CALLS / max(trace.count, 1))
    # Between a model's kernels the processor's caches are cold, and the crossing costs at least twice its least.
    return HopCosts(inside, outside, max(left, inside + outside))


@functools.cache
def native_hop_costs(library: PyDLL) -> tuple[int, int]:
    """The least that boxing a hop's arguments and reading the clock add to its own time, and to its parent's."""
    recorder = Recorder()
    with postponing_ctrl_c(), private.unobserved(), closing(NativeTracer(library, recorder)) as tracer:
        x = _matrix()
        with tracer.key_turned_on():
            _repeat(lambda: torch.is_same_size(x, x))
    return _least_costs(recorder.finish())


def _matrix() -> torch.Tensor:
    return memory.tensor_of(np.ones((2, 2), np.float32), (), on_cpu=True)


def _has_only_stock_kernels(work: Callable[[], object]) -> bool:
    """The work is stopped before any other kernel runs. The program's own must get no calls but the program's."""

    def stop(call: InterceptedCall) -> None:
        raise _NotStock

    interest = Interest(every_hop=True, sites=lambda site: site.source is not None and site.source.origin != "pytorch")
    try:
        with using_layers((Watcher(stop, interest),)):
            _repeat(work, times=1)
    except _NotStock:
        return False
    return True


def _least_costs(trace: Trace) -> tuple[int, int]:
    """From calls that make two hops, whose kernels do next to nothing."""
    calls = [hop for hop in trace.hops if hop.children]
    inside = min((hop.children[0].total_ns for hop in calls), default=0)
    return inside, max(min((hop.self_ns for hop in calls), default=0) - inside, 0)


def _traced(work: Callable[[], object], recorder: Recorder) -> Trace:
    with using_layers((Tracer(recorder),)):
        _repeat(work)
    return recorder.finish()


def _repeat(work: Callable[[], object], times: int = _CALLS) -> None:
    included = private.key_set("AutogradCPU", "BackendSelect")
    excluded = private.excluded_keys() - included.add(HOOK_KEY)
    with private.ForceKeys(included.add(HOOK_KEY), excluded):
        for _ in range(times):
            work()
