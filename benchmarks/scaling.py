"""Whether time and memory grow in step with the work: ten times as much, against ten times the small run's cost."""

from __future__ import annotations

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.timing import Ratio

IDLE_LIMIT_BYTES = 80e6

# Linux carries a parent's peak over into a child's `ru_maxrss`, so the script reads its own.
_REPORT_PEAK = "\nprint(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])\n"


def _cost(script: str) -> tuple[float, float]:
    """The seconds and the peak bytes of the fastest of three runs."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "work.ops")
        path.write_text(script + _REPORT_PEAK)
        return min(_run(path) for _ in range(3))


def _run(path: Path) -> tuple[float, float]:
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-m", "opshell", "run", path], check=True, capture_output=True, text=True)
    return time.perf_counter() - start, int(done.stdout.split()[-1]) * 1024


def _definitions(count: int) -> str:
    return "".join(
        f"define f{n}(Tensor x, int n={n}) -> Tensor\nimpl f{n} CPU lambda x, n: x + n\n" for n in range(count)
    )


def _hops(count: int) -> str:
    return f"x = ones(8)\ntrace:\n    for _ in range({count // 2}):\n        x + x\n"


def measure() -> list[Ratio]:
    idle = _cost("x = ones(2) + 1")
    ratios = [Ratio("memory when idle, embedded", "the limit", idle[1], IDLE_LIMIT_BYTES, bar=1, unit="bytes")]
    for noun, script, count in (("definitions", _definitions, 1_000), ("hops", _hops, 100_000)):
        small, large = _cost(script(count)), _cost(script(10 * count))
        for unit, base, little, much in zip(("s", "bytes"), idle, small, large, strict=True):
            ratios.append(
                Ratio(f"{10 * count:,} {noun}", f"10 × {count:,}", much - base, 10 * (little - base), unit=unit)
            )
    return ratios
