"""A custom op takes the same hops on both engines."""

import json

import pytest
from support.both_engines import expect, on_both_engines, play
from support.shell import opshell

SCRIPT = """
backend toy
define scale(Tensor x, float by, *, bool flip=False) -> Tensor
impl scale CPU,toy lambda x, by, flip: x * by
impl scale Autograd:
    return redispatch(x, by, flip=flip)
impl scale AutocastCPU:
    return redispatch(x, by, flip=flip)
define twice(Tensor x) -> Tensor
impl twice CompositeImplicitAutograd lambda x: scale(scale(x, 2.0), 3.0, flip=True)
define plain(Tensor[] xs) -> Tensor
impl plain CPU lambda xs: xs[0] + xs[1]
fallback toy cpu
x, on_toy = ones(2), ones(2, device="toy")
trace --json twice(x)
trace --json twice(on_toy)
trace --json plain([x, x])
trace --json:
    with autocast("cpu"):
        scale(x, 2.0)
trace --json:
    with inference_mode():
        twice(x)
"""


def own_hops(hops):
    """The engines' kernels differ in the ATen ops that they use to move memory."""
    return [
        (hop["op"], hop["key"], hop["keys"], hop["from"], hop["arguments"], own_hops(hop["children"]))
        for hop in hops
        if hop["op"].startswith("user::")
    ]


def traces(*options):
    done = opshell(*options, "-c", SCRIPT)
    assert done.returncode == 0, done.stderr
    return [own_hops(json.loads(line)["hops"]) for line in done.stdout.splitlines()]


def test_the_hops_are_the_same(numpy_device):
    real = traces("--torch")
    assert len(real) == 5 and all(real)
    assert traces() == real


@on_both_engines
@pytest.mark.parametrize("call", ["x * x", "x.mul_(x)", "x.abs()"])
def test_why_finds_the_gap_behind_a_composite_that_only_calls_the_out_form(engine, call):
    gap = '…"key": "PrivateUse1", "from": null…'
    expect(engine, 'backend toy\nx = ones(2, device="toy")', (f"why --json {call}", gap))


@on_both_engines
def test_why_names_the_key_of_the_first_hop(engine):
    calls = [
        "aten._to_copy(x, device='meta')",
        "aten._to_copy(x, device='toy')",
        "aten._to_copy(on_toy, device='cpu')",
        "aten.empty_like(x, device='meta')",
        "aten.zeros([2], device='toy')",
        "aten.view(on_toy, [2, 1])",
    ]
    setup = 'backend toy\nx, on_toy = ones(2), ones(2, device="toy")'
    _, *outputs = play(engine, setup, *(f"why --json {call}\ntrace --json {call}" for call in calls))
    for call, output in zip(calls, outputs, strict=True):
        why, trace = map(json.loads, output.splitlines())
        assert why["key"] == trace["hops"][0]["key"], call


@on_both_engines
def test_numbers_that_are_equal_are_shown_as_they_were_given(engine):
    numbers = ["0.0", "-0.0", "0", "False", "1", "1.0"]
    output = play(engine, "x = ones(1)", f"trace --json [(x * n, x.fill_(n)) for n in ({', '.join(numbers)})]")[1]
    assert [hop["arguments"][1] for hop in json.loads(output)["hops"]] == [n for n in numbers for _ in range(2)]
