"""The time and the memory that `check` takes, each in whole processes, as a CI job pays for them."""

from __future__ import annotations

import contextlib
import importlib.util
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.timing import Ratio, best_process_times, least_of

_SMALL_OP = """
import torch
@torch.library.custom_op("bench::scaled_sin", mutates_args=())
def op(x: torch.Tensor, scale: float = 1.0) -> torch.Tensor:
    return (scale * x.sin()).contiguous()
op.register_fake(lambda x, scale=1.0: x.new_empty(x.shape))
def save(ctx, inputs, output):
    ctx.save_for_backward(inputs[0])
    ctx.scale = inputs[1]
op.register_autograd(lambda ctx, grad: (ctx.scale * grad * ctx.saved_tensors[0].cos(), None), setup_context=save)
x = torch.randn(4, 6, requires_grad=True)
"""
_BACKEND_OPS = """abs neg relu sigmoid tanh exp log sqrt rsqrt sin cos erf reciprocal floor gelu silu leaky_relu
    add.Tensor sub.Tensor mul.Tensor div.Tensor maximum minimum pow.Tensor_Scalar eq.Tensor lt.Tensor where.self clamp
    hardtanh sum.dim_IntList mean.dim amax argmax cumsum var.correction _softmax _log_softmax mm bmm addmm cat
    index_select gather scatter_add embedding topk flip native_layer_norm threshold_backward max_pool2d_with_indices"""
_BACKEND = f"""
import functools, opshell
session = opshell.Session(torch=True)
session.run("backend toy")
session.run("fallback toy cpu")
for name in {_BACKEND_OPS.split()}:
    op = session.run("aten." + name + ".default" * ("." not in name))
    session.impl(name, "toy", functools.partial(session.cpu_fallback, op), tensors=True)
assert [op.aspects["values"] for op in session.run("check").ops] == ["passed"] * {len(_BACKEND_OPS.split())}
"""
_WITHOUT_SAMPLE = """
import opshell, time, torch
@torch.library.custom_op("bench::paged", mutates_args=())
def op(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, table: torch.Tensor, lengths: torch.Tensor,
       block: int, scale: float, mode: str) -> torch.Tensor:
    assert q.shape[-1] == 96 and k.dim() == 5 and block == 24
    return q.clone()
start = time.perf_counter()
assert [each.code for each in opshell.check(op, raise_exception=False).problems] == ["unchecked"]
print(time.perf_counter() - start)
"""


def measure() -> list[Ratio]:
    if importlib.util.find_spec("torch") is None:
        raise ModuleNotFoundError(name="torch")
    opcheck, whole, quick = best_process_times(
        _python(_SMALL_OP + "torch.library.opcheck(op, (x,))"),
        _python(_SMALL_OP + "import opshell\nopshell.check(op, (x,))"),
        _python(_SMALL_OP + "import opshell\nopshell.check(op, (x,), quick=True)"),
        rounds=2,
    )
    (backend,) = best_process_times(_python(_BACKEND), rounds=1)
    (giving_up,) = least_of(lambda: float(subprocess.check_output(_python(_WITHOUT_SAMPLE))), rounds=3)
    memory = _peak_memory(_python(_SMALL_OP + "import opshell\nopshell.check(op, (torch.randn(4096, 4096),))"))
    return [
        Ratio("check of a small custom op, whole process", "opcheck", whole, opcheck, bar=3),
        Ratio("the same with --quick", "opcheck", quick, opcheck, bar=1.2),
        Ratio(f"check of a backend of {len(_BACKEND_OPS.split())} ops", "the limit", backend, 60, bar=1),
        Ratio("check gives up on finding a sample", "the limit", giving_up, 5, bar=1),
        Ratio("check on a 64 MB sample, all processes", "the limit", memory, 1e9, bar=1, unit="bytes"),
    ]


def _python(code: str) -> list[str]:
    return [sys.executable, "-c", code]


def _peak_memory(command: list[str]) -> float:
    """Of the process and its children together, on Linux. A page that they share counts once."""
    peak = 0
    with subprocess.Popen(command) as process:
        while process.poll() is None:
            peak = max(peak, _memory_of_tree(process.pid))
            time.sleep(0.05)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return peak


def _memory_of_tree(pid: int) -> int:
    with contextlib.suppress(OSError, IndexError):  # it has ended
        own = int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("\nPss:")[1].split()[0]) * 1024
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return own + sum(_memory_of_tree(int(child)) for child in children)
    return 0
