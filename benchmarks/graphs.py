"""A static graph of 20 matmul and elementwise ops, beside the same lines in numpy and in PyTorch's static runtime."""

from __future__ import annotations

import tracemalloc
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.timing import Ratio, best_times
from opshell import Session


def on_tensors(x, w, b):
    """TorchScript reads this too, and takes what has no annotation for a Tensor."""
    x = (x @ w + b).relu()
    x = x * 0.5 - b
    x = (x @ w + b).tanh()
    x = x * x + 1.0
    x = (x @ w - b).relu()
    x = x / 3.0 + b
    x = (x @ w + b).tanh()
    return x * b - 1.0


def on_arrays(x: Any, w: Any, b: Any) -> Any:
    x = np.maximum(x @ w + b, 0)
    x = x * 0.5 - b
    x = np.tanh(x @ w + b)
    x = x * x + 1.0
    x = np.maximum(x @ w - b, 0)
    x = x / 3.0 + b
    x = np.tanh(x @ w + b)
    return x * b - 1.0


def measure() -> list[Ratio]:
    return [*_times(), _memory()]


def _inputs(names: dict[str, Any], size: int) -> tuple[list[Any], list[Any]]:
    arrays = list(np.random.default_rng(0).standard_normal((3, size, size), np.float32) / size)
    return arrays, [names["from_numpy"](array) for array in arrays]


def _times() -> list[Ratio]:
    import torch

    names = Session().namespace
    arrays, tensors = _inputs(names, 8)
    graph = names["capture"](on_tensors, *tensors)
    fast = names["static"](graph)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # TorchScript is deprecated
        theirs = torch._C._jit_to_static_module(torch.jit.script(on_tensors).graph)
    in_torch = [torch.from_numpy(array) for array in arrays]
    assert len(graph.nodes) == 20
    for result in (fast(*tensors), theirs(*in_torch)):
        np.testing.assert_allclose(result.numpy(), on_arrays(*arrays), rtol=1e-4, atol=1e-6)
    static, by_hand, pytorch, interpreted, eager = best_times(
        partial(fast, *tensors),
        partial(on_arrays, *arrays),
        partial(theirs, *in_torch),
        partial(graph, *tensors),
        partial(on_tensors, *tensors),
    )
    work = "static 20-op graph, 8×8"
    return [
        Ratio(work, "hand-written numpy", static, by_hand, bar=1.0, goal=0.7),
        Ratio(work, "PyTorch's static runtime", static, pytorch),
        Ratio(work, "eager calls", static, eager),
        Ratio("interpreted 20-op graph, 8×8", "eager calls", interpreted, eager),
    ]


def _memory() -> Ratio:
    """The static graph is made inside the measurement, so the buffers that it keeps count."""
    names = Session().namespace
    _, tensors = _inputs(names, 512)
    graph = names["capture"](on_tensors, *tensors)
    names["static"](graph)  # imports what it needs

    def statically() -> None:
        fast = names["static"](graph)
        for _ in range(2):
            fast(*tensors)

    peaks = _peak_bytes(statically), _peak_bytes(partial(on_tensors, *tensors))
    return Ratio("peak memory, static 20-op graph, 512×512", "eager calls", *peaks, bar=1.0, unit="bytes")


def _peak_bytes(call: Callable[[], object]) -> int:
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
