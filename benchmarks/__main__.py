"""`python -m benchmarks [NAME…]`: every ratio, each measured beside its peer in the same run."""

from __future__ import annotations

import compileall
import importlib
import multiprocessing
import os
import pkgutil
import sys
from concurrent.futures import ProcessPoolExecutor

import benchmarks
import opshell
from benchmarks.timing import Ratio

_UNITS = {
    "s": (("s", 1), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9)),
    "bytes": (("GB", 1e9), ("MB", 1e6), ("kB", 1e3), ("B", 1)),
    "count": (("million", 1e6), ("", 1)),
}


def main(names: list[str]) -> int:
    known = [
        module.name for module in pkgutil.iter_modules(benchmarks.__path__) if module.name not in ("__main__", "timing")
    ]
    if unknown := set(names).difference(known):
        print(f"no benchmark {', '.join(sorted(unknown))}; there are {', '.join(known)}", file=sys.stderr)
        return 2
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")  # for the processes that measure
    # An installed package has its bytecode, as the peers do; a checkout may not.
    compileall.compile_dir(os.path.dirname(opshell.__file__), quiet=1)
    print("| work | peer | opshell | peer's | ratio | bar | goal |\n|---|---|--:|--:|--:|--:|--:|", flush=True)
    over_the_bar = False
    for name in names or known:
        try:
            ratios = _in_a_fresh_process(name)
        except ModuleNotFoundError as error:
            print(f"skipped {name}: it needs {error.name}", file=sys.stderr)
            continue
        for ratio in ratios:
            print(_row(ratio), flush=True)
            over_the_bar |= ratio.bar is not None and ratio.value > ratio.bar
    return int(over_the_bar)


def _in_a_fresh_process(name: str) -> list[Ratio]:
    """The PyTorch engine changes PyTorch's process for good, which would slow a later benchmark's peer."""
    measure = importlib.import_module(f"benchmarks.{name}").measure
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure).result()


def _row(ratio: Ratio) -> str:
    amounts = (_amount(value, ratio.unit) for value in (ratio.ours, ratio.theirs))
    limits = ("" if limit is None else f"{limit:g}×" for limit in (ratio.bar, ratio.goal))
    value = f"{ratio.value:.{3 if ratio.value < 0.1 else 2}f}×"
    return f"| {' | '.join((ratio.work, ratio.peer, *amounts, value, *limits))} |"


def _amount(value: float, unit: str) -> str:
    name, size = next((pair for pair in _UNITS[unit] if value >= pair[1]), _UNITS[unit][-1])
    return f"{value / size:.3g} {name}".rstrip()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
