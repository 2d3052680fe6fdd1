"""The tools that watch calls, all at once."""

import itertools
from contextlib import ExitStack

import pytest
from support.real_hops import walk

import opshell

TOOLS = {"trace": opshell.trace, "verify": opshell.verify, "record": lambda: opshell.record(op="nested_tools::*")}


@pytest.fixture
def step(torch):
    def run():
        x = torch.ones(3, requires_grad=True)
        torch.ops.nested_tools.double(x.sin() * 2).sum().backward()
        return x.grad.tolist()

    with torch.library._scoped_library("nested_tools", "FRAGMENT") as library:
        library.define("double(Tensor x) -> Tensor")
        library.impl("double", lambda x: x * 2, "CompositeExplicitAutograd")
        library.impl("double", lambda x: x * 3, "CPU")
        torch.library.register_autograd("nested_tools::double", lambda context, grad: grad * 2, lib=library)
        yield run


def findings(name, result):
    if name == "trace":
        return [(hop.site.op, hop.site.key, hop.arguments, hop.phase) for hop in walk(result._record.trace.hops)]
    if name == "verify":
        return result.compared, [(problem.op, problem.code, problem.line) for problem in result.problems]
    return [(call.op, call.count) for call in result]


def watched(step, names):
    with ExitStack() as stack:
        results = {name: stack.enter_context(TOOLS[name]()) for name in names}
        value = step()
    return value, {name: findings(name, result) for name, result in results.items()}


@pytest.mark.parametrize("order", list(itertools.permutations(TOOLS)), ids="-".join)
def test_in_any_order_each_finds_what_it_finds_alone(hook, step, order):
    alone = {name: watched(step, [name])[1][name] for name in TOOLS}
    assert alone["verify"][1] and alone["record"] and alone["trace"]
    assert watched(step, order) == (step(), alone)
