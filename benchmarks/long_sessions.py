"""Whether a session slows down as one op is changed again and again: its last changes against its first ones."""

from __future__ import annotations

import time
from contextlib import closing, redirect_stderr
from io import StringIO
from statistics import fmean

from benchmarks.timing import Ratio
from opshell import Session

CHANGES, COMPARED, IN_A_ROUND = 2000, 500, 25
WAYS = {
    "new kernel": "impl f CPU lambda x, n: x + {number}",
    "new schema": "define f(Tensor x, int n={number}) -> Tensor\nimpl f CPU lambda x, n: x + n",
}


def measure() -> list[Ratio]:
    ratios = []
    for engine in ("embedded", "--torch"):
        for way, script in WAYS.items():
            seconds = _times(script, torch=engine == "--torch")
            last, first = _fastest_round(seconds[-COMPARED:]), _fastest_round(seconds[:COMPARED])
            work = f"a {way} for one op, the last {COMPARED} of {CHANGES:,} times, {engine}"
            ratios.append(Ratio(work, f"the first {COMPARED}", last, first, bar=1.5))
    return ratios


def _fastest_round(seconds: list[float]) -> float:
    """Seconds a change. A plain mean would show in which part a full garbage collection happened to fall."""
    return min(fmean(seconds[start : start + IN_A_ROUND]) for start in range(0, len(seconds), IN_A_ROUND))


def _times(script: str, torch: bool) -> list[float]:
    """The CPU seconds of each change."""
    seconds = []
    with closing(Session(torch=torch)) as session, redirect_stderr(StringIO()):
        session.run("define f(Tensor x, int n=-1) -> Tensor")
        for number in range(CHANGES):
            start = time.process_time()
            session.run(script.format(number=number))
            seconds.append(time.process_time() - start)
    return seconds
