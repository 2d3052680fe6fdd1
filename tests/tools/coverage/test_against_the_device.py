"""Coverage of a program that runs on the CPU, against what really falls back when it runs on the device."""

import json
from collections import Counter

import pytest
from support.shell import opshell

from opshell.core.catalogue import bundled

MODEL = """
import torch
from torch import nn
from torch.nn import functional as F

def train(device):
    torch.manual_seed(0)
    convolution, norm = nn.Conv2d(1, 2, 3).to(device), nn.LayerNorm(4).to(device)
    embedding = nn.Embedding(5, 4).to(device)
    for _ in range(2):
        images = convolution(torch.ones(2, 1, 6, 6, device=device)).relu_()
        h = norm(images + embedding(torch.tensor([1, 2, 3, 4]).to(device)))
        F.scaled_dot_product_attention(h, h, h, is_causal=True).square().mean().backward()
        with torch.no_grad():
            F.gelu(h)
        F.silu(norm.weight)[norm.bias == 0].sum().backward()
        repr(h)
"""
PROGRAM = """
import sys, model, torch
model.train("cpu")
print(sys.argv[1:], torch.accelerator.is_available())
sys.exit(3)
"""
MIXED = """
import torch
from torch.utils.checkpoint import checkpoint

@torch.library.custom_op("demo::f", mutates_args=(), device_types="cpu")
def f(x: torch.Tensor) -> torch.Tensor:
    return x.cosh()

f.register_autograd(lambda context, grad: grad.tan())
x = torch.ones(2, 2, requires_grad=True)
with torch.autocast("cpu"):
    y = x @ torch.ones(2, 2)
checkpoint(torch.tanh, f(y), use_reentrant=False).backward(torch.ones_like(y))
torch.zeros(2, layout=torch.sparse_coo)
"""
SESSION = """
import json, sys
sys.path.insert(0, ".")
import model
backend toy
coverage --json model.train("toy")
coverage --json model.train("cpu")
fell = []
from opshell.engines.pytorch.cpu_fallback import cpu_fallback
fallback toy:
    fell.append(op.name())
    return cpu_fallback(op, *args, **kwargs)
model.train("toy")
print(json.dumps(fell))
"""


@pytest.fixture(scope="module")
def folder(torch, tmp_path_factory):
    folder = tmp_path_factory.mktemp("program")
    (folder / "model.py").write_text(MODEL)
    (folder / "program.py").write_text(PROGRAM)
    return folder


@pytest.fixture(scope="module")
def session_lines(folder):
    done = opshell("--torch", "-c", SESSION, cwd=folder)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.fixture(scope="module")
def fell_back(session_lines):
    groups = [(op, bundled()[op].group) for op in session_lines[-1]]
    return Counter(group.functional if group else op for op, group in groups)


def test_a_call_lists_what_really_falls_back(session_lines, fell_back):
    on_device, on_cpu, _ = session_lines
    assert on_device["missing"] == fell_back
    assert on_cpu["missing"] == fell_back
    expected = {"bmm", "_softmax", "_softmax_backward_data", "native_batch_norm", "convolution_backward_overrideable"}
    assert {f"aten::{op}" for op in expected} <= set(fell_back)
    assert "aten::nonzero" in fell_back  # on the way to index.Tensor_out
    assert not {"aten::gelu_backward", "aten::silu_backward", "aten::masked_select"} & set(fell_back)


def test_a_program_with_autocast_custom_ops_and_checkpoints(folder):
    (folder / "empty.yaml").write_text("backend: XLA\ncpp_namespace: b\nsupported: []\n")
    (folder / "mixed.py").write_text(MIXED)
    done = opshell("coverage", "--json", "empty.yaml", "mixed.py", cwd=folder)
    report = json.loads(done.stdout)
    assert report["missing"] == {"aten::mm": 2, "demo::f": 1, "aten::tan": 1, "aten::tanh": 1, "aten::tanh_backward": 1}
    assert ["sparse" in note for note in report["notes"]] == [True]


def test_a_program_lists_what_really_falls_back_but_for_the_yamls_ops(folder, fell_back):
    (folder / "b.yaml").write_text("backend: XLA\ncpp_namespace: b\nsupported: [bmm, relu, native_layer_norm]\n")
    done = opshell("coverage", "--json", "b.yaml", "program.py", "--json", cwd=folder)
    own, document = done.stdout.splitlines()
    assert (done.returncode, own) == (3, "['--json'] False")
    report = json.loads(document)
    assert report["native"] == {"aten::bmm": fell_back["aten::bmm"], "aten::relu": 2, "aten::native_layer_norm": 2}
    inside_layer_norm = {"aten::native_batch_norm", "aten::addcmul"}
    served = {*report["native"], *inside_layer_norm}
    assert report["missing"] == {op: calls for op, calls in fell_back.items() if op not in served}
    assert list(report["missing"].values()) == sorted(report["missing"].values(), reverse=True)
    assert "aten::scaled_dot_product_attention" in report["composite"]
    assert "aten::empty.memory_format" in report["builtin"]
    assert report["to_write"] == [*report["missing"], *report["builtin"]]


def test_a_program_that_ends_before_it_imports_pytorch(folder):
    (folder / "any.yaml").write_text("backend: XLA\ncpp_namespace: b\nsupported: []\n")
    (folder / "early.py").write_text("raise SystemExit(2)\nimport torch\n")
    done = opshell("coverage", "--json", "any.yaml", "early.py", cwd=folder)
    assert (done.returncode, json.loads(done.stdout)["missing"]) == (2, {})
