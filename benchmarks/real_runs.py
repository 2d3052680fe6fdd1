"""`verify` against the plain step on the device, and `record` against `torch.utils._debug_mode.DebugMode`.

The step trains a transformer with AdamW. The device has kernels in numpy for its heavy ops, and a fallback of its own
for the rest, so that `verify` compares every call that computes.
"""

from __future__ import annotations

import gc
import resource
import sys
import time
import timeit
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, redirect_stderr
from functools import partial
from io import StringIO

from benchmarks.timing import Ratio, least_of

ROUNDS, STEPS = 9, 3
DEVICE = """
from opshell.engines.pytorch.cpu_fallback import cpu_fallback
backend toy
fallback toy:
    return cpu_fallback(op, *args, **kwargs)
impl mm toy lambda a, b: a @ b
impl bmm toy lambda a, b: a @ b
impl addmm toy lambda c, a, b, beta, alpha: beta * c + alpha * (a @ b)
impl relu toy lambda x: np.maximum(x, 0)
impl _softmax toy:
    exponentials = np.exp(self - self.max(dim, keepdims=True))
    return exponentials / exponentials.sum(dim, keepdims=True)
"""


def measure() -> list[Ratio]:
    from torch.utils._debug_mode import DebugMode

    import opshell

    session = opshell.Session(torch=True)
    with redirect_stderr(StringIO()):
        session.run(DEVICE)
    ratios = _memory_growth(_training_step("toy", 64, 64), 3, 20)  # first, while the peak is its own
    for width, tokens in ((32, 16), (256, 64)):
        size = f"width {width}"
        ours, plain = _step_times(_training_step("toy", width, tokens), opshell.verify, nullcontext)
        ratios.append(Ratio(f"verify, a step of {size}", "the plain step on the device", ours, plain, 4, 2.5))
        ours, theirs = _step_times(_training_step("cpu", width, tokens), opshell.record, DebugMode)
        ratios.append(Ratio(f"record, a step of {size}", "DebugMode", ours, theirs, bar=1))
    return ratios


def _training_step(device: str, width: int, tokens: int) -> Callable[[], None]:
    import torch

    layer = torch.nn.TransformerEncoderLayer(width, 4, 4 * width, dropout=0, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 2).to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    inputs, targets = (torch.randn(4, tokens, width).to(device) for _ in range(2))

    def step() -> None:
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(inputs), targets).backward()
        optimizer.step()

    return step


def _step_times(step: Callable[[], None], *contexts: Callable[[], AbstractContextManager[object]]) -> list[float]:
    """CPU seconds a step inside each context, from its fastest round. The first step there looks the kernels up."""

    def seconds(context: Callable[[], AbstractContextManager[object]]) -> float:
        with context():
            step()
            return min(timeit.repeat(step, timer=time.process_time, number=1, repeat=STEPS))

    return least_of(*(partial(seconds, context) for context in contexts), rounds=ROUNDS)


def _memory_growth(step: Callable[[], None], few: int, many: int) -> list[Ratio]:
    """The process's peak shows kept tensors, and the count of Python's blocks shows anything else that is kept."""
    import opshell

    def after(steps: int) -> tuple[int, int]:
        for _ in range(steps):
            step()
        gc.collect()
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024, sys.getallocatedblocks()

    with opshell.verify() as verification:
        (early_peak, early_blocks), (peak, blocks) = after(few), after(many - few)
    assert verification.ok, verification
    return [
        Ratio(f"verify's peak memory after {many} steps", f"after {few}", peak, early_peak, bar=1.05, unit="bytes"),
        Ratio(f"verify's Python objects after {many} steps", f"after {few}", blocks, early_blocks, 1.005, unit="count"),
    ]
