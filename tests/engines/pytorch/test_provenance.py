"""A kernel has its author's name and line, whoever registered it and whenever."""

import json
import subprocess
import sys

import pytest

PROGRAM = """\
import functools, json, sys, torch
if sys.argv[1] == "after":
    import opshell
    session = opshell.Session(torch=True)
library = torch.library.Library("ext", "DEF")
library.define("f(Tensor x) -> Tensor")
def on_cpu(x): return x * 2
library.impl("f", on_cpu, "CPU")
@torch.library.register_fake("ext::f")
def fake(x): return x.new_empty(x.shape)
@torch.library.register_kernel("ext::f", "cuda")
def on_cuda(x): return x
def backward(ctx, grad): return grad
torch.library.register_autograd("ext::f", backward)
def scaled(x, by): return x * by
library.impl("f", functools.partial(scaled, by=2), "XLA")
@torch.library.custom_op("ext::g", mutates_args=())
def g(x: torch.Tensor) -> torch.Tensor: return x + 1
@g.register_vmap
def batched(info, dims, x): return x + 1, 0
class Kernel:
    def __call__(self, x): return x.clone()
library.impl("f", Kernel(), "MPS")
import opshell
for op in (torch.ops.ext.f, g):
    entries = opshell.table(op).to_json()["entries"]
    print(json.dumps({key: entry["source"] for key, entry in entries.items()}))
"""


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_table_names_the_users_functions(when, torch, tmp_path):
    program = tmp_path / "mine.py"
    program.write_text(PROGRAM)
    result = subprocess.run([sys.executable, program, when], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    f, g = map(json.loads, result.stdout.splitlines())
    expected = [
        (f["CPU"], "on_cpu", 7),
        (f["Meta"], "fake", 9),
        (f["CUDA"], "on_cuda", 11),
        (f["AutogradCPU"], "backward", 13),
        (f["XLA"], "scaled", 15),
        (g["CPU"], "g", 17),
        (g["AutogradCPU"], "custom_op", 17),
        (g["FuncTorchBatched"], "batched", 19),
        (f["MPS"], "Kernel", 22),
    ]
    for source, label, line in expected:
        assert source == {"origin": "user", "file": str(program), "line": line, "label": label}
