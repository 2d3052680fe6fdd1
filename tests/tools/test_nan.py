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
    "the first, not those that inherit it": ("x.log().sqrt() + x.sqrt()", "('aten::log', None, 'forward') 1"),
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


# In this mode `empty` fills its memory with NaN.
POISONED = """
torch.use_deterministic_algorithms(True)
assert empty(1).isnan().item()
even = tensor([0, 2])
@torch.library.custom_op("mine::fill_half", mutates_args=["into"])
def fill_half(x: torch.Tensor, into: torch.Tensor) -> None:
    into[:2] = x
@torch.library.custom_op("mine::log_into", mutates_args=["into"])
def log_into(x: torch.Tensor, into: torch.Tensor) -> None:
    into.copy_(x.log())
"""
UNWRITTEN = {
    "e = empty(4); e[:2].copy_(x); e[2:].fill_(0); e * 2": "None 0",
    "aten.neg.out(x, out=empty(2)); x.clone().resize_(9)": "None 0",
    "e = empty(4); e[even] = x; e[even + 1] = x; e * 2": "None 0",
    "empty(4).scatter_(0, even, x)": "None 0",
    "fill_half(x, empty(4))": "None 0",
    "torch.nn.functional.ctc_loss(zeros(5, 2, 4), tensor([[1, 2], [1, 0]]), [5, 3], [2, 1])": "None 0",
    "empty(2).half()": "None 1",
    "log_into(x, empty(2))": "('mine::log_into', None, 'forward') 0",
    "empty(1, 1).addmm(full([1, 1], inf), zeros(1, 1), beta=0)": "('aten::addmm', 'aten::full', 'forward') 0",
}


def test_memory_that_was_never_written_is_no_nan():
    outputs = play("pytorch", SETUP + POISONED, *(f"blamed({code!r})" for code in UNWRITTEN))
    assert dict(zip(UNWRITTEN, outputs[1:], strict=True)) == UNWRITTEN


@on_both_engines
def test_a_composite_kernel_that_computes_by_itself_is_blamed(engine):
    kernel = "impl own CompositeImplicitAutograd lambda x: from_numpy(np.float32([nan])) + x"
    output = play(engine, SETUP, f"define own(Tensor x) -> Tensor\n{kernel}", "blamed('own(x) * 2')")[2]
    assert output == "('user::own', None, 'forward') 0"


@on_both_engines
def test_a_harmless_first_nan_does_not_hide_the_next(engine):
    output = play(engine, SETUP, "trace --nan (x.log().where(x > 0, x) - 1).sqrt()")[1]
    assert "first NaN: aten::log" in output and "note: later, aten::sqrt at " in output
