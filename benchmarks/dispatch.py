"""What a call costs on the embedded engine, plain and traced, beside PyTorch."""

from __future__ import annotations

from benchmarks.timing import ROUNDS, Ratio, best_times, least_of, warm_time
from opshell import Session
from opshell.engines.recorder import Recorder

TRACED_CALLS = 2000


def measure() -> list[Ratio]:
    import torch
    from torch.utils._debug_mode import DebugMode

    session = Session()
    names, engine = session.namespace, session.workspace.engine
    libraries = [names["Library"]("bench", "DEF"), torch.library.Library("bench", "DEF")]
    for library in libraries:
        library.define("f(Tensor x) -> Tensor")
        library.impl("f", lambda x: x, "CPU")
    ours, theirs = names["ops"].bench.f, torch.ops.bench.f
    x, y = names["ones"](8), torch.ones(8)
    leaf, torch_leaf = names["ones"](8, requires_grad=True), torch.ones(8, requires_grad=True)

    def trace() -> None:
        recorder = Recorder()
        with engine.tracing(recorder):
            for _ in range(TRACED_CALLS):
                x + x
        recorder.finish()

    def debug_mode() -> None:
        with DebugMode():
            for _ in range(TRACED_CALLS):
                y + y

    weights = [names["randn"](64, 64, requires_grad=True) for _ in range(12)]
    batch = names["randn"](16, 64)

    def step() -> None:
        hidden = batch
        for weight in weights:
            hidden = hidden + (hidden @ weight.t()).softmax(-1).tanh() * 0.5
        hidden.mean().backward()

    def reported_seconds() -> float:
        recorder = Recorder()
        with engine.tracing(recorder):
            step()
        return sum(hop.total_ns for hop in recorder.finish().hops) / 1e9

    truth = least_of(reported_seconds, lambda: warm_time(step), rounds=4 * ROUNDS)
    calling = best_times(lambda: ours(x), lambda: theirs(y))
    adding = best_times(lambda: x + x, lambda: y + y)
    recording = best_times(lambda: leaf + leaf, lambda: torch_leaf + torch_leaf)
    tracing = (seconds / TRACED_CALLS for seconds in best_times(trace, debug_mode))
    return [
        Ratio("a call reaches a Python kernel", "`torch.ops` with `Library.impl`", *calling, bar=0.6, goal=0.35),
        Ratio("`x + x`, 8 elements", "PyTorch", *adding, bar=2, goal=1),
        Ratio("`x + x`, recording a gradient", "PyTorch", *recording),
        Ratio("tracing an op, embedded", "DebugMode", *tracing, bar=0.2, goal=0.05),
        Ratio("the time that an embedded trace reports", "the plain step", *truth, bar=1.2, goal=1),
    ]
