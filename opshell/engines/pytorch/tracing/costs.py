"""What a hop of the Python hook costs in C++, where its clock cannot tell it from the kernel's time."""

from __future__ import annotations

import functools
import timeit
from collections.abc import Callable
from typing import NamedTuple

from opshell.core.records import Trace
from opshell.engines.pytorch import private
from opshell.engines.pytorch.private import torch
from opshell.engines.pytorch.tracing.hooks import HOOK_KEY, unobserved
from opshell.engines.pytorch.tracing.patches import postponing_ctrl_c
from opshell.engines.pytorch.tracing.threads import using_layers
from opshell.engines.pytorch.tracing.tracer import Tracer
from opshell.engines.recorder import Recorder

_CALLS = 40


class HopCosts(NamedTuple):
    inside_ns: int  # the way out of the hook, which is in the hop's own time
    outside_ns: int  # the way into it, which is in its parent's
    left_ns: int  # what is still in the time of a typical hop when those two are taken out


@functools.cache
def hop_costs() -> HopCosts:
    """The hook must be installed. The two costs are the least that any hop has, so that no time comes out too short."""
    with postponing_ctrl_c(), unobserved():
        x = torch.ones(2, 2, dtype=torch.float32, device="cpu")
        calls = [hop for hop in _traced(lambda: torch.is_same_size(x, x), Recorder()).hops if hop.children]
        inside = min((hop.children[0].total_ns for hop in calls), default=0)
        outside = max(min((hop.self_ns for hop in calls), default=0) - inside, 0)

        def small_ops() -> object:
            return torch.addmm(x, x.t(), x.view(2, 2) * 2).sum(0).narrow(0, 0, 1)

        recorder = Recorder()
        recorder.lanes.cost_inside_ns, recorder.lanes.cost_outside_ns = inside, outside
        trace = _traced(small_ops, recorder)
        plain_ns = 1e9 * min(timeit.repeat(small_ops, number=1, repeat=_CALLS))
    each = max(len(trace.hops) // _CALLS, 1)
    reported = [sum(hop.total_ns for hop in trace.hops[call * each : (call + 1) * each]) for call in range(_CALLS)]
    left = int((min(reported) - plain_ns) * _CALLS / max(trace.count, 1))
    # Between a model's kernels the processor's caches are cold, and the crossing costs at least twice its least.
    return HopCosts(inside, outside, max(left, inside + outside))


def _traced(work: Callable[[], object], recorder: Recorder) -> Trace:
    included = private.DispatchKeySet(private.DispatchKey.AutogradCPU).add(private.DispatchKey.BackendSelect)
    excluded = private.excluded_keys() - included.add(HOOK_KEY)
    with using_layers((Tracer(recorder),)), private.ForceKeys(included.add(HOOK_KEY), excluded):
        for _ in range(_CALLS):
            work()
    return recorder.finish()
