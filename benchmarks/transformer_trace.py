"""Tracing a training step of a 12-layer transformer of width 64, whose ops are so small that any overhead shows."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import opshell
from benchmarks.timing import Ratio, best_times, least_of, warm_time
from opshell.engines.recorder import Recorder

LAYERS, WIDTH, HEADS, WORDS = 12, 64, 4, 256
BATCH, LENGTH = 2, 16


def training_step() -> Callable[[], None]:
    import torch
    from torch import nn

    torch.manual_seed(0)
    layers = [nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, 0.0, "gelu", batch_first=True) for _ in range(LAYERS)]
    model = nn.Sequential(nn.Embedding(WORDS, WIDTH), *layers, nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WORDS))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    tokens = torch.randint(WORDS, (BATCH, LENGTH))

    def step() -> None:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten()).backward()
        optimizer.step()

    return step


def measure() -> list[Ratio]:
    from torch.profiler import ProfilerActivity, profile
    from torch.utils._debug_mode import DebugMode

    from opshell.engines.pytorch.tracing import tracing
    from opshell.engines.pytorch.tracing.costs import hop_costs

    step = training_step()

    def recorded(hook: Any = "native") -> Recorder:
        recorder = Recorder(hook=hook)
        with tracing(recorder):
            step()
        return recorder

    def profiled() -> Any:
        with profile(activities=[ProfilerActivity.CPU], record_shapes=True) as profiler:
            step()
        return profiler

    def drawn(summary: bool) -> str:
        with opshell.trace(summary=summary) as trace:
            step()
        return str(trace)

    def debug_text() -> str:
        with DebugMode() as mode:
            step()
        return str(mode.debug_string())

    def reported_seconds(hook: str = "native") -> float:
        return sum(hop.total_ns for hop in recorded(hook).finish().hops) / 1e9

    def profilers_seconds() -> float:
        """Its time for the ATen calls that are inside no other."""
        events = [event for event in profiled().events() if event.name.startswith("aten::")]
        inner = {id(child) for event in events for child in event.cpu_children}
        return float(sum(event.cpu_time_total for event in events if id(event) not in inner)) / 1e6

    plain, recording, profiling = best_times(step, recorded, profiled)
    tables = best_times(lambda: drawn(summary=True), lambda: profiled().key_averages().table(), rounds=5)
    trees = best_times(lambda: drawn(summary=False), debug_text, rounds=7)
    reported, wall, profilers, inflated = least_of(
        reported_seconds, lambda: warm_time(step), profilers_seconds, lambda: reported_seconds("python")
    )
    stated = recorded().count * hop_costs().left_ns / 1e9
    return [
        Ratio(
            "a transformer's step while it is recorded", "torch.profiler with shapes", recording, profiling, 0.75, 0.4
        ),
        Ratio("a transformer's step while it is recorded", "the plain step", recording, plain),
        Ratio("the step and its --summary table", "the profiler and its table", *tables, bar=0.1, goal=0.05),
        Ratio("the step and its drawn tree", "DebugMode and its text", *trees, bar=1, goal=0.5),
        Ratio("the reported time of the outermost hops", "the plain step", reported, min(wall, plain), bar=1.2, goal=1),
        Ratio("the reported time of the outermost hops", "the profiler's", reported, profilers, goal=1.15),
        Ratio("the same under the Python hook", "under the native hook", inflated, reported),
        Ratio("the inflation that the Python hook's note states", "its true inflation", stated, inflated - reported),
    ]
