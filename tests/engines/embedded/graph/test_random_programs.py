"""Seeded random programs with views, writes through them and custom ops agree in all three ways of running."""

import os
import random

import pytest
from support.graphs import Shell, compare_three_ways

OPS = """
define same(Tensor x) -> Tensor
impl same CPU lambda x: x
define turned(Tensor x) -> Tensor
impl turned CPU lambda x: x.T
define bump_(Tensor(a!) x) -> ()
impl bump_ CPU:
    x += 1
define moody(Tensor x) -> Tensor
impl moody CPU lambda x: np.asfortranarray(x + 1) if x[0, 0] > 0 else np.ascontiguousarray(x - 1)
"""

# Every value is a square matrix, so any can stand anywhere.
FRESH = [
    *("{a} + {b}", "{a} * {b}.tanh()", "{a} - 0.5", "{a}.sub({b}, alpha=0.5)", "{a}.relu()", "{a}.sigmoid()", "-{a}"),
    *("{a}.tanh() @ {b}.tanh() / 64", "aten.silu({a})", "{a}.softmax(1)", "{a} + {b}[0]", "{a} - {b}.mean(1, True)"),
    *("{a}.clone()", "{a}.flip(0)", "aten.cat([{a}[1:], {b}[:1]])", "aten.zeros_like({a})", "aten.rand_like({a})"),
    *("moody({a}.round())", "{a}.double().float()"),
]
VIEWS = [
    *("{a}.t()", "{a}.detach()", "{a}[None][0]", "{a}.contiguous()", "{a}.reshape(-1).view({a}.shape)", "{a}.float()"),
    *("same({a})", "turned({a})"),
]
WRITES = [
    *(
        "{a}.add_({b})",
        "{a}.mul_(0.5)",
        "{a}.sub_({b}[1])",
        "{a}.relu_()",
        "{a}.sigmoid_()",
        "{a}.add_({b}, alpha=0.5)",
        "{a}.copy_({b})",
    ),
    *("{a}[0].zero_()", "{a}[:, 1].sub_({b}[1])", "{a}[1:] = {b}[:-1]", "{a}.diagonal().fill_(1)", "bump_({a})"),
    *("aten.add.out({a}, 1, out={b})", "{a}.unbind(1)[1].neg_()"),
]


def program_text(seed):
    chance = random.Random(seed)
    names, lines = ["x", "y"], ["def program(x, y):"]
    for number in range(chance.randint(3, 16)):
        [kind] = chance.choices([FRESH, VIEWS, WRITES, ["{a}.t_()"]], [20, 8, 10, 0.5])
        text = chance.choice(kind).format(a=chance.choice(names[-3:]), b=chance.choice(names))
        if kind is FRESH or kind is VIEWS:
            names.append(f"v{number}")
            text = f"v{number} = {text}"
        lines.append(f"    {text}")
    return "\n".join([*lines, f"    return {names[-1]}, [{', '.join(chance.choices(names, k=chance.randint(0, 2)))}]"])


@pytest.fixture(scope="module")
def shell():
    return Shell(OPS)


@pytest.mark.parametrize("seed", range(int(os.environ.get("OPSHELL_GRAPH_SEEDS", 70))))
def test_random_program(shell, seed):
    shell.run(program_text(seed))
    shell.manual_seed(seed)
    randn = shell.randn
    both = randn(3, 3)
    compare_three_ways(
        shell,
        shell.program,
        (randn(3, 3), randn(3, 3)),
        (randn(3, 3), randn(3, 3)),
        (both, both),
        (both, both.t()),
        (randn(4, 4).t(), randn(5, 8)[1:, ::2]),
        (randn(64, 64), randn(64, 64)),
        (randn(64, 64), randn(64, 64)),
    )
