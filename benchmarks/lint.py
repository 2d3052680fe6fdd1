"""`opshell lint` beside torchgen's generator, which is the other way to learn whether a backend yaml is right."""

from __future__ import annotations

import random
import sys
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

from benchmarks.timing import Ratio, best_process_times, best_times
from opshell.core.catalogue import bundled
from opshell.core.files import TextFile
from opshell.tools.backend_yaml import torchgen_rules as rules
from opshell.tools.backend_yaml.lint import lint_text

OPS = 420  # as many as PyTorch/XLA lists
LARGEST_REAL_ENTRIES = 1_250  # torch_musa's, each with a few options


def accepted_file() -> str:
    catalogue = bundled()
    usable = [op for op in catalogue.native_names() if not rules.unwrappable(op, catalogue)]
    ops = sorted(random.Random(0).sample(usable, OPS))
    sections = {
        "full_codegen": ops[:100],
        "supported": ops[100:],
        "symint": [op for op in ops if catalogue[op].has_symint][:12],
        "autograd": [op for op in ("aten::einsum", "aten::max_pool2d", "aten::max_pool3d") if op not in ops],
    }
    lists = (f"{name}:\n" + "".join(f"  - {rules.short(op)}\n" for op in listed) for name, listed in sections.items())
    return "backend: XLA\ncpp_namespace: bench\n" + "".join(lists)


def vendor_file(entries: int) -> TextFile:
    """Half ATen's ops, and half the vendor's own with their schemas."""
    names = [rules.short(op) for op in bundled().native_names()]
    funcs = (
        f"vendor::op{number}(Tensor self) -> Tensor" if number % 2 else names[number // 2 % len(names)]
        for number in range(entries)
    )
    return TextFile("".join(f"- func: {func}\n  dispatch:\n    PrivateUse1: Kernel\n\n" for func in funcs))


def _peak_memory(source: TextFile) -> int:
    tracemalloc.start()
    try:
        lint_text(source, "vendor.yaml", bundled())
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def measure() -> list[Ratio]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "backend.yaml")
        path.write_text(accepted_file())
        ours, theirs = best_process_times(
            [sys.executable, "-m", "opshell", "lint", str(path)],
            [sys.executable, "-m", "torchgen.gen_backend_stubs", "-s", str(path), "-o", folder],
            rounds=5,
        )
    small, large = vendor_file(LARGEST_REAL_ENTRIES), vendor_file(10 * LARGEST_REAL_ENTRIES)
    lint_large, lint_small = (partial(lint_text, source, "vendor.yaml", bundled()) for source in (large, small))
    large_time, small_time = best_times(lint_large, lint_small, rounds=3)
    scaled, peer = "lint, a yaml ten times the largest real one", "10 × one of that size"
    return [
        Ratio("lint", "gen_backend_stubs", ours, theirs, bar=0.1, goal=0.05),
        Ratio(scaled, peer, large_time, 10 * small_time),
        Ratio(scaled, peer, _peak_memory(large), 10 * _peak_memory(small), unit="bytes"),
    ]
