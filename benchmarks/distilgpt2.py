"""A forward and backward pass of distilbert/distilgpt2, traced against plain.

It needs `pip install transformers`, and downloads the model once.
"""

from __future__ import annotations

import time
from typing import Any

from benchmarks.timing import Ratio

MODEL = "distilbert/distilgpt2"
TEXT = "The dispatcher looks at the keys of a call's tensors, and takes the kernel of the highest one."
ROUNDS = 31


def measure() -> list[Ratio]:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    from opshell.engines.pytorch.tracing import tracing
    from opshell.engines.recorder import Recorder

    model = AutoModelForCausalLM.from_pretrained(MODEL).train()
    tokens = AutoTokenizer.from_pretrained(MODEL)(TEXT, return_tensors="pt").input_ids

    def step() -> list[Any]:
        output = model(tokens, labels=tokens)
        output.loss.backward()
        return [output.loss, output.logits, *(parameter.grad for parameter in model.parameters())]

    def traced_step() -> list[Any]:
        """Starting the trace, ending it and building its tree all count."""
        recorder = Recorder()
        with tracing(recorder):
            results = step()
        if not recorder.finish().hops:
            raise AssertionError("the trace is empty")
        return results

    def timed(run: Any) -> tuple[float, list[Any]]:
        model.zero_grad()
        torch.manual_seed(0)  # for dropout
        start = time.perf_counter()
        results = run()
        return time.perf_counter() - start, [tensor.detach().view(torch.int32) for tensor in results]

    plain_times, traced_times = [], []
    for _ in range(ROUNDS):
        plain_time, expected = timed(step)
        traced_time, results = timed(traced_step)
        if not all(map(torch.equal, expected, results)):
            raise AssertionError("the traced pass is not bit-identical")
        plain_times.append(plain_time)
        traced_times.append(traced_time)
    return [
        Ratio("distilgpt2 forward and backward, traced", "the same, plain", min(traced_times), min(plain_times), 1.1)
    ]
