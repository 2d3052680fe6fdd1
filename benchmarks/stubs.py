"""`opshell stubs` beside torchgen's generator, as whole processes, on a yaml the size of a mature backend's."""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

import yaml

from benchmarks.timing import Ratio, best_process_times
from opshell.core.catalogue import bundled
from opshell.tools.backend_yaml.torchgen_rules import unwrappable

OP_COUNT = 390


def backend_yaml() -> str:
    """Functional ops, spread over ATen, so that both generators derive their in-place and out= forms too."""
    catalogue = bundled()
    functional = [op for op in map(catalogue.__getitem__, catalogue.native_names()) if op.kind == "functional"]
    usable = [op for op in functional if not op.is_composite_implicit and not unwrappable(op.name, catalogue)]
    ops = usable[:: len(usable) // OP_COUNT][:OP_COUNT]
    names = [op.name.removeprefix("aten::") for op in ops]
    symint = [name for name, op in zip(names, ops, strict=True) if op.has_symint]
    lists = {"supported": names[5:], "autograd": names[:5], "symint": symint}
    return yaml.safe_dump({"backend": "XLA", "cpp_namespace": "mature", **lists})


def measure() -> list[Ratio]:
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder, "backend.yaml"), Path(folder, "out")
        source.write_text(backend_yaml())
        flags = ["-s", str(source), "-o", str(output)]
        # They take turns on one folder, so each finds the other's files and has to write all of its own.
        ours, theirs = best_process_times(
            [sys.executable, "-m", "opshell", "stubs", *flags],
            [sys.executable, "-m", "torchgen.gen_backend_stubs", *flags],
            rounds=5,
        )
    return [Ratio("stubs", "gen_backend_stubs", ours, theirs, bar=0.15, goal=0.05)]
