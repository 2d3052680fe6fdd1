"""From the command line to one op's printed result."""

from __future__ import annotations

import sys

from benchmarks.timing import Ratio, best_process_times


def measure() -> list[Ratio]:
    ours, numpy, torch = best_process_times(
        [sys.executable, "-m", "opshell", "-c", "ones(2) + 1"],
        [sys.executable, "-c", "import numpy; print(numpy.ones(2) + 1)"],
        [sys.executable, "-c", "import torch; print(torch.ones(2) + 1)"],
    )
    return [
        Ratio("start and one op", "`import torch` and one op", ours, torch, bar=0.25, goal=0.1),
        Ratio("start and one op", "`import numpy` and one op", ours, numpy),
    ]
