"""What a hop costs in C++, where a hook's clock cannot tell it from the kernel's time."""

from __future__ import annotations

import functools

from opshell.engines.pytorch import private
from opshell.engines.pytorch.private import torch
from opshell.engines.pytorch.tracing.hooks import HOOK_KEY, unobserved
from opshell.engines.pytorch.tracing.patches import postponing_ctrl_c
from opshell.engines.pytorch.tracing.threads import using_layers
from opshell.engines.pytorch.tracing.tracer import Tracer
from opshell.engines.recorder import Recorder

_CALLS = 40


@functools.cache
def hop_costs() -> tuple[int, int]:
    """The way out of the hook and into it: nanoseconds in the hop's own time, and in its parent's.

    They are timed on two hops whose kernels do next to nothing. The hook must be installed.
    """
    recorder = Recorder()
    included = private.DispatchKeySet(private.DispatchKey.AutogradCPU).add(HOOK_KEY)
    with postponing_ctrl_c(), unobserved(), using_layers((Tracer(recorder),)):
        tensor = torch.empty(1, device="cpu")
        with private.ForceKeys(included, private.DispatchKeySet(private.DispatchKey.Python)):
            for _ in range(_CALLS):
                torch.is_same_size(tensor, tensor)
    calls = [hop for hop in recorder.finish().hops if hop.children]
    inside = min((hop.children[0].total_ns for hop in calls), default=0)
    both = min((hop.self_ns for hop in calls), default=0)
    return inside, max(both - inside, 0)
