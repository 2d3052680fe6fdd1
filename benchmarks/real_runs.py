"""`verify` against the plain step on the device, and `record` against `torch.utils._debug_mode.DebugMode`.

The step trains a transformer with AdamW. The device has kernels in numpy for its heavy ops, and a fallback of its own
for the rest, so that `verify` compares every call that computes.
"""

from __future__ import annotations

import gc
import timeit
import tracemalloc
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, redirect_stderr
from io import StringIO

from benchmarks.timing import Ratio

ROUNDS, STEPS = 7, 3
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
    import torch
    from torch.utils._debug_mode import DebugMode

    import opshell

    torch.set_num_threads(1)
    session = opshell.Session(torch=True)
    with redirect_stderr(StringIO()):
        session.run(DEVICE)
    ratios = []
    for width, tokens in ((32, 16), (256, 128)):
        size = f"width {width}"
        ours, plain = _step_times(_training_step("toy", width, tokens), opshell.verify, nullcontext)
        ratios.append(Ratio(f"verify, a step of {size}", "the plain step on the device", ours, plain, 4, 2.5))
        ours, theirs = _step_times(_training_step("cpu", width, tokens), opshell.record, DebugMode)
        ratios.append(Ratio(f"record, a step of {size}", "DebugMode", ours, theirs, bar=1))
    step = _training_step("toy", 32, 16)
    many, few = (_memory_after(step, steps) for steps in (30, 3))
    return [*ratios, Ratio("verify's memory after 30 steps", "after 3 steps", many, few, bar=1.2, unit="bytes")]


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
    """Seconds a step inside each context, from its fastest round. The first step there looks the kernels up."""

    def seconds(context: Callable[[], AbstractContextManager[object]]) -> float:
        with context():
            step()
            return min(timeit.repeat(step, number=1, repeat=STEPS))

    rounds = [[seconds(context) for context in contexts] for _ in range(ROUNDS)]
    return [min(column) for column in zip(*rounds, strict=True)]


def _memory_after(step: Callable[[], None], steps: int) -> int:
    """The peak of Python's and numpy's memory, which holds the device's tensors too."""
    import opshell

    gc.collect()
    tracemalloc.start()
    with opshell.verify() as verification:
        for _ in range(steps):
            step()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert verification.ok, verification
    return peak
