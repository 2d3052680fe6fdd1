"""Strides, views, indexing, promotion and printing, against the installed PyTorch."""

import itertools
import random

import numpy as np
import pytest
from support.twinned import assert_same_as_torch, embedded_names, outcome, torch_names

from opshell import OpshellError

X = "x = arange(24.).view(2, 3, 4)\n"

EXPRESSIONS = """
x[1], x[:, 1], x[..., ::2], x[None, -1, 1:], x[:, None], x[1, 2, 3], x[5:], x[...]
x[[1, 0]], x[:, [0, 2], [1, 3]].contiguous(), x[x > 20], x[tensor(1)], x[np.int64(1)], x[[]]
x[0, :, [1, 2]].contiguous(), x[[0, 1], :, [1, 2]].contiguous(), x[True].shape
x[False].shape, x[:, x[0] > 9].contiguous()
x[2]
x[0, 0, 0, 0]
x[::-1]
x[1.5]
x.permute(2, 0, 1), x.transpose(0, -1), x[0].t(), x[0].T, x.mT, x.unsqueeze(-1).squeeze(), x[:1].expand(5, -1, -1)
x.view(-1, 6), x[:, :, :2].view(6, 2), x.transpose(0, 1).reshape(-1), x.diagonal(1, 1, 2), x.unfold(2, 2, 1)
x.transpose(0, 1).view(-1)
x.view(5, -1)
x.expand(3, 3, 4)
x.as_strided([100], [1])
x.split(3, 2), x.split([1, 2], 1), x.unbind(1), list(x), x.view(int32)[0, 0], x.view(uint8).shape
x.transpose(0, 2).clone(), x.transpose(0, 2) + 1, x[:, ::2].clone(), x.transpose(0, 2).contiguous()
x.to(int8), x.half(), x.to("meta"), x.to(x) is x, x.to(x, copy=True) is x, x.bool(), x.bfloat16()
x[1].storage_offset(), x[1, 1:].is_contiguous(), x[:, 1].is_contiguous(), x.size(-1), x.stride(0), len(x)
2 - x, 2 / (x + 1), 2**x[0, 0], x % 5, x // 5, 7 % (x + 1), -x, x == 3, x[0, 0] @ x[0, 0], np.float32(2) * x
x + ones(5)
x.long().add_(0.5)
x[0].add_(x)
x[:1].expand(2, 3, 4).add_(1)
bool(x)
x.item()
float(x[0, 0, 1]), int(x[0, 0, 2]), f"{x[0, 0, 3]:.2f}", 3 in x, x.max(1).indices, x.sum(1, True), x.std(1)
tensor([1, 2.5]), tensor([True]), tensor(np.ones(2)), tensor([np.float64(1)]), tensor([]), tensor(3, dtype=float16)
tensor([[1], [2, 3]])
zeros(2, 0), ones(()), ones((2, 1), dtype=bool_), full((2,), 3), full([1], True), arange(1, 2, 0.25), arange(5, 0, -2)
zeros(-1)
full((1,), 300, dtype=int8)
arange(0, 5, -1)
x.new_zeros(2, 1), x.new_full((1,), 2), x.long().new_ones([1])
aten.zeros_like(x.mT), empty(3, 2, device="meta").t() * 2
x.to("meta").tolist()
from_numpy(np.arange(6).reshape(2, 3).T), from_numpy(np.arange(6.)[::2])[1:], from_dlpack(np.ones(2))
from_numpy(np.arange(3)[::-1])
ones(2, requires_grad=True).numpy()
ones(2, dtype=int32, requires_grad=True)
"""


@pytest.mark.parametrize("expression", EXPRESSIONS.strip().splitlines())
def test_expression(torch, expression):
    assert_same_as_torch(torch, X + expression)


@pytest.mark.parametrize(
    "statement",
    [
        "x[0] = 5",
        "x[:, 1] = tensor([1., 2, 3, 4])",
        "x[0, 0] = ones(1, 1, 4)",
        "x[x > 10] = 0",
        "x[:, [0, 2], 1] = tensor([7., 8])",
        "x[1, 1:] += 100",
        "x.view(-1)[1:].copy_(x.view(-1)[:-1].clone())",
        "aten.add(x[0], 1, out=x[1])",
        "x = empty(0); aten.mul(ones(2, 2), 3, out=x)",
        "x.numpy()[0] = -1",
        "view = x[0]; x.resize_(100); x[0] = 9; x = view",
        "x.unsqueeze_(0).transpose_(1, 2)",
    ],
)
def test_write(torch, statement):
    assert_same_as_torch(torch, f"{X}{statement}\nx")


def test_promotion_of_every_pair(torch):
    kinds = ["bool_", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"]
    operands = [f"ones({size}, dtype={kind})" for kind in kinds for size in ("(2,)", "()")]
    ours, theirs = embedded_names(), torch_names(torch)
    for left, right in itertools.product(operands, [*operands, "True", "2", "2.5"]):
        program = f"{left} * {right}, {left} / {right}"
        assert outcome(ours, program) == outcome(theirs, program), program


def test_random_views_have_pytorchs_strides(torch):
    rng = random.Random(0)
    steps = [".transpose(0, -1)", "[1:]", "[..., ::2]", "[None]", ".expand(2, *y.shape)", ".reshape(-1, 2)"]
    steps += [".view(-1)", ".view(2, -1)", ".view(*y.shape[:-1], -1, 1)", ".squeeze()", ".clone()"]
    ours, theirs = embedded_names(), torch_names(torch)
    for _ in range(100):
        for names in (ours, theirs):
            names["y"] = names["arange"](48).view(2, 4, 6)
        for step in rng.choices(steps, k=5):
            found = outcome(ours, f"(y := y{step})")
            assert found == outcome(theirs, f"(y := y{step})"), step


@pytest.mark.parametrize(
    "expression",
    [
        "tensor([[1., -20], [300, 4]])",
        "tensor([0.5, float('nan'), -float('inf')])",
        "tensor([1e-7, 2.]), tensor([1e9]), tensor(2.5), tensor(3), tensor([True, False])",
        "arange(30.)",
        "arange(8, dtype=int16).view(2, 2, 2)",
        "zeros(0), zeros(0, 2, dtype=int64), ones(2, device='meta'), ones(2, dtype=bfloat16)",
        "ones(2, requires_grad=True), ones(2, requires_grad=True) * 2",
    ],
)
def test_printing(torch, expression):
    program = f"repr(({expression}))"
    assert outcome(embedded_names(), program) == outcome(torch_names(torch), program).replace("torch.", "")


def test_a_large_tensor_prints_only_its_edges():
    text = outcome(embedded_names(), "repr(arange(10000).view(100, 100))")
    assert text.splitlines()[0] == "tensor([[   0,    1,    2,  ...,   97,   98,   99],"
    assert len(text.splitlines()) == 7


@pytest.mark.parametrize("expression", ["empty(10**7, 10**7)", "ones(10**15)", "arange(10**15)", "empty(2**62, 2**62)"])
def test_a_tensor_too_large_for_memory_is_refused(expression):
    with pytest.raises(OpshellError, match="memory"):
        eval(expression, embedded_names())


@pytest.mark.parametrize("device", ["xla", "cuda:0", "PrivateUse2", "ipu", "hip", "lazy"])
def test_creating_copying_viewing_and_printing_work_on_every_device(device):
    names = embedded_names()
    x = names["arange"](6.0, device=device).view(2, 3).t().clone()
    x[0] = names["ones"](2, device=device)
    assert x.cpu().tolist() == [[1, 1], [1, 4], [2, 5]]
    assert f"device='{x.device}'" in repr(x)
    assert np.isfinite(names["randn"](2, device=device)[0].item())
    with pytest.raises(NotImplementedError, match=r"aten::mul\.Tensor has no kernel"):
        x * x
