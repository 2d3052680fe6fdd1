"""Which op is blamed for the first NaN, and for the infinity before it."""

import pytest
from support.both_engines import on_both_engines, play

SETUP = """
from opshell.tools.nan import finding_first_nan
inf, nan = float("inf"), float("nan")
def blamed(code):
    with finding_first_nan(engine) as found:
        exec(code, globals())
    first = found.first
    print(first and (first.call.op, first.infinity and first.infinity.op, first.call.location.phase), len(found.notes))
x = tensor([1.0, -1.0])
"""
CASES = {
    "none": ("x.exp().sum()", "None 0"),
    "the first, not those that inherit it": ("x.log().sqrt() + x.sqrt()", "('aten::log', None, 'forward') 0"),
    "in place": ("x.clone().sqrt_()", "('aten::sqrt_', None, 'forward') 0"),
    "an overflow": ("y = (x * 200).exp() * 2; y - y", "('aten::sub.Tensor', 'aten::exp', 'forward') 0"),
    "an infinity that leads nowhere": ("x / 0; x.log()", "('aten::log', None, 'forward') 0"),
    "a mask": ("x.masked_fill(x < 0, -inf).softmax(0)", "None 0"),
    "an overflow beside a mask": (
        "mask = zeros(2).masked_fill(x < 0, -inf); ((x * 200).exp() + mask).softmax(0)",
        "('aten::_softmax', 'aten::exp', 'forward') 0",
    ),
    "a mask over a whole row": ("(x + full([2], -inf)).softmax(0)", "('aten::_softmax', 'aten::full', 'forward') 0"),
    "what out= held before": ("aten.log.out(x, out=tensor([nan, nan]))", "('aten::log.out', None, 'forward') 0"),
    "the backward": (
        "w = zeros(1, requires_grad=True); (w.sqrt() * 0).sum().backward()",
        "('aten::div.Tensor', None, 'backward') 0",
    ),
    "one that was there before": ("from_numpy(np.array([nan])) + 1", "None 1"),
}


@on_both_engines
@pytest.mark.parametrize("case", CASES)
def test_the_blame(case, engine):
    code, expected = CASES[case]
    assert play(engine, SETUP, f"blamed({code!r})")[1] == expected


def test_memory_that_was_never_written_is_no_nan():
    poison = "torch.use_deterministic_algorithms(True)\nprint(empty(1).isnan().item())"
    code = "e = empty(4); e[:2].copy_(x); e[2:].fill_(0); e * 2; aten.neg.out(x, out=empty(2)); x.clone().resize_(9)"
    assert play("pytorch", SETUP, poison, f"blamed({code!r})")[1:] == ["True", "None 0"]
