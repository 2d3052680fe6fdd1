"""A twin computes what its mutating op does, however the arguments overlap."""

import pytest
from support.both_engines import on_both_engines, play

SETUP = """
define both_(Tensor(a!) a, Tensor(b!) b, Tensor c) -> Tensor
impl both_ CPU:
    a += 1
    b *= 2
    return c.sum()
functional both both_
"""
VIEWS = ("y", "y[1:]", "y.t()[1:].split(1)[1]", "y.view(-1)[::2]", "y.diagonal()", "y.unbind(1)[2]")


@on_both_engines
def test_a_twin_returns_the_overlapping_writes_and_makes_none(engine):
    call = "x = ones(3)\n[each.tolist() for each in both(x[:2], x[1:], x)], x.tolist()"
    assert play(engine, SETUP, call)[1] == "([8.0, [2.0, 4.0], [4.0, 2.0]], [1.0, 1.0, 1.0])"


@on_both_engines
@pytest.mark.parametrize("remove", ["mutations", "mutations_and_views"])
@pytest.mark.parametrize("earlier_writes", [0, 1])
def test_a_functionalized_function_gives_what_the_plain_one_does(engine, remove, earlier_writes):
    program = f"""
views = [{", ".join(f"lambda y: {view}" for view in VIEWS)}]
def f(x, first, second):
    y = x * 2
    for _ in range({earlier_writes}):
        y[0].add_(1)
    return both_(first(y), second(y), y[-1]), y
def results(function):
    x = arange(12.0).view(3, 4)
    return [[each.tolist() for each in function(x, first, second)] for first in views for second in views]
"""
    _, plain, functional = play(engine, SETUP + program, "results(f)", f"results(functionalize(f, remove={remove!r}))")
    assert plain.startswith("[[160.0, [[") and functional == plain


def test_a_graph_without_views_keeps_those_that_overlap():
    program = """
from torch.fx.experimental.proxy_tensor import make_fx
def f(x):
    both_(x[:2], x[1:], x)
    return x + 0
graph = make_fx(functionalize(f, remove="mutations_and_views"))(zeros(3))
"""
    assert play("pytorch", SETUP + program, "graph(ones(3)).tolist()")[1] == "[2.0, 4.0, 2.0]"


def test_embedded_inputs_that_view_one_memory_in_two_dtypes_see_each_others_writes():
    program = """
def f(floats, bits):
    floats.add_(1)
    seen = bits + 0
    bits.zero_()
    return seen
x = zeros(3)
"""
    call = "functionalize(f)(x[:2], x.view(int32)[1:]).tolist(), x.tolist()"
    assert play("embedded", program, call)[1] == "([1065353216, 0], [1.0, 0.0, 0.0])"
